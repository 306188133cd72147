"""What a head is: the network's outputs, the Q-values in them, and each transition's loss.

A head sets `size`, and writes `q_values` and `loss`. It then works in DQN, R2D2 and PQN, with every
target and replay, and with dueling and noisy layers. `quantile.py` is a short example.
"""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl import losses
from jaxrl.agents.config import AgentConfig
from jaxrl.agents.records import Metrics
from jaxrl.errors import JaxrlError
from jaxrl.networks.layers import Dense, Mode, dense
from jaxrl.networks.network import Tree
from jaxrl.registry import Part
from jaxrl.shards import Shards


class Backup(NamedTuple):
    """N actions and what followed them. Nothing here has a gradient."""

    actions: jax.Array
    """[N]."""
    rewards: jax.Array
    """[horizon, N], step by step and clipped. `Head.n_step` discounts and sums them."""
    discounts: jax.Array
    """[horizon, N], γ, or 0 at an ending. Past a time-out, rewards are 0 and discounts 1."""
    next_outputs: Any
    """The target network's, n steps on."""
    next_stats: Any
    """The target network's statistics."""
    next_policy: jax.Array
    """[N, A], which the `Target` chose."""
    bonus: jax.Array
    """[N], which the `Target` adds to the first reward."""
    mask: jax.Array
    """[N], false for a state that starts no transition. The agent drops its loss."""
    complete: jax.Array
    """[N], false where a time-out or the newest frame cuts the horizon short."""


class Loss(NamedTuple):
    """How far N predictions are from their targets: `losses` [N], `errors` [N] and any `stats`."""

    losses: jax.Array
    """[N], to be differentiated."""
    errors: jax.Array
    """[N], δ or the loss itself. Prioritized replay ranks by their sizes, whose mean is the logs'
    `td_error`."""
    stats: Any = ()
    """The head's statistics after these transitions."""


class Head(Part, abc.ABC):
    """Pure functions of the outputs. `stats` is () unless `init` gives running statistics."""

    size: int
    """K, the outputs for each action."""
    zero_output = False
    """Whether the last layer starts at zero."""

    def __init__(self, config: AgentConfig) -> None:
        self.config, self.shards = config, Shards(config.driver.devices)
        self.horizon = config.returns.n_step
        """The steps that replay reads after each state."""

    @classmethod
    def check(cls, config: AgentConfig) -> None:
        if (scale := config.values.scale) not in ("clip", "none"):
            raise JaxrlError(
                f"--scale {scale} transforms a single expected value, which only --head scalar "
                "predicts: use --scale clip or none with any other head"
            )

    @abc.abstractmethod
    def q_values(self, stats: Any, outputs: Any) -> jax.Array:
        """Outputs [N, A, K] to Q-values [N, A]."""

    @abc.abstractmethod
    def loss(self, stats: Any, outputs: Any, transitions: Backup) -> Loss:
        """Of the online network's outputs [N, A, K] at the transitions' first states."""

    def n_step(self, transitions: Backup) -> tuple[jax.Array, jax.Array]:
        """For `loss`: r and γ, both [N], of the n steps as one. r has the target's bonus."""
        n = self.config.returns.n_step
        rewards, discounts = transitions.rewards[:n], transitions.discounts[:n]
        reward, discount = losses.n_step_transition(rewards, discounts)
        return reward + transitions.bonus, discount

    def regress(
        self, stats: Any, outputs: Any, like: Any, actions: jax.Array, returns: jax.Array, mask: Any
    ) -> Loss:
        """`loss` against `returns` [N] that are known in full, as if each action ended an episode.

        `like` has the shape of the outputs that a bootstrap would read.
        """
        nothing, like = jnp.zeros((self.horizon, len(actions))), jax.tree.map(jnp.zeros_like, like)
        policy = losses.greedy_policy(self.q_values(stats, like))
        # As the bonus, which no value scale splits up.
        ending = Backup(actions, nothing, nothing, like, stats, policy, returns, mask, mask)
        return self.loss(stats, outputs, ending)

    def dense(self, width: int, name: str) -> Dense:
        """For `outputs`: a hidden layer of its own, which is called with features and the mode."""
        return dense(self.config.network, width, name)

    # Most heads leave the rest as it is.

    def outputs(self, features: jax.Array, layers: Callable, mode: Mode, key: jax.Array) -> Any:
        """Any arrays [N, ...], from features [N, F]. `layers` maps [N, ..., F] to [N, ..., A, K].

        This runs inside the network, so it may make layers of its own.
        """
        return layers(features)

    def exploration_bonus(self, stats: Any, outputs: Any) -> jax.Array | float:
        """What is added to Q [N, A] to choose an action in training. No target sees it."""
        return 0.0

    def workspace(self, params: Tree) -> int:
        """To estimate RAM: the floats that an update needs for a state, beyond a forward pass."""
        return 0

    def init(self) -> Any:
        """The statistics, which travel with the weights."""
        return ()

    def preserve(self, params: Tree, old: Any, new: Any) -> Tree:
        """Parameters whose Q-values under the statistics `new` are what they were under `old`."""
        return params

    def scale_gradient(self, grads: Tree, old: Any, new: Any, mean_error: jax.Array) -> Tree:
        """What the optimiser gets, given the running mean of `Loss.errors`."""
        return grads

    def metrics(self, stats: Any) -> Metrics:
        """The statistics, for the logs."""
        return {}
