"""A sum tree that cannot drift: a parent is always summed afresh from its children.

A tree is a tuple of levels, leaves first. Each is [nodes, 16]: one row of children for each
entry of the level above.
"""

import jax
import jax.numpy as jnp

SumTree = tuple[jax.Array, ...]

_FAN_OUT = 16


def empty(size: int) -> SumTree:
    """A tree of `size` zero weights."""
    levels: list[jax.Array] = []
    while not levels or size > 1:
        size = -(-size // _FAN_OUT)
        levels.append(jnp.zeros((size, _FAN_OUT), jnp.float32))
    return tuple(levels)


def get(tree: SumTree, index: jax.Array) -> jax.Array:
    """The weights at `index`."""
    return tree[0][jnp.divmod(index, _FAN_OUT)]


def put(tree: SumTree, index: jax.Array, weights: jax.Array) -> SumTree:
    """Set the weights [N] at `index` [N]. Of a repeated index's weights, any one stays."""
    levels = []
    for level in tree:
        index, child = jnp.divmod(index, _FAN_OUT)
        levels.append(level.at[index, child].set(weights))
        weights = levels[-1][index].sum(-1)
    return tuple(levels)


def find(tree: SumTree, uniforms: jax.Array) -> jax.Array:
    """[B] indices in proportion to their weights, from `uniforms` [levels, B] in [0, 1].

    Each level has its own random number, so depth costs no precision. An index of weight
    zero is never drawn.
    """
    index = jnp.zeros(uniforms.shape[1], jnp.int32)
    for level, uniform in zip(reversed(tree), uniforms, strict=True):
        children = level[index]
        ends = jnp.cumsum(children, axis=-1)
        # The last non-empty child that starts at or before the point.
        starts = jnp.pad(ends[:, :-1], ((0, 0), (1, 0)))
        eligible = (children > 0) & (starts <= uniform[:, None] * ends[:, -1:])
        index = index * _FAN_OUT + (eligible * jnp.arange(_FAN_OUT)).max(-1)
    return index
