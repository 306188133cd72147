"""From a stack of frames to features."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.errors import JaxrlError
from jaxrl.losses import init_moments, update_moments
from jaxrl.networks.config import NetworkConfig
from jaxrl.networks.convolution import Conv, prefers_product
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
        config, (batch, _, height, width) = self.config, x.shape[:4]
        x, layers = jnp.moveaxis(x, 1, 3).reshape(batch, height, width, -1), config.convolutions()
        if product := prefers_product(x.shape, layers[0]):
            x = x.swapaxes(0, 3)
        for i, layer in enumerate(layers):
            if layer.kernel > min(x.shape[1:3]):
                raise JaxrlError(
                    f"frames of {height}x{width} are too small for --convs "
                    f"{','.join(config.convs)}: raise --frame-size or use smaller kernels"
                )
            x = Conv(layer, kernel_init(config), config.precision, product, name=f"conv{i}")(x)
            x = self._activate(x, i, mode, channels=0 if product else -1)
        return x.swapaxes(0, 3) if product else x

    def _activate(self, x: jax.Array, index: int, mode: Mode, channels: int = -1) -> jax.Array:
        if self.config.norm == "batch":
            frozen, name = mode is not Mode.LEARN, f"batch_norm{index}"
            x = nn.BatchNorm(frozen, channels, 0.9, axis_name=self.shards.axis, name=name)(x)
        return nn.relu(x)
