"""From a rollout's rewards and values to the actor-critic's targets."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxrl import losses
from jaxrl.agents.actor_critic.config import PolicyConfig
from jaxrl.agents.config import AgentConfig
from jaxrl.replay.ring import Row


class Estimates(NamedTuple):
    """For each step of a rollout. All have one shape."""

    advantages: jax.Array
    returns: jax.Array
    log_probs: jax.Array
    """Of the actions taken, under the weights from before this rollout's updates."""
    real: jax.Array
    """False at a game's last frame, which starts no transition."""


def estimate(
    config: AgentConfig,
    rewards: jax.Array,
    rows: Row,
    values: jax.Array,
    log_probs: jax.Array,
    behaviour: jax.Array,
) -> Estimates:
    """[T, E] estimates, from `rows` and `values` [T + 1, E] and the rest [T, E].

    `behaviour` holds the actor's log-probabilities. If its weights lagged, V-trace is used, with
    GAE's λ or else λ = 1.
    """
    chex.assert_equal_shape([rewards, values[1:], log_probs, behaviour])
    policy, real = config[PolicyConfig], rows.follows[1:]
    discounts = config.returns.discount * ~rows.terminal[1:]
    # A game's last frame has a row and a value of its own, so a time-out bootstraps from it.
    cut = ~jnp.roll(real, -1, axis=0)
    if config.driver.lagged:
        lambda_ = policy.gae_lambda if policy.advantage == "gae" else 1.0
        ratios = jnp.exp(log_probs - behaviour)
        returns, advantages = losses.vtrace(rewards, discounts, values, ratios, lambda_, cut)
    elif policy.advantage == "gae":
        advantages = losses.gae(rewards, discounts, values, policy.gae_lambda, cut)
        returns = advantages + values[:-1]
    else:
        returns = losses.n_step_returns(rewards, discounts, values[1:], config.returns.n_step, cut)
        advantages = returns - values[:-1]
    return Estimates(advantages, returns, log_probs, real)


def explained_variance(values: jax.Array, returns: jax.Array, real: jax.Array) -> jax.Array:
    """1 − Var(G − V) / Var(G) over the real steps of three arrays [N].

    It is floored at −1, so that a rollout whose returns hardly vary cannot swamp a logged mean.
    """
    spread = returns.var(where=real)
    return jnp.where(
        spread > 0, jnp.maximum(1 - (returns - values).var(where=real) / spread, -1), 0
    )
