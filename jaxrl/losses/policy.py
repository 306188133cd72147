"""Actor-critic losses. Each gives one loss per step, so that you can mask before you average."""

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jax.typing import ArrayLike

from jaxrl.losses._shapes import floats, pick, shaped, with_axis


def policy_gradient_loss(logits: ArrayLike, actions: ArrayLike, advantages: ArrayLike) -> jax.Array:
    """L = −A log π(a|s). No gradient reaches the advantages.

    Args:
        logits: [..., A].
        actions: [...], integers.
        advantages: [...].

    Returns:
        [...].

    >>> round(float(policy_gradient_loss([0.0, 0.0], 1, 2.0)), 4)
    1.3863
    """
    log_prob = pick(jax.nn.log_softmax(with_axis("logits", logits, "action")), actions)
    return -stop_gradient(shaped("advantages", advantages, log_prob.shape)) * log_prob


def entropy_loss(logits: ArrayLike) -> jax.Array:
    """L = −H(π) = Σ_a π(a) log π(a): [..., A] gives [...]. A logit of −inf masks its action.

    >>> round(float(entropy_loss([0.0, 0.0])), 4)
    -0.6931
    """
    log_probs = jax.nn.log_softmax(with_axis("logits", logits, "action"))
    return (jnp.exp(log_probs) * jnp.where(jnp.isneginf(log_probs), 0.0, log_probs)).sum(-1)


def value_loss(values: ArrayLike, targets: ArrayLike) -> jax.Array:
    """L = ½ (V − G)² over two arrays of one shape. No gradient reaches the targets.

    >>> value_loss([1.0, 2.0], [3.0, 2.0]).tolist()
    [2.0, 0.0]
    """
    values = floats(values)
    return 0.5 * (values - stop_gradient(shaped("targets", targets, values.shape))) ** 2


def clipped_surrogate_loss(
    ratios: ArrayLike, advantages: ArrayLike, epsilon: ArrayLike = 0.2
) -> jax.Array:
    """PPO's L = −min(ρ A, clip(ρ, 1 − ε, 1 + ε) A). No gradient reaches the advantages.

    Args:
        ratios: [...], ρ = π(a|s) / π_old(a|s).
        advantages: [...].
        epsilon: a scalar.

    Returns:
        [...].

    >>> clipped_surrogate_loss([2.0, 2.0], [1.0, -1.0], epsilon=0.25).tolist()
    [-1.25, 2.0]
    """
    ratios, epsilon = floats(ratios), shaped("epsilon", epsilon, ())
    advantages = stop_gradient(shaped("advantages", advantages, ratios.shape))
    clipped = jnp.clip(ratios, 1 - epsilon, 1 + epsilon)
    return -jnp.minimum(ratios * advantages, clipped * advantages)
