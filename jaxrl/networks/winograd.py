"""An unpadded convolution as a few matrix products (Winograd 1980; Lavin and Gray 2016).

A convolution of stride s is one of stride 1 over cells of s x s pixels, with r = ⌈kernel / s⌉
taps. A tile of m x m outputs then takes (m + r − 1)² products in place of (m r)²:

    y = Aᵀ [(G kernel) ⊙ (Bᵀ patch)]

The result is the same but for rounding, about 1e-6 of the largest output.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.networks import patches

# Where the polynomials are evaluated, besides infinity. More points would cost accuracy.
_POINTS = (0, 1, -1, 2, -0.5)
# What it costs to move a number through memory once, in multiplications.
_MOVE = 8


def convolve(x: jax.Array, kernel: jax.Array, stride: int, tile: int | None = None) -> jax.Array:
    """[C, H, W, B] and [side, side, C, channels] to [channels, H', W', B].

    `tile` is m, by default the cheapest. With 1 this is a plain product of patches and kernel.
    """
    side, _, _, channels = kernel.shape
    height, width = ((size - side) // stride + 1 for size in x.shape[1:3])
    if tile is None:
        tile = _cheapest_tile(kernel.shape, stride, height, width) if x.dtype == "float32" else 1
    if tile == 1:
        flat = patches.gather(x, 1, side, stride, (height, width))[0]
        return (kernel.reshape(-1, channels).T @ flat).reshape(channels, height, width, -1)

    taps, down, across = -(-side // stride), -(-height // tile), -(-width // tile)
    to_patch, to_kernel, to_output = _transforms(tile, taps)
    kernel = jnp.pad(kernel, [(0, taps * stride - side)] * 2 + [(0, 0)] * 2)
    kernel = kernel.reshape(taps, stride, taps, -1).swapaxes(1, 2).reshape(taps**2, -1, channels)
    tiles = patches.gather(x, tile + taps - 1, stride, tile * stride, (down, across))
    products = _products(_mix(to_kernel, kernel), _mix(to_patch, tiles))
    y = _mix(to_output, products).reshape(tile, tile, channels, down, across, -1)
    y = y.transpose(2, 3, 0, 4, 1, 5).reshape(channels, down * tile, across * tile, -1)
    return y[:, :height, :width]


def _cheapest_tile(shape: tuple[int, ...], stride: int, height: int, width: int) -> int:
    side, _, inputs, outputs = shape
    taps, depth = -(-side // stride), stride**2 * inputs
    costs = {1: height * width * side**2 * inputs * (outputs + 2 * _MOVE)}
    for tile in range(2, len(_POINTS) + 3 - taps):
        points = (tile + taps - 1) ** 2
        each = depth * (outputs + points + 3 * _MOVE) + outputs * (tile**2 + 3 * _MOVE)
        costs[tile] = math.ceil(height / tile) * math.ceil(width / tile) * points * each
    return min(costs, key=costs.__getitem__)


@functools.cache
def _transforms(tile: int, taps: int) -> tuple[np.ndarray, ...]:
    """Bᵀ, G and Aᵀ by Toom and Cook's method, each applied along both axes at once."""
    size = tile + taps - 1

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[: size - 1], count, True), np.eye(count)[-1]])

    matrices = np.linalg.inv(powers(size)).T, powers(taps), powers(tile).T
    return tuple(np.kron(matrix, matrix).astype(np.float32) for matrix in matrices)


@jax.custom_vjp
def _products(kernels: jax.Array, tiles: jax.Array) -> jax.Array:
    """[P, C, O] and [P, C, N] to [P, O, N], in the layouts that XLA has fast kernels for."""
    return patches.fence(kernels.swapaxes(1, 2)) @ tiles


_products.defvjp(
    lambda *inputs: (_products(*inputs), inputs),
    lambda inputs, back: (jnp.einsum("pcn,pon->pco", inputs[1], back), inputs[0] @ back),
)


def _mix(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """`matrix` times the first axis of x."""

    def product(matrix: np.ndarray, x: jax.Array) -> jax.Array:
        return (matrix @ x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])

    # Autodiff's own transpose gets a layout for which XLA has no fast kernel.
    apply = jax.custom_vjp(functools.partial(product, matrix))
    apply.defvjp(lambda x: (apply(x), None), lambda _, back: (product(matrix.T, back),))
    return apply(x)
