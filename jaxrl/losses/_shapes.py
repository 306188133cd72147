"""Shape checks. A silent broadcast in a loss still trains, so every mismatch raises."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def floats(value: ArrayLike) -> jax.Array:
    """`value` as an array of float32 or wider."""
    array = jnp.asarray(value)
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def shaped(name: str, value: ArrayLike, shape: tuple[int, ...]) -> jax.Array:
    """`value` as floats, which must have exactly this shape."""
    array = floats(value)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    return array


def with_axis(name: str, value: ArrayLike, axis: str) -> jax.Array:
    """`value` as floats, which must have at least the one axis named."""
    array = floats(value)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} needs a non-empty {axis} axis, but has shape {array.shape}")
    return array


def pick(values: jax.Array, actions: ArrayLike) -> jax.Array:
    """Each row's entry for its action: [..., A] and [...] give [...]."""
    actions = jnp.asarray(actions)
    if not jnp.issubdtype(actions.dtype, jnp.integer):
        raise ValueError(f"actions must be integers, not {actions.dtype}")
    shaped("actions", actions, values.shape[:-1])
    return jnp.take_along_axis(values, actions[..., None], axis=-1)[..., 0]
