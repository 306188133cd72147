"""An unpadded convolution as a few matrix products (Winograd 1980; Lavin and Gray 2016).

With r taps, a tile of m x m outputs takes (m + r − 1)² products in place of (m r)²:

    y = Aᵀ [(G kernel) ⊙ (Bᵀ patch)]

The result is the same but for rounding, about 1e-6 of the largest output.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.networks.cpu import sparse
from jaxrl.networks.cpu.fusion import fence, stacked_product
from jaxrl.networks.cpu.tiling import Tiling, cheapest, matrices


def convolve(x: jax.Array, kernel: jax.Array, stride: int, tile: int | None = None) -> jax.Array:
    """[C, H, W, B] and [side, side, C, channels] to [channels, H', W', B].

    `tile` is m, by default the cheapest. For speed, fence x and the gradient of the result.
    """
    (side, _, _, channels), batch = kernel.shape, x.shape[-1]
    tiling = Tiling(x.shape[:3], channels, side, stride, tile or 1)
    if tile is None and x.dtype == "float32":
        tiling = cheapest(tiling, batch >= sparse.LEAST_VECTOR)
    taps, cell = tiling.taps, tiling.cell
    kernel = jnp.pad(kernel, [(0, taps * cell - side)] * 2 + [(0, 0)] * 2)
    kernel = kernel.reshape(taps, cell, taps, -1).swapaxes(1, 2).reshape(taps**2, -1, channels)
    y = _convolve(tiling, x.reshape(-1, batch), kernel)
    return y.reshape(channels, *map(tiling.outputs, x.shape[1:3]), batch)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve(tiling: Tiling, x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Rows [C · H · W, B] and [taps², cell² · C, channels] to rows [channels · H' · W', B]."""
    return _forward(tiling, x, kernel)[0]


def _forward(tiling: Tiling, x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple]:
    to_patches, to_kernels, to_outputs = matrices(tiling)
    patches = sparse.write_out(sparse.multiply(to_patches, x))
    patches = patches.reshape(len(to_kernels), kernel.shape[1], -1)
    products = stacked_product(_mix(to_kernels, kernel.swapaxes(1, 2)), patches)
    return sparse.multiply(to_outputs, products.reshape(-1, x.shape[1])), (patches, kernel)


def _backward(tiling: Tiling, saved: tuple, back: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Autodiff's own products get layouts for which XLA has no fast kernel."""
    (to_patches, to_kernels, to_outputs), (patches, kernel) = matrices(tiling), saved
    products = sparse.write_out(sparse.multiply(sparse.transposed(to_outputs), back))
    products = products.reshape(len(patches), tiling.channels, -1)
    to_kernel = stacked_product(patches, products.swapaxes(1, 2))
    to_x = stacked_product(_mix(to_kernels, kernel), products).reshape(-1, back.shape[1])
    return sparse.multiply(sparse.transposed(to_patches), to_x), _mix(to_kernels.T, to_kernel)


_convolve.defvjp(_forward, _backward)


def _mix(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """`matrix` times the first axis of x."""
    mixed = matrix.astype(x.dtype) @ x.reshape(len(x), -1)
    return fence(mixed).reshape(-1, *x.shape[1:])
