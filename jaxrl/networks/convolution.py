"""An unpadded convolution, in XLA's own form or, for CPUs, as one matrix product.

The product's form keeps the batch as the last axis, [C, H, W, B], so that gathering patches
copies long runs. With its gradient it is up to twice as fast on a CPU.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.networks.config import Convolution

# Larger patch matrices leave the cache, and the product's form then gains nothing.
_MOST_PATCH_BYTES = 2**25
# XLA's own form is as fast once a row of a patch, kernel x channels, is this long.
_LONG_ROW = 32


def prefers_product(shape: tuple[int, ...], first: Convolution) -> bool:
    """Whether pictures [B, H, W, C] should meet a stack of convolutions as matrix products."""
    patch_bytes = 4 * np.prod(shape, dtype=float) * (first.kernel / first.stride) ** 2
    batch, *_, channels = shape
    # The batch must be the longer run of the two to repay moving it last.
    gains = first.kernel * channels < min(_LONG_ROW, batch) and patch_bytes <= _MOST_PATCH_BYTES
    return jax.default_backend() == "cpu" and bool(gains)


class Conv(nn.Module):
    """[B, H, W, C] to [B, H', W', channels], or with `product` [C, H, W, B] to [channels, ...]."""

    layer: Convolution
    initializer: nn.initializers.Initializer
    dtype: str
    product: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        channels, side, stride = self.layer
        shape = (side, side, x.shape[0 if self.product else -1], channels)
        kernel = self.param("kernel", self.initializer, shape)
        bias = self.param("bias", nn.initializers.zeros, (channels,))
        x, kernel, bias = (array.astype(self.dtype) for array in (x, kernel, bias))
        if not self.product:
            axes = ("NHWC", "HWIO", "NHWC")
            y = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "VALID", None, None, axes)
            return y + bias
        patches = _patches(x, x.shape[:3], side, stride)
        y = kernel.reshape(-1, channels).T @ patches.reshape(kernel[..., 0].size, -1)
        return (y + bias[:, None]).reshape(channels, *patches.shape[3:])


def _sources(shape: tuple[int, ...], side: int, stride: int) -> np.ndarray:
    """[side, side, C, H', W'], each patch entry's flat index in a picture [C, H, W]."""
    pixels = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    windows = np.lib.stride_tricks.sliding_window_view(pixels, (side, side), axis=(1, 2))
    return windows[:, ::stride, ::stride].transpose(3, 4, 0, 1, 2)


def _rows(x: jax.Array, index: np.ndarray) -> jax.Array:
    rows = x.reshape(-1, x.shape[-1]).at[index.ravel()].get(mode="promise_in_bounds")
    return rows.reshape(*index.shape, -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _patches(x: jax.Array, shape: tuple[int, ...], side: int, stride: int) -> jax.Array:
    # XLA fuses through `optimization_barrier` here, and would compute x afresh for each patch
    # that holds it. It cannot fuse through a branch, even one that only spreads a NaN.
    x = jax.lax.cond(jnp.isnan(x[0, 0, 0, 0]), lambda x: x + jnp.nan, lambda x: x, x)
    return _rows(x, _sources(shape, side, stride))


def _unpatch(
    shape: tuple[int, ...], side: int, stride: int, _: None, cotangent: jax.Array
) -> tuple[jax.Array]:
    """Each pixel gathers from the few patches that hold it, which is faster than a scatter."""
    sources = _sources(shape, side, stride).ravel()
    counts = np.bincount(sources, minlength=np.prod(shape))
    entries, starts = np.argsort(sources, kind="stable"), np.cumsum(counts) - counts
    total = jnp.zeros((len(counts), cotangent.shape[-1]), cotangent.dtype)
    for k in range(counts.max()):
        found = _rows(cotangent, entries.take(starts + k, mode="clip"))
        total += jnp.where((k < counts)[:, None], found, 0)
    return (total.reshape(*shape, -1),)


_patches.defvjp(lambda x, *geometry: (_patches(x, *geometry), None), _unpatch)
