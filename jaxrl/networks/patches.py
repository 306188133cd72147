"""Gathering overlapping patches from pictures that keep the batch as their last axis.

With the batch last, each gathered entry is one long run of memory.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np


def gather(x: jax.Array, side: int, cell: int, step: int, count: tuple[int, int]) -> jax.Array:
    """[C, H, W, B] to [side², cell² · C, patches · B].

    A patch is side x side cells, each of cell x cell pixels. There are `count` of them down and
    across, `step` pixels apart. Past the picture's edge they repeat its last row or column.
    """
    rows = _gather(x.reshape(-1, x.shape[-1]), (x.shape[:3], side, cell, step, count))
    return rows.reshape(side**2, cell**2 * len(x), -1)


def fence(x: jax.Array) -> jax.Array:
    """x, written out before it is used.

    XLA fuses through `optimization_barrier` here, but not through a branch, even one that only
    spreads a NaN.
    """
    return jax.lax.cond(jnp.isnan(x[(0,) * x.ndim]), lambda x: x + jnp.nan, lambda x: x, x)


def _sources(
    shape: tuple[int, ...], side: int, cell: int, step: int, count: tuple[int, int]
) -> np.ndarray:
    """Each gathered entry's flat index in a picture [C, H, W]."""
    sizes = (side, side, cell, cell, shape[0], *count)
    i, j, dy, dx, channel, down, across = np.ix_(*map(np.arange, sizes))
    where = channel, down * step + i * cell + dy, across * step + j * cell + dx
    return np.ravel_multi_index(where, shape, mode="clip").ravel().astype(np.int32)


def _rows(x: jax.Array, index: np.ndarray) -> jax.Array:
    return x.at[index].get(mode="promise_in_bounds")


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _gather(x: jax.Array, geometry: tuple) -> jax.Array:
    # Unfenced, x would be computed afresh for each patch that holds it.
    return _rows(fence(x), _sources(*geometry))


def _collect(geometry: tuple, _: None, cotangent: jax.Array) -> tuple[jax.Array]:
    """Each pixel gathers from the few patches that hold it, which is faster than a scatter."""
    sources = _sources(*geometry)
    counts = np.bincount(sources, minlength=np.prod(geometry[0]))
    entries, starts = np.argsort(sources, kind="stable"), np.cumsum(counts) - counts
    total = jnp.zeros((len(counts), cotangent.shape[-1]), cotangent.dtype)
    for k in range(counts.max()):
        found = _rows(cotangent, entries.take(starts + k, mode="clip"))
        total += jnp.where((k < counts)[:, None], found, 0)
    return (total,)


_gather.defvjp(lambda x, geometry: (_gather(x, geometry), None), _collect)
