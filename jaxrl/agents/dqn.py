"""DQN (Mnih et al. 2015), and the Q-learning that R2D2 and PQN share with it.

    sampler ─▶ batch ─▶ both networks ─▶ target ─▶ (π, bonus) ─▶ head ─▶ a loss for each state

The head, the target and the sampler are parts, so Rainbow and IQN are settings of it.
"""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from jaxrl import JaxrlError, losses
from jaxrl.envs import Spec
from jaxrl.extend import (
    HEADS,
    TARGETS,
    Agent,
    Backup,
    Config,
    Decision,
    Learner,
    Loss,
    Name,
    Objective,
    QValues,
    ReplayAgent,
    Section,
    Weights,
    setting,
)
from jaxrl.networks import Forward, Mode, Observation, QNetwork
from jaxrl.replay import Window

_ERROR_STEP = 1e-3


@dataclass(frozen=True)
class QConfig(Section):
    """Q-learning."""

    head: Name = setting(Name("scalar"), "what a Q-network predicts for each action", choices=HEADS)
    target: Name = setting(
        Name("greedy"), "the policy that Q-learning bootstraps from", choices=TARGETS
    )
    loss_weight: float = setting(1.0, "multiplies the batch's mean loss", above=0)


class QLearning(Agent):
    """A Q-network with a head and a target rule, which acts greedily. A subclass adds the loss."""

    sections: tuple[type[Section], ...] = (QConfig,)
    epsilon_greedy: bool = True
    outputs: Literal["q_values", "probabilities"] = "q_values"

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.head = head = HEADS[config[QConfig].head](config)
        self.target_rule, self.horizon = TARGETS[config[QConfig].target](config), head.horizon
        last: dict[str, Any] = {"readout": head.outputs, "zero_output": head.zero_output}
        self.network = QNetwork(spec.num_actions, atoms=head.size, **last, **self.layers)

    @classmethod
    def parts(cls, config: Config) -> list[Any]:
        settings = config[QConfig]
        return [HEADS[settings.head], TARGETS[settings.target], *super().parts(config)]

    def init_weights(self, key: jax.Array, stacks: jax.Array) -> Weights:
        params, batch_stats = self.network.create(key, stacks)
        return Weights(params, batch_stats, self.head.init())

    def init_learner(self, key: jax.Array, weights: Weights | None = None) -> Learner:
        return super().init_learner(key, weights)._replace(error_stats=losses.init_moments())

    def predict(
        self, weights: Weights, observation: Observation, mode: Mode, key: Any, state: Any = ()
    ) -> tuple[Forward, jax.Array]:
        """A forward pass over N states, and their Q-values [N, A], with −inf for a masked action.

        Under `Mode.BOOTSTRAP` nothing has a gradient. Under `Mode.LEARN` only the `Forward` has.
        """
        if mode is Mode.BOOTSTRAP:
            weights, state = stop_gradient((weights, state))
        forward = self.network.forward(*weights[:2], observation, state, mode, key)
        outputs = stop_gradient(forward.outputs) if mode is Mode.LEARN else forward.outputs
        return forward, forward.masked(self.head.q_values(weights.scale, outputs))

    def step(
        self, weights: Weights, state: Any, observation: Observation, key: jax.Array, training: bool
    ) -> tuple[Decision, Any]:
        mode = Mode.ACT if training else Mode.EVALUATE
        forward, q = self.predict(weights, observation, mode, key, state)
        bonus = self.head.exploration_bonus(weights.scale, forward.outputs) if training else 0.0
        return Decision((q + bonus).argmax(-1), q), forward.state

    def mean_loss(
        self, forward: Forward, q: jax.Array, each: Loss, mask: jax.Array, importance: jax.Array
    ) -> Objective:
        """L = loss_weight · mean_i w_i ℓ_i over N states. Those outside `mask` count as 0."""
        if not isinstance(each, Loss) or {jnp.shape(array) for array in each[:2]} != {mask.shape}:
            raise JaxrlError(
                f"{type(self.head).__name__}.loss must return a Loss whose losses and errors have "
                f"a number for each transition, in the shape {mask.shape}"
            )
        loss = losses.weighted_mean(jnp.where(mask, each.losses, 0.0), importance)
        loss, errors = self.config[QConfig].loss_weight * loss, jnp.where(mask, abs(each.errors), 0)
        metrics = self.means({"td_error": errors, "best_q": q.max(-1)}, mask)
        metrics |= self.means({"loss": loss}) | self.head.metrics(each.stats)
        return Objective(loss, metrics, errors, forward, each.stats, mask)

    def before_step(self, learner: Learner, result: Objective, grads: Any) -> tuple[Learner, Any]:
        """For PopArt and the like: keep Q unchanged by new statistics, and scale the gradient."""
        weights, (errors, mask) = learner.weights, self.shards.gather((result.errors, result.mask))
        stats = losses.update_moments(
            learner.error_stats, errors.ravel(), _ERROR_STEP, mask.ravel()
        )
        params = self.head.preserve(weights.params, weights.scale, result.scale)
        grads = self.head.scale_gradient(grads, weights.scale, result.scale, stats.mean)
        return learner._replace(weights=weights._replace(params=params), error_stats=stats), grads

    def workspace(self, params: Any) -> int:
        return self.head.workspace(params)


class DQN(QLearning, ReplayAgent):
    """Q-learning from replayed transitions, with a target network."""

    # Each is off unless its flags are set. They are in addons/, and may change n, γ and the batch.
    addons = ("annealing", "augmentation", "reward-units", "resets", "won-discount", "repeats")

    @classmethod
    def check(cls, config: Config) -> None:
        if config.value("lstm") and not cls.is_recurrent(config):
            raise JaxrlError("Q-learning with an --lstm is --agent r2d2")
        super().check(config)

    def objective(
        self, weights: Weights, target: Weights, batch: Any, key: jax.Array, steps: jax.Array
    ) -> Objective:
        """L = mean_i w_i ℓ(Q(s_i, a_i), y_i),  y = Σ_{k<n} γ^k r_k + bonus + γ^n Q'(s_n, π).

        The target rule chooses π and the bonus, and the head has ℓ. By default π is greedy, and ℓ
        is ½δ² for the δ of `losses.n_step_q_learning`.
        """
        key, target_key, online_key = jax.random.split(key, 3)
        state, next_state = batch.observations
        forward, online_q = self.predict(weights, state, Mode.LEARN, key)
        ahead, next_target_q = self.predict(target, next_state, Mode.BOOTSTRAP, target_key)
        q = QValues(  # the compiler drops any of these passes that the target rule does not read
            online=online_q,
            target=self.predict(target, state, Mode.BOOTSTRAP, target_key)[1],
            next_online=self.predict(weights, next_state, Mode.BOOTSTRAP, online_key)[1],
            next_target=next_target_q,
        )
        backup = self.backup(batch.actions, batch.window, q, ahead.outputs, target.scale)
        each = self.head.loss(weights.scale, forward.outputs, backup)
        return self.mean_loss(forward, online_q, each, backup.mask, batch.weights)

    def backup(
        self, actions: jax.Array, window: Window, q: QValues, next_outputs: Any, next_stats: Any
    ) -> Backup:
        """Gather what the head's loss needs, with the π and the bonus of the target rule."""
        discounts = window.discounts
        over_n_steps = discounts[: self.config.value("n_step")].prod(0)
        policy, bonus = self.target_rule.backup(q, actions, over_n_steps)
        if (jnp.shape(policy), jnp.shape(bonus)) != (q.online.shape, actions.shape):
            name = type(self.target_rule).__name__
            raise JaxrlError(f"{name}.backup must return a policy [N, A] and a bonus [N]")
        mask, complete = window.mask[0], window.terminal.any(0) | window.mask[-1]
        bootstrap = next_outputs, next_stats, policy, bonus
        return Backup(actions, window.rewards, discounts, *bootstrap, mask, complete)

    def average_target(self, target: Weights, online: Weights, share: float) -> Weights:
        params = self.head.preserve(target.params, target.scale, online.scale)
        return super().average_target(target._replace(params=params), online, share)
