"""Q-learning from replay, with a target network: what DQN and R2D2 share."""

import abc
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from jaxrl import losses
from jaxrl.agents.acting import as_row
from jaxrl.agents.config import AgentConfig
from jaxrl.agents.exploration import ExplorationConfig
from jaxrl.agents.holding import HoldConfig
from jaxrl.agents.interface import Clock, Decision, Metrics, Plan, Sizes, Weights
from jaxrl.agents.q import periods
from jaxrl.agents.q.agent import Fit, QAgent
from jaxrl.agents.q.annealing import Annealing
from jaxrl.agents.q.config import QConfig, UpdateConfig
from jaxrl.agents.q.heads.head import Transitions
from jaxrl.agents.q.resets import ResetConfig, shrink_and_perturb
from jaxrl.agents.q.reward_units import RewardUnitsConfig, in_units
from jaxrl.agents.q.targets.target import QValues
from jaxrl.envs.step import Spec, Step
from jaxrl.errors import JaxrlError
from jaxrl.registry import Part
from jaxrl.replay.config import ReplayConfig
from jaxrl.replay.sampler import Layout, Sampler, Window
from jaxrl.replay.shifts import ShiftConfig, Shifts


class Learner(NamedTuple):
    """The target is a whole `Weights`, so it keeps the statistics of its own time."""

    weights: Weights
    target: Weights
    optimizer: Any
    error_stats: losses.Moments
    key: jax.Array
    repeats: jax.Array
    """Updates already made on the batch that `key` draws."""
    reward_unit: Any = ()
    """The size of the smallest reward so far, with `--reward-units`."""


class QLearning(QAgent):
    """An agent, once a subclass gives it a loss and a sampler."""

    sections = (
        *(QConfig, ReplayConfig, UpdateConfig, ExplorationConfig),
        *(HoldConfig, ResetConfig, RewardUnitsConfig),
    )

    def __init__(self, config: AgentConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self.annealing, self._warmup_games = Annealing(config), config[UpdateConfig].warmup_games
        if (flag := config[ShiftConfig].chosen) and not spec.is_image:
            raise JaxrlError(f"{flag} acts on pictures, and {config.env.game} shows none alone")
        layout = Layout(
            self._depth(), config.returns.n_step, self.head.horizon, self.annealing.n_step
        )
        self.sampler = self.sampler_class(config)(config, self.lanes, layout, self.shards)

    @abc.abstractmethod
    def loss(
        self, online: Weights, target: Weights, batch: Any, key: jax.Array
    ) -> tuple[jax.Array, Fit]:
        """The mean loss of a batch from the sampler."""

    @classmethod
    @abc.abstractmethod
    def sampler_class(cls, config: AgentConfig) -> type[Sampler]:
        """What draws those batches."""

    @classmethod
    def parts(cls, config: AgentConfig) -> list[type[Part]]:
        return [*super().parts(config), cls.sampler_class(config), Shifts, Annealing]

    @classmethod
    def check(cls, config: AgentConfig) -> None:
        replay = config[ReplayConfig].replay
        if replay != "balanced" and config[QConfig].won_discount is not None:
            raise JaxrlError("--won-discount needs --replay balanced, which knows the outcomes")
        if replay == "prioritized" and config[UpdateConfig].max_repeats > 1:
            raise JaxrlError(
                "--max-repeats cannot be used with --replay prioritized: "
                "an update changes the priorities that its batch was drawn with"
            )

    # Learning.

    def update(
        self, learner: Learner, batch: Any, key: jax.Array, clock: Clock
    ) -> tuple[Learner, jax.Array, Metrics]:
        """One gradient step on a batch. Also gives each state's error [N], and metrics."""
        if most := self.config[RewardUnitsConfig].reward_units:
            rewards, unit = in_units(batch.window.rewards, learner.reward_unit, most, self.shards)
            batch = batch._replace(window=batch.window._replace(rewards=rewards))
            learner = learner._replace(reward_unit=unit)
        learner, errors, metrics = self.descend(
            learner, lambda online: self.loss(online, learner.target, batch, key), clock
        )
        target = self._average_target(learner.target, learner.weights)
        return learner._replace(target=target), errors, metrics

    def learn(
        self, learner: Learner, memory: Any, clock: Clock
    ) -> tuple[Learner, Any, Metrics, jax.Array]:
        next_key, sample_key, noise_key = jax.random.split(learner.key, 3)
        batch, indices = self._sample(memory, self.shards.own_key(sample_key), clock)
        noise_key = jax.random.fold_in(noise_key, learner.repeats)
        learner, errors, metrics = self.update(learner, batch, noise_key, clock)
        memory = self.sampler.update(memory, indices, errors)

        # The host runs the repeats: on CPU a convolution's gradient in a loop is 10 times slower.
        config = self.config[UpdateConfig]
        threshold = periods.repeat_threshold(config, clock)
        again = (metrics["loss"] > threshold) & (learner.repeats + 1 < config.max_repeats)
        if config.max_repeats == 1:  # so that the threshold's settings are seen to be unused
            again = jnp.bool(False)
        learner = learner._replace(
            key=jnp.where(again, learner.key, next_key),
            repeats=jnp.where(again, learner.repeats + 1, 0),
        )
        return learner, memory, metrics, again

    def update_target(self, learner: Learner) -> Learner:
        # A copy, because one buffer cannot be donated twice.
        return learner._replace(target=jax.tree.map(jnp.copy, learner.weights))

    def plan(self, before: Clock, after: Clock) -> Plan:
        resets = self.config[ResetConfig]
        plan = periods.plan(self.config[UpdateConfig], before, after)
        return plan._replace(reset=resets.made(after.steps) > resets.made(before.steps))

    def reset(self, learner: Learner) -> Learner:
        fresh, old = self.init_learner(learner.key), learner.weights
        keep = self.config[ResetConfig].reset_keep
        params = shrink_and_perturb(old.params, fresh.weights.params, keep)
        fresh = fresh._replace(weights=old._replace(params=params), reward_unit=learner.reward_unit)
        return self.update_target(fresh)

    def transitions(
        self, actions: jax.Array, window: Window, q: QValues, next_outputs: Any, next_stats: Any
    ) -> Transitions:
        """Discount the windows after N actions, and let the target choose π and the bonus."""
        config, limits = self.config, self.config.values
        rewards = jnp.clip(window.rewards, limits.reward_min, limits.reward_max).T
        discount = config.returns.discount if window.discount is None else window.discount
        if (won_discount := config[QConfig].won_discount) is not None:
            discount = jnp.where(window.won, won_discount, discount)
        # Past a time-out a step has no reward and discounts nothing, which shortens the window.
        discounts = jnp.where(window.real.T, discount * ~window.terminal.T, 1.0)
        policy, bonus = self.target_rule.backup(
            q, actions, discounts[: config.returns.n_step].prod(0)
        )
        chex.assert_equal_shape([policy, *q])
        chex.assert_equal_shape([bonus, actions])
        real, complete = window.real[:, 0], window.terminal.any(1) | window.real[:, -1]
        return Transitions(
            actions, rewards, discounts, next_outputs, next_stats, policy, bonus, real, complete
        )

    # The memory, and initialisation.

    def observe(self, memory: Any, step: Step, decision: Decision) -> Any:
        return self.sampler.add(memory, as_row(step, decision))

    def ready(self, memory: Any) -> jax.Array:
        return self.sampler.ready(memory, self.config[UpdateConfig].warmup // self.shards.count)

    def init_learner(self, key: jax.Array, weights: Weights | None = None) -> Learner:
        key, init_key = jax.random.split(key)
        weights = weights or self.acting.init_weights(init_key, self.head.init())
        optimizer = self.optimizer.init(weights.params)
        errors, unit = losses.init_moments(), self.config[RewardUnitsConfig].init()
        learner = Learner(weights, weights, optimizer, errors, key, jnp.int32(0), unit)
        return self.update_target(learner)

    def init_memory(self) -> Any:
        lanes = self.lanes
        decision = Decision(jnp.zeros(lanes, jnp.int32), None, self.network.blank_core(lanes))
        return self.sampler.init(as_row(self.spec.blank_step(lanes), decision))

    def sizes(self) -> Sizes:
        config = self.config[ReplayConfig]
        contents = f"{config.replay}, {config.replay_size:,} steps"
        states = config.batch_size * self.sampler.span
        warmup = self.config[UpdateConfig].warmup
        return Sizes("replay", contents, "--replay-size", states, "--batch-size", warmup)

    def _sample(self, memory: Any, key: jax.Array, clock: Clock) -> tuple[Any, Any]:
        """A batch under the present n and γ, with any shifts, and its indices."""
        batch, indices = self.sampler.sample(memory, key, *clock)
        window = batch.window._replace(discount=self.annealing.discount(clock.steps))
        batch, extent = batch._replace(window=window), self.config[ShiftConfig]
        if extent.chosen:
            batch = batch.shifted(jax.random.fold_in(key, 1), extent.shift, extent.intensity_noise)
        return batch, indices

    def _average_target(self, target: Weights, online: Weights) -> Weights:
        """θ' ← (1 − τ) θ' + τ θ, under the online network's statistics."""
        if not (share := self.config[UpdateConfig].target_average):
            return target
        params = self.head.preserve(target.params, target.scale, online.scale)
        return online._replace(params=optax.incremental_update(online.params, params, share))

    def _depth(self) -> int:
        """The rows that replay must keep for a state, its own included."""
        return self.config.env.stack
