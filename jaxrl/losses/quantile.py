"""Quantile regression of returns (Dabney et al. 2018). The quantiles are the last axis."""

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jax.typing import ArrayLike

from jaxrl.losses._shapes import expectation, pick_rows, shaped, weigh, with_axis
from jaxrl.losses.td import huber


def quantile_loss(
    quantiles: ArrayLike, taus: ArrayLike, targets: ArrayLike, kappa: float = 1.0
) -> jax.Array:
    """L = Σ_i mean_j |τ_i − 1[δ_ij < 0]| huber_κ(δ_ij) / κ,  δ_ij = y_j − θ_i.

    With κ = 0 the last factor is |δ_ij|. No gradient reaches the targets or τ.

    Args:
        quantiles: [..., K], θ.
        taus: [..., K], or [K] for all alike: the fraction that each quantile stands for.
        targets: [..., M], samples y of the return.
        kappa: κ, a Python number.

    Returns:
        [...].

    >>> float(quantile_loss([0.0, 4.0], [0.25, 0.75], [2.0]))
    0.75
    """
    quantiles = with_axis("quantiles", quantiles, "quantile")
    taus, targets = with_axis("taus", taus, "quantile"), with_axis("targets", targets, "sample")
    taus = shaped("taus", taus, quantiles.shape[-1:] if taus.ndim == 1 else quantiles.shape)
    targets = shaped("targets", targets, (*quantiles.shape[:-1], targets.shape[-1]))
    errors = stop_gradient(targets)[..., None, :] - quantiles[..., None]
    sizes = huber(errors, kappa) / kappa if kappa else jnp.abs(errors)
    return (jnp.abs(stop_gradient(taus)[..., None] - (errors < 0)) * sizes).mean(-1).sum(-1)


def quantile_q_learning(
    quantiles: ArrayLike,
    taus: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    discounts: ArrayLike,
    next_quantiles: ArrayLike,
    next_policy: ArrayLike,
    kappa: float = 1.0,
) -> jax.Array:
    """QR-DQN's and IQN's loss: `quantile_loss` against y_j = r + γ Σ_a π(a) θ'_j(s', a).

    A soft π averages the actions' quantiles, as M-IQN does. That keeps the mixture's mean, but
    narrows its spread.

    Args:
        quantiles: [..., A, K].
        taus: [..., K] or [K].
        actions: [...], integers.
        rewards: [...].
        discounts: [...].
        next_quantiles: [..., A, M], from the target network.
        next_policy: [..., A], π: usually `greedy_policy` of the next Q-values.
        kappa: κ, a Python number.

    Returns:
        [...].

    >>> float(quantile_q_learning([[0.0, 4.0]], [0.25, 0.75], 0, 1.0, 0.5, [[2.0]], [1.0]))
    0.75
    """
    quantiles = with_axis("quantiles", quantiles, "quantile")
    taken, ahead = (
        pick_rows(quantiles, actions),
        with_axis("next_quantiles", next_quantiles, "sample"),
    )
    ahead = shaped("next_quantiles", ahead, (*quantiles.shape[:-1], ahead.shape[-1]))
    policy = shaped("next_policy", next_policy, quantiles.shape[:-1])
    rewards = shaped("rewards", rewards, taken.shape[:-1])[..., None]
    discounts = shaped("discounts", discounts, taken.shape[:-1])[..., None]
    ahead = expectation(policy[..., None, :], ahead.swapaxes(-1, -2))
    return quantile_loss(taken, taus, rewards + weigh(discounts, ahead), kappa)
