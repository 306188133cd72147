"""What a Q-learning target bootstraps from: a policy over the next actions, and any bonus."""

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jax.typing import ArrayLike

from jaxrl.losses._shapes import pick, shaped, with_axis
from jaxrl.losses.policy import entropy_loss


def greedy_policy(q_values: ArrayLike) -> jax.Array:
    """π = onehot(argmax_a Q(a)): [..., A] gives [..., A]. The first of equals wins.

    >>> greedy_policy([1.0, 3.0, 3.0]).tolist()
    [0.0, 1.0, 0.0]
    """
    q_values = with_axis("q_values", q_values, "action")
    return jax.nn.one_hot(q_values.argmax(-1), q_values.shape[-1], dtype=q_values.dtype)


def munchausen(
    q_values: ArrayLike,
    actions: ArrayLike,
    discounts: ArrayLike,
    next_q_values: ArrayLike,
    temperature: float = 0.03,
    alpha: float = 0.9,
    floor: float = -1.0,
) -> tuple[jax.Array, jax.Array]:
    """The Munchausen target's next policy and bonus (Vieillard et al. 2020), without gradient.

        π = softmax(Q / τ),    bonus = α clip(τ ln π(a|s), floor, 0) + γ τ H(π(s'))

    Add the bonus to the reward and bootstrap from Σ_a π(a|s') Q(s', a). With the entropy H, that
    is τ logsumexp(Q(s') / τ).

    Args:
        q_values: [..., A], from the target network.
        actions: [...], integers.
        discounts: [...], of the next state's value.
        next_q_values: [..., A], from the target network.
        temperature: τ.
        alpha: α.
        floor: the lower limit on τ ln π.

    Returns:
        π(s') [..., A] and the bonus [...].

    >>> policy, bonus = munchausen([0.0, 5.0], 0, 0.0, [2.0, 2.0])
    >>> policy.tolist(), round(float(bonus), 4)
    ([0.5, 0.5], -0.9)
    """
    logits = with_axis("q_values", q_values, "action") / temperature
    next_logits = shaped("next_q_values", next_q_values, logits.shape) / temperature
    discounts = shaped("discounts", discounts, logits.shape[:-1])
    # Where nothing follows, the next values may all be masked.
    next_logits = jnp.where(discounts[..., None] == 0, 0.0, next_logits)
    log_prob = jnp.clip(temperature * pick(jax.nn.log_softmax(logits), actions), floor, 0.0)
    bonus = alpha * log_prob - discounts * temperature * entropy_loss(next_logits)
    return stop_gradient((jax.nn.softmax(next_logits), bonus))
