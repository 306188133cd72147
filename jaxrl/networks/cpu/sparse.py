"""Constant sparse matrices times arrays that keep the batch as their last axis.

With the batch last, each term of a row is one run of memory.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from jaxrl.networks.cpu.fusion import fence

LEAST_VECTOR = 16
"""Shorter runs than this are added one number at a time."""


def multiply(factors: Sequence[csr_array], x: jax.Array) -> jax.Array:
    """[S, B] to [R, B], by each of `factors` in turn. Fence x: a row of it is read many times."""
    *earlier, last = factors
    for matrix in earlier:
        x = write_out(_multiply(matrix, x))
    return _multiply(last, x)


def transposed(factors: Sequence[csr_array]) -> list[csr_array]:
    """The factors of the transpose. Autodiff would scatter, which is far slower."""
    return [matrix.T.tocsr() for matrix in reversed(factors)]


def write_out(x: jax.Array) -> jax.Array:
    """Fence the [R, B] result of `multiply`."""
    # LLVM unrolls a run of 16 before it can vectorise it, but does vectorise four runs of 4.
    runs = x.reshape(-1, 4, 4) if x.shape[1] == LEAST_VECTOR else x
    return fence(runs).reshape(x.shape)


def _multiply(matrix: csr_array, x: jax.Array) -> jax.Array:
    starts, counts, terms = matrix.indptr[:-1], np.diff(matrix.indptr), []
    for k in range(counts.max()):
        # A short row reads its last entry again, which is in the cache, and weighs it by 0.
        at = starts + np.minimum(k, counts - 1)
        weights = np.where(k < counts, matrix.data[at], 0).astype(x.dtype)
        rows = x.at[matrix.indices[at].astype(np.int32)].get(mode="promise_in_bounds")
        terms.append(rows if (weights == 1).all() else rows * weights[:, None])
    return functools.reduce(jnp.add, terms)
