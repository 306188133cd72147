"""The one TD routine: n-step (double) Q-learning under any value scale.

It sees outputs and windows for N states, and nothing of the network or the replay behind them.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl import losses
from jaxrl.agents.config import ScaleConfig, TdConfig
from jaxrl.agents.scales import SCALES
from jaxrl.replay.sampler import Window
from jaxrl.shards import ALONE, Shards

# The authors' rule for squashing and PopArt, which keeps their gradients at DQN's usual size.
_ERROR_STEP, _USUAL_ERROR, _LEAST_DIVISOR = 1e-3, 0.32, 1e-4
# A full return is followed until the discount falls to this, or for this many steps.
_NEGLIGIBLE, _LONGEST_RETURN = 1e-3, 4096


class Fit(NamedTuple):
    """How well outputs meet their targets."""

    loss: jax.Array
    errors: jax.Array
    """[N], the length of each state's vector of errors."""
    error_stats: losses.Moments


class Td:
    """y = encode(Σ_{k<n} γ^k split(r_k) + γ^n decode(Q'(s_n, a*))), one a* for all components."""

    def __init__(self, config: TdConfig, scale_config: ScaleConfig) -> None:
        self.config = config
        self._discount = max(config.discount, config.won_discount or 0.0)
        self.scale = SCALES[scale_config.scale](scale_config, self._discount)

    @property
    def horizon(self) -> int:
        """The steps that a window must hold."""
        if not self.scale.config.monte_carlo_max:
            return self.config.n_step
        decay = -math.log(max(self._discount, _NEGLIGIBLE))
        steps = -math.log(_NEGLIGIBLE) / decay if decay else math.inf
        return max(self.config.n_step, math.ceil(min(steps, _LONGEST_RETURN)))

    def q_values(self, stats: Any, outputs: jax.Array) -> jax.Array:
        """Outputs [..., A, K] to Q-values [..., A]."""
        return self.scale.combine(self.scale.decode(stats, outputs))

    def returns(
        self, stats: Any, window: Window, won: jax.Array, values: jax.Array, best: jax.Array
    ) -> jax.Array:
        """[N, K] returns, from the target's `values` [N, A, K] at the actions `best` [N]."""
        config, limits = self.config, self.scale.config
        bootstrap = _pick(values, best)
        if config.bootstrap_limit is not None:
            bootstrap = jnp.clip(bootstrap, -config.bootstrap_limit, config.bootstrap_limit)
        rewards = self.scale.split(jnp.clip(window.rewards, limits.reward_min, limits.reward_max))
        won_discount = config.discount if config.won_discount is None else config.won_discount
        discount = jnp.where(won, won_discount, config.discount)[:, None]
        # A step that is not real has no reward and discounts nothing, which shortens the window.
        discounts = jnp.where(window.real, discount * ~window.terminal, 1.0)

        n = config.n_step
        returns = _discounted_sum(rewards[:, :n], discounts[:, :n], bootstrap)
        share = self.scale.monte_carlo(stats)
        if share is not None:
            full = _discounted_sum(rewards, discounts, jnp.zeros_like(bootstrap))
            known = window.terminal.any(1) | window.real[:, -1]
            returns += known[:, None] * share * (full - returns)
        return returns

    def fit(
        self,
        stats: Any,
        error_stats: losses.Moments,
        outputs: jax.Array,
        actions: jax.Array,
        returns: jax.Array,
        weights: jax.Array,
        real: jax.Array,
        shards: Shards = ALONE,
    ) -> tuple[jax.Array, Fit]:
        """The objective to differentiate, for outputs [N, A, K] and importance weights [N].

        The objective is the loss over the running size of the errors, for scales that ask it.
        A state that is not `real` [N] has no error.
        """
        config, scale = self.config, self.scale
        errors = jax.lax.stop_gradient(scale.encode(stats, returns)) - _pick(outputs, actions)
        errors = jnp.where(real[:, None], errors, 0.0)
        each = losses.huber(errors) if config.loss == "huber" else 0.5 * errors**2
        loss = config.loss_weight * losses.weighted_mean(each @ scale.weights(stats), weights)
        sizes = jnp.linalg.norm(jax.lax.stop_gradient(errors), axis=-1)
        whole, counted = shards.gather((sizes, real))
        error_stats = losses.update_moments(error_stats, whole, _ERROR_STEP, counted)
        objective = loss
        if scale.normalizes_error and scale.config.normalize_error:
            objective /= jnp.maximum(error_stats.mean / _USUAL_ERROR, _LEAST_DIVISOR)
        return objective, Fit(loss, sizes, error_stats)


def _pick(outputs: jax.Array, actions: jax.Array) -> jax.Array:
    return jnp.take_along_axis(outputs, actions[:, None, None], axis=1)[:, 0]


def _discounted_sum(rewards: jax.Array, discounts: jax.Array, bootstrap: jax.Array) -> jax.Array:
    """The return of each whole window: [N, T, K], [N, T] and [N, K] give [N, K]."""
    reach = jnp.cumprod(jnp.pad(discounts, ((0, 0), (1, 0)), constant_values=1.0), axis=1)
    return (reach[..., None] * jnp.concatenate([rewards, bootstrap[:, None]], axis=1)).sum(1)
