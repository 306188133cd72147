"""One-step Q-learning errors and the losses on them."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl.losses._shapes import floats, pick, shaped, with_axis
from jaxrl.losses.rescaling import rescale, unrescale


def q_learning(
    q_values: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    discounts: ArrayLike,
    next_q_values: ArrayLike,
    rescale_eps: float | None = None,
) -> jax.Array:
    """The TD error δ = r + γ max_a Q'(s', a) − Q(s, a). No gradient reaches the target.

    At a time-out keep γ and pass the Q-values of the game's last frame; at a game's end pass
    a discount of 0. For n steps, pass the discounted sum of rewards and γⁿ.

    Args:
        q_values: [..., A].
        actions: [...], integers.
        rewards: [...].
        discounts: [...].
        next_q_values: [..., A], from the target network.
        rescale_eps: if given, Q-values are rescaled: δ = h(r + γ h⁻¹(max Q')) − Q(s, a).

    Returns:
        [...].

    >>> float(q_learning([1.0, 0.0], 0, 0.0, 0.5, [4.0, 2.0]))
    1.0
    """
    return double_q_learning(
        q_values, actions, rewards, discounts, next_q_values, next_q_values, rescale_eps
    )


def double_q_learning(
    q_values: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    discounts: ArrayLike,
    next_q_values: ArrayLike,
    next_q_selector: ArrayLike,
    rescale_eps: float | None = None,
) -> jax.Array:
    """δ = r + γ Q'(s', a*) − Q(s, a), with a* = argmax_a selector(s', a).

    Args:
        next_q_selector: [..., A], from the online network. The rest is as for `q_learning`.

    Returns:
        [...].

    >>> float(double_q_learning([1.0, 0.0], 0, 0.0, 0.5, [4.0, 2.0], [0.0, 9.0]))
    0.0
    """
    q_values = with_axis("q_values", q_values, "action")
    best = shaped("next_q_selector", next_q_selector, q_values.shape).argmax(-1)
    value = pick(shaped("next_q_values", next_q_values, q_values.shape), best)
    rewards = shaped("rewards", rewards, value.shape)
    discounts = shaped("discounts", discounts, value.shape)
    if rescale_eps is None:
        target = rewards + discounts * value
    else:
        target = rescale(rewards + discounts * unrescale(value, rescale_eps), rescale_eps)
    return jax.lax.stop_gradient(target) - pick(q_values, actions)


def huber(errors: ArrayLike, delta: float = 1.0) -> jax.Array:
    """½ x² where |x| ≤ δ, and δ (|x| − ½ δ) beyond, element by element for any shape.

    >>> huber([0.5, -3.0]).tolist()
    [0.125, 2.5]
    """
    errors = floats(errors)
    size = jnp.abs(errors)
    return jnp.where(size <= delta, 0.5 * errors**2, delta * (size - 0.5 * delta))
