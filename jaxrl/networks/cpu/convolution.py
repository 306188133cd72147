"""A convolution and its ReLU as matrix products, with the batch as the last axis in memory.

Arrays come and go as [B, H, W, C]. XLA cancels one layer's last transpose against the next one's
first, so a stack of layers keeps the batch last throughout.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxrl.networks.cpu import winograd
from jaxrl.networks.cpu.fusion import fence, fence_rows, fenced_relu
from jaxrl.networks.pooling import max_pool

# Fewer pictures than this do not fill a vector register when the batch is the last axis.
LEAST_BATCH = 8


def store_batch_last(stacks: jax.Array) -> jax.Array:
    """The same [B, stack, *frame], with the batch last in memory while it is still bytes."""
    # Unfenced, the replay's gather is fused into the transpose, and both get ten times slower.
    # A gather is fastest in the frames' own shape, though that costs one more copy.
    frames = fence(stacks.reshape(-1, *stacks.shape[2:]))
    return fence(frames.reshape(len(stacks), -1).T).T.reshape(stacks.shape)


def convolve(
    x: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    stride: int,
    padding: list[tuple[int, int]],
    norm: Callable[[jax.Array, int], jax.Array] | None,
    relu: bool,
    pool: int,
) -> jax.Array:
    """As `layers.Conv`: [B, H, W, C] and [side, side, C, channels] give [B, H', W', channels]."""
    x = x.swapaxes(0, 3)
    if any(map(any, padding)):
        x = fence_rows(jnp.pad(x, [(0, 0), *padding, (0, 0)]))
    y = winograd.convolve(x, kernel, stride) + bias[:, None, None, None]
    y = norm(fence_rows(y), 0) if norm else y
    y = fenced_relu(y) if relu else fence_rows(y)
    return (fence_rows(max_pool(y, pool)) if pool > 1 else y).swapaxes(0, 3)
