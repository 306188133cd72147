"""The stack that an actor keeps, which is the one that the ring later rebuilds."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def stack_frames(stacks: ArrayLike, frame: ArrayLike, first: ArrayLike) -> jax.Array:
    """Drop each stack's oldest frame and append the newest. A game's first frame fills its stack.

    Args:
        stacks: [E, stack, *frame], oldest first.
        frame: [E, *frame], of the same type.
        first: [E], true where `frame` starts a game.

    Returns:
        [E, stack, *frame].

    >>> stack_frames([[1, 2, 3], [1, 2, 3]], [4, 9], [False, True]).tolist()
    [[2, 3, 4], [9, 9, 9]]
    """
    stacks, frame, first = jnp.asarray(stacks), jnp.asarray(frame), jnp.asarray(first)
    if first.ndim != 1 or first.shape != frame.shape[:1]:
        raise ValueError(f"first must have shape {frame.shape[:1]}, not {first.shape}")
    if stacks.ndim < 2 or (stacks[:, 0].shape, stacks.dtype) != (frame.shape, frame.dtype):
        raise ValueError(
            f"stacks must be [E, stack, *frame] for a frame of {frame.dtype} {frame.shape}, "
            f"not {stacks.dtype} {stacks.shape}"
        )
    frame = frame[:, None]
    first = first.reshape(-1, *(1,) * (frame.ndim - 1))
    return jnp.where(first, frame, jnp.concatenate([stacks[:, 1:], frame], axis=1))
