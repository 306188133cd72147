"""Three kinds of max-pooling."""

import flax.linen as nn
import jax
import jax.numpy as jnp


def max_pool(x: jax.Array, side: int) -> jax.Array:
    """[N, H, W, M] to [N, ⌈H / side⌉, ⌈W / side⌉, M], for x ≥ 0. No row or column is dropped.

    The squares do not overlap. It is a reshape and a maximum, since the gradient of XLA's own
    pooling is a scatter.
    """
    x = jnp.pad(x, [(0, 0), (0, -x.shape[1] % side), (0, -x.shape[2] % side), (0, 0)])
    count, height, width, last = x.shape
    return x.reshape(count, height // side, side, width // side, side, last).max((2, 4))


def overlapping_max_pool(x: jax.Array) -> jax.Array:
    """[N, H, W, M] to [N, ⌈H / 2⌉, ⌈W / 2⌉, M]: the largest of the 3x3 around each even pixel."""
    return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))


def adaptive_max_pool(x: jax.Array, side: int) -> jax.Array:
    """[N, H, W, M] to [N, side, side, M].

    As in PyTorch, output i along an axis of n covers ⌊i n / side⌋ up to ⌈(i + 1) n / side⌉.
    """
    for axis in (1, 2):
        n = x.shape[axis]
        spans = [(i * n // side, -(-(i + 1) * n // side)) for i in range(side)]
        x = jnp.stack([jax.lax.slice_in_dim(x, *span, axis=axis).max(axis) for span in spans], axis)
    return x
