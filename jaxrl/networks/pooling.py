"""Max-pooling over squares that do not overlap."""

import jax
import jax.numpy as jnp


def max_pool(x: jax.Array, side: int) -> jax.Array:
    """[N, H, W, M] to [N, ⌈H / side⌉, ⌈W / side⌉, M], for x ≥ 0. No row or column is dropped.

    It is a reshape and a maximum, since the gradient of XLA's own pooling is a scatter.
    """
    x = jnp.pad(x, [(0, 0), (0, -x.shape[1] % side), (0, -x.shape[2] % side), (0, 0)])
    count, height, width, last = x.shape
    return x.reshape(count, height // side, side, width // side, side, last).max((2, 4))
