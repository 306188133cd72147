"""Spectral normalisation (Miyato et al. 2018), with no state.

The usual estimate is carried from one update to the next. This one depends on the kernel alone, so
it is right after a reset, in an averaged target network and in an exported agent.
"""

import jax
import jax.numpy as jnp

# Each round takes an eighth power. A higher one could underflow before it is rescaled.
_ROUNDS, _POWER = 3, 8
_TINY = 1e-24


def spectral_normalize(kernel: jax.Array) -> jax.Array:
    """W / σ for W [..., outputs], where σ is the largest singular value of W as a matrix.

    σ² ≈ tr(G P) / tr(P),  G = Wᵀ W,  P = G⁵¹²: that many steps of the power method, by squaring.
    """
    matrix = kernel.reshape(-1, kernel.shape[-1])
    gram = matrix.T @ matrix
    # P tends to v vᵀ for the leading vector v, and σ is stationary in v, so P needs no gradient.
    power = _unit_trace(jax.lax.stop_gradient(gram))
    for _ in range(_ROUNDS):
        power = _unit_trace(jnp.linalg.matrix_power(power, _POWER))
    return kernel * jax.lax.rsqrt((gram * power).sum() + _TINY)


def _unit_trace(matrix: jax.Array) -> jax.Array:
    return matrix / jnp.maximum(jnp.trace(matrix), _TINY)
