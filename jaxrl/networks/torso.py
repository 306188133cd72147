"""From a stack of frames to features."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.errors import JaxrlError
from jaxrl.losses import init_moments, update_moments
from jaxrl.networks.config import NetworkConfig
from jaxrl.networks.layers import Linear, Mode, hidden_layer, kernel_init
from jaxrl.shards import Shards

_BACKGROUND_STEP = 1e-3


class Torso(nn.Module):
    """[B, stack, *frame] to [B, features]: convolutions for pictures, dense layers otherwise."""

    config: NetworkConfig
    pictures: bool
    shards: Shards

    @nn.compact
    def __call__(self, stacks: jax.Array, mode: Mode) -> jax.Array:
        config = self.config
        x = stacks.astype(jnp.float32)
        if self.pictures:
            x = self._scale_pixels(x, mode)
        if self.pictures and config.convs:
            x = self._convolve(x, mode).reshape(len(x), -1)
        else:
            x = x.reshape(len(x), -1)
            for i, width in enumerate(config.mlp):
                layer = Linear(
                    (width,), kernel_init(config), None, config.precision, name=f"mlp{i}"
                )
                x = self._activate(layer(x, mode), i, mode)
        for i, width in enumerate(config.dense):
            x = hidden_layer(config, width, f"dense{i}")(x, mode)
            x = nn.relu(nn.LayerNorm(name=f"layer_norm{i}")(x) if config.norm == "layer" else x)
        return x

    def _scale_pixels(self, x: jax.Array, mode: Mode) -> jax.Array:
        if self.config.pixels == "scaled":
            return x / 255
        if self.config.pixels == "centered":
            return (x - x.mean(tuple(range(1, x.ndim)), keepdims=True)) / 64
        background = self.variable("batch_stats", "background", init_moments, x.shape[2:])
        if mode is Mode.LEARN and not self.is_initializing():
            frames = self.shards.gather(x[:, -1])
            background.value = update_moments(background.value, frames, _BACKGROUND_STEP)
        return (x - background.value.mean) / 32

    def _convolve(self, x: jax.Array, mode: Mode) -> jax.Array:
        batch, _, height, width = x.shape[:4]
        x = jnp.moveaxis(x, 1, 3).reshape(batch, height, width, -1)
        for i, (channels, kernel, stride) in enumerate(self.config.convolutions()):
            if kernel > min(x.shape[1:3]):
                raise JaxrlError(
                    f"frames of {height}x{width} are too small for --convs "
                    f"{','.join(self.config.convs)}: raise --frame-size or use smaller kernels"
                )
            x = nn.Conv(
                channels,
                (kernel, kernel),
                stride,
                "VALID",
                kernel_init=kernel_init(self.config),
                dtype=self.config.precision,
                name=f"conv{i}",
            )(x)
            x = self._activate(x, i, mode)
        return x

    def _activate(self, x: jax.Array, index: int, mode: Mode) -> jax.Array:
        if self.config.norm == "batch":
            frozen, axis = mode is not Mode.LEARN, self.shards.axis
            x = nn.BatchNorm(frozen, momentum=0.9, axis_name=axis, name=f"batch_norm{index}")(x)
        return nn.relu(x)
