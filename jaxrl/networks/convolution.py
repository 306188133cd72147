"""An unpadded convolution, in XLA's own form or, for CPUs, as matrix products."""

import math

import flax.linen as nn
import jax

from jaxrl.networks import winograd
from jaxrl.networks.config import Convolution

# Fewer pictures than this do not fill a vector register when the batch is the last axis.
_LEAST_BATCH = 8
# Beyond this many pixels the products' scratch is hundreds of megabytes, and far out of cache.
_MOST_PIXELS, _SLICE = 2**24, 32


def prefers_product(batch: int) -> bool:
    """Whether this many pictures should meet the convolutions as matrix products."""
    return jax.default_backend() == "cpu" and batch >= _LEAST_BATCH


def slice_size(shape: tuple[int, ...]) -> int | None:
    """How many of these [B, ...] pictures to convolve at a time; None is all."""
    huge = math.prod(shape) > _MOST_PIXELS and shape[0] > _SLICE
    return _SLICE if huge and prefers_product(_SLICE) else None


class Conv(nn.Module):
    """[B, H, W, C] to [B, H', W', channels], or with `product` [C, H, W, B] to [channels, ...]."""

    layer: Convolution
    initializer: nn.initializers.Initializer
    dtype: str
    product: bool

    @nn.compact
    def __call__(self, x: jax.Array, spread: bool = True) -> jax.Array:
        channels, side, stride = self.layer
        shape = (side, side, x.shape[0 if self.product else -1], channels)
        kernel = self.param("kernel", self.initializer, shape)
        bias = self.param("bias", nn.initializers.zeros, (channels,))
        x, kernel, bias = (array.astype(self.dtype) for array in (x, kernel, bias))
        if self.product:
            return winograd.convolve(x, kernel, stride, spread=spread) + bias[:, None, None, None]
        axes = ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "VALID", None, None, axes)
        return y + bias
