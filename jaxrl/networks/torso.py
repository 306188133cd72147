"""From a stack of frames to features."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.errors import JaxrlError
from jaxrl.losses import init_moments, update_moments
from jaxrl.networks import reuse
from jaxrl.networks.abreast import map_slices
from jaxrl.networks.config import NetworkConfig
from jaxrl.networks.convolution import Conv, prefers_product, slice_size
from jaxrl.networks.fusion import fence_rows, fenced_relu, store_batch_last
from jaxrl.networks.layers import Linear, Mode, hidden_layer, kernel_init
from jaxrl.registry import Registry
from jaxrl.shards import Shards

TORSOS = Registry[Callable[..., nn.Module] | None]("--torso", {"standard": None})

_BACKGROUND_STEP = 1e-3
_SLICED = ("conv", "batch_norm")


class Torso(nn.Module):
    """[B, stack, *frame] to [B, features]: convolutions for pictures, dense layers otherwise.

    `beside` [B, F] joins their output, ahead of `config.dense`.
    """

    config: NetworkConfig
    pictures: bool
    shards: Shards

    @nn.compact
    def __call__(self, stacks: jax.Array, mode: Mode, beside: jax.Array | None = None) -> jax.Array:
        config = self.config
        background = self._background(stacks, mode)
        if own := TORSOS[config.torso]:
            x = own(name="own")(self._scale(stacks, background)).reshape(len(stacks), -1)
        elif self.pictures and config.convs:
            x = self._convolve_in_slices(stacks, background, mode)
        else:
            x = self._scale(stacks, background).reshape(len(stacks), -1)
            for i, width in enumerate(config.mlp):
                layer = Linear(
                    (width,), kernel_init(config), None, config.precision, name=f"mlp{i}"
                )
                x = self._activate(layer(x, mode), i, mode)
        if beside is not None:
            x = jnp.concatenate([x, beside.astype(x.dtype)], axis=1)
        for i, width in enumerate(config.dense):
            x = hidden_layer(config, width, f"dense{i}")(x, mode)
            x = reuse.through(self, f"dense{i}_output", x.T).T
            x = nn.relu(nn.LayerNorm(name=f"layer_norm{i}")(x) if config.norm == "layer" else x)
        return x

    def _background(self, stacks: jax.Array, mode: Mode) -> jax.Array | None:
        if not self.pictures or self.config.pixels != "foreground":
            return None
        background = self.variable("batch_stats", "background", init_moments, stacks.shape[2:])
        if mode is Mode.LEARN and not self.is_initializing():
            frames = self.shards.gather(stacks[:, -1].astype(jnp.float32))
            background.value = update_moments(background.value, frames, _BACKGROUND_STEP)
        return background.value.mean

    def _scale(self, stacks: jax.Array, background: jax.Array | None) -> jax.Array:
        x = stacks.astype(jnp.float32)
        if background is not None:
            return (x - background) / 32
        if not self.pictures:
            return x
        if self.config.pixels == "centered":
            return (x - x.mean(tuple(range(1, x.ndim)), keepdims=True)) / 64
        return x / 255

    def _convolve_in_slices(
        self, stacks: jax.Array, background: jax.Array | None, mode: Mode
    ) -> jax.Array:
        """A CPU takes a huge batch a few slices at a time. Its gradient cuts the patches again."""
        size = slice_size(stacks.shape)
        if not size or self.is_initializing() or (self.config.norm, mode) == ("batch", Mode.LEARN):
            return self._convolve(stacks, background, mode, whole=True)
        unbound = self.clone(parent=None)

        def part(params: Any, fixed: Any, stacks: jax.Array) -> Any:
            variables, background = fixed
            inputs = stacks, background, mode
            return unbound.apply(variables | {"params": params}, *inputs, method=Torso._convolve)

        # Any other layer would be given a gradient of zeros for every slice.
        params = {k: v for k, v in self.variables["params"].items() if k.startswith(_SLICED)}
        stats = {"batch_stats": self.variables.get("batch_stats", {})}
        return map_slices(part, params, (stats, background), stacks, size)

    @nn.compact
    def _convolve(
        self, stacks: jax.Array, background: jax.Array | None, mode: Mode, whole: bool = False
    ) -> jax.Array:
        """A `whole` batch comes straight from the replay, and has every core to itself."""
        config, (batch, _, height, width) = self.config, stacks.shape[:4]
        if product := prefers_product(batch):
            stacks = store_batch_last(stacks, gathered=whole)
        x = self._scale(stacks, background)
        x, layers = jnp.moveaxis(x, 1, 3).reshape(batch, height, width, -1), config.convolutions()
        if product:
            x = x.swapaxes(0, 3)
        for i, layer in enumerate(layers):
            if layer.kernel > min(x.shape[1:3]):
                raise JaxrlError(
                    f"frames of {height}x{width} are too small for --convs "
                    f"{','.join(config.convs)}: raise --frame-size or use smaller kernels"
                )
            conv = Conv(layer, kernel_init(config), config.precision, product, name=f"conv{i}")
            x = self._activate(conv(x, spread=whole), i, mode, batch_last=product)
        return (x.swapaxes(0, 3) if product else x).reshape(batch, -1)

    def _activate(
        self, x: jax.Array, index: int, mode: Mode, batch_last: bool = False
    ) -> jax.Array:
        if self.config.norm == "batch":
            frozen, name = mode is not Mode.LEARN, f"batch_norm{index}"
            x, channels = (fence_rows(x), 0) if batch_last else (x, -1)
            x = nn.BatchNorm(frozen, channels, 0.9, axis_name=self.shards.axis, name=name)(x)
        if not batch_last:
            return nn.relu(x)
        return reuse.through(self, f"conv{index}_output", x, fenced_relu)
