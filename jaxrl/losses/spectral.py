"""Spectral DQN (Dann and Thangarajah 2021): one bounded value per frequency of the reward.

Frequencies are on the last axis. Decompose each one-step reward before any summing.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jax.typing import ArrayLike

from jaxrl.losses._shapes import floats, shaped, with_axis
from jaxrl.losses.moments import Moments, select_moments, update_moments
from jaxrl.losses.policy import value_loss


def spectral_decompose(
    reward: ArrayLike, num_frequencies: int = 21, base: float = 2.0
) -> jax.Array:
    """r_i = sign(r) clip((|r| − (b^i − 1) / (b − 1)) / b^i, 0, 1): [...] gives [..., K].

    `spectral_recompose` gives r back for |r| up to (b^K − 1) / (b − 1); more saturates.

    >>> spectral_decompose(6.5, num_frequencies=4).tolist()
    [1.0, 1.0, 0.875, 0.0]
    """
    reward, exact = floats(reward)[..., None], _widths(num_frequencies, base)
    starts, widths = jnp.asarray([np.cumsum(exact) - exact, exact], reward.dtype)
    return jnp.sign(reward) * jnp.clip((jnp.abs(reward) - starts) / widths, 0.0, 1.0)


def spectral_recompose(components: ArrayLike, base: float = 2.0) -> jax.Array:
    """r = Σ_i b^i r_i: [..., K] gives [...].

    >>> float(spectral_recompose([-1.0, -1.0, -1.0, -0.375]))
    -10.0
    """
    components = with_axis("components", components, "frequency")
    return (components * _widths(components.shape[-1], base).astype(components.dtype)).sum(-1)


def spectral_update(
    moments: Moments, targets: ArrayLike, step_size: float = 3e-4, mask: ArrayLike | None = None
) -> Moments:
    """`update_moments`, where each frequency starts at its first non-zero target.

    Args:
        moments: from `init_moments((K,))`.
        targets: [..., K].
        step_size: β.
        mask: [...], false for items that are padding or resets.

    >>> from jaxrl.losses import init_moments
    >>> spectral_update(init_moments((2,)), [[1.0, 0.0], [0.0, 0.0]]).updates.tolist()
    [1.0, 0.0]
    """
    with_axis("moments", moments.mean, "frequency")
    updated = update_moments(moments, targets, step_size, mask)
    fired = (moments.updates > 0) | (updated.mean != 0) | (updated.variance != 0)
    return select_moments(fired, updated, moments)


def spectral_weights(moments: Moments, min_sigma: float = 0.0316) -> jax.Array:
    """w_i = 1 / max(σ_i, min_sigma)²: statistics of shape [K] give [K].

    >>> spectral_weights(Moments([0.0, 0.0], [4.0, 0.0], [1.0, 0.0]), min_sigma=0.5).tolist()
    [0.25, 4.0]
    """
    return stop_gradient(1 / jnp.maximum(floats(moments.variance), min_sigma**2))


def spectral_loss(values: ArrayLike, targets: ArrayLike, weights: ArrayLike) -> jax.Array:
    """L = ½ Σ_i w_i (Q_i − y_i)². No gradient reaches the targets or the weights.

    The weights are meant for the trunk alone: pass the last layer's parameters through
    `spectral_unweight` when you compute `values`.

    Args:
        values: [..., K], for the actions taken.
        targets: [..., K].
        weights: [K].

    Returns:
        [...].

    >>> float(spectral_loss([1.0, 0.0], [0.0, 2.0], [4.0, 1.0]))
    4.0
    """
    values = with_axis("values", values, "frequency")
    weights = stop_gradient(shaped("weights", weights, values.shape[-1:]))
    return (weights * value_loss(values, targets)).sum(-1)


def spectral_unweight(head: Any, weights: ArrayLike) -> Any:
    """The last layer's parameters unchanged, with frequency i's gradient divided by w_i.

    Under `spectral_loss` that layer then follows ½ Σ δ_i², and the trunk ½ Σ w_i δ_i².

    Args:
        head: a pytree of arrays, each [..., K].
        weights: [K].

    >>> jax.grad(lambda bias: spectral_unweight(bias, [4.0, 1.0]).sum())(jnp.ones(2)).tolist()
    [0.25, 1.0]
    """

    def unweight(leaf: jax.Array) -> jax.Array:
        divisor = shaped("weights", weights, with_axis("head", leaf, "frequency").shape[-1:])
        return stop_gradient(leaf) + (leaf - stop_gradient(leaf)) / stop_gradient(divisor)

    return jax.tree.map(unweight, head)


def _widths(num_frequencies: int, base: float) -> np.ndarray:
    if num_frequencies < 1 or base < 1:
        raise ValueError(
            f"num_frequencies and base must be at least 1, not {num_frequencies} and {base}"
        )
    return float(base) ** np.arange(num_frequencies)
