"""Q-learning from replay: acting, and the update that follows DQN's or R2D2's loss."""

import abc
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from jaxrl import losses
from jaxrl.agents import exploration
from jaxrl.agents.acting import Acting, Actor, as_row
from jaxrl.agents.config import AgentConfig
from jaxrl.agents.exploration import ExplorationConfig
from jaxrl.agents.interface import Agent, Clock, Decision, Metrics, Plan, Sizes, Weights
from jaxrl.agents.optimizer import Optimizer
from jaxrl.agents.q import periods
from jaxrl.agents.q.config import QConfig, UpdateConfig
from jaxrl.agents.q.heads import HEADS
from jaxrl.agents.q.heads.head import Head, Transitions
from jaxrl.agents.q.targets import TARGETS
from jaxrl.agents.q.targets.target import QValues, Target
from jaxrl.envs.step import Spec, Step
from jaxrl.errors import JaxrlError
from jaxrl.networks.context import Context
from jaxrl.networks.layers import Mode
from jaxrl.networks.network import Network, Tree
from jaxrl.registry import Part
from jaxrl.replay.config import ReplayConfig
from jaxrl.replay.sampler import Layout, Sampler, Window

_ERROR_STEP = 1e-3


class Learner(NamedTuple):
    """The target is a whole `Weights`, so it keeps the statistics of its own time."""

    weights: Weights
    target: Weights
    optimizer: Any
    error_stats: losses.Moments
    key: jax.Array
    repeats: jax.Array
    """Updates already made on the batch that `key` draws."""


class Prediction(NamedTuple):
    """A forward pass over N states."""

    outputs: Any
    q: jax.Array
    """[N, A], without gradient."""
    batch_stats: Tree
    core: Any


class Fit(NamedTuple):
    """What a loss found besides its value, for N states."""

    errors: jax.Array
    real: jax.Array
    q: jax.Array
    batch_stats: Tree
    stats: Any


class QLearning(Agent):
    """An agent, once a subclass gives it a loss and a sampler."""

    sections = (QConfig, ReplayConfig, UpdateConfig, ExplorationConfig)

    def __init__(self, config: AgentConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self.head: Head = HEADS[config[QConfig].head](config)
        self.target: Target = TARGETS[config[QConfig].target](config)
        layout = Layout(self._depth(), config.returns.n_step, self.head.horizon)
        self.sampler = self.sampler_class(config)(config, self.lanes, layout, self.shards)
        self.network = Network(
            config.network,
            spec.is_image,
            spec.num_actions,
            self.head.size,
            self.head.zero_output,
            shards=self.shards,
            readout=self.head.outputs,
        )
        self.acting = Acting(config, spec, self.network, self._decide)
        self.optimizer = Optimizer(config.optimization, self.shards)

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
        chosen = config[QConfig]
        return [HEADS[chosen.head], TARGETS[chosen.target], cls.sampler_class(config)]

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
        weights = learner.weights

        def objective(params: Tree) -> tuple[jax.Array, Fit]:
            loss, fit = self.loss(weights._replace(params=params), learner.target, batch, key)
            return self.config[QConfig].loss_weight * loss, fit

        (loss, fit), grads = jax.value_and_grad(objective, has_aux=True)(weights.params)
        chex.assert_equal_shape([fit.errors, fit.real])
        errors = jnp.where(fit.real, fit.errors, 0.0)
        whole, counted = self.shards.gather((errors, fit.real))
        error_stats = losses.update_moments(learner.error_stats, whole, _ERROR_STEP, counted)
        params, grads = self.head.before_step(
            weights.params, grads, weights.scale, fit.stats, error_stats.mean
        )
        params, optimizer = self.optimizer.step(params, learner.optimizer, grads, clock.steps)
        weights = Weights(params, fit.batch_stats, fit.stats)
        learner = learner._replace(weights=weights, optimizer=optimizer, error_stats=error_stats)
        return learner, errors, self._metrics(loss, errors, fit)

    def learn(
        self, learner: Learner, memory: Any, clock: Clock
    ) -> tuple[Learner, Any, Metrics, jax.Array]:
        next_key, sample_key, noise_key = jax.random.split(learner.key, 3)
        batch, indices = self.sampler.sample(memory, self.shards.own_key(sample_key), *clock)
        noise_key = jax.random.fold_in(noise_key, learner.repeats)
        learner, errors, metrics = self.update(learner, batch, noise_key, clock)
        memory = self.sampler.update(memory, indices, errors)

        # The host runs the repeats: on CPU a convolution's gradient in a loop is 10 times slower.
        config = self.config[UpdateConfig]
        threshold = periods.repeat_threshold(config, clock)
        again = (metrics["loss"] > threshold) & (learner.repeats + 1 < config.max_repeats)
        learner = learner._replace(
            key=jnp.where(again, learner.key, next_key),
            repeats=jnp.where(again, learner.repeats + 1, 0),
        )
        return learner, memory, metrics, again

    def update_target(self, learner: Learner) -> Learner:
        # A copy, because one buffer cannot be donated twice.
        return learner._replace(target=jax.tree.map(jnp.copy, learner.weights))

    def plan(self, before: Clock, after: Clock) -> Plan:
        return periods.plan(self.config[UpdateConfig], before, after)

    # What a loss is made from.

    def predict(
        self, weights: Weights, stacks: jax.Array, context: Context, mode: Mode, key: jax.Array
    ) -> Prediction:
        """Of stacks [N, stack, *frame]. Only a pass to `LEARN` has a gradient."""
        if mode is not Mode.LEARN:
            weights, context = stop_gradient((weights, context))
        seen = self.network.run(weights.params, weights.batch_stats, stacks, mode, key, context)
        q = self.head.q_values(weights.scale, stop_gradient(seen.outputs))
        chex.assert_shape(q, (len(stacks), self.spec.num_actions))
        return Prediction(seen.outputs, q, seen.batch_stats, seen.core)

    def transitions(
        self, actions: jax.Array, window: Window, q: QValues, next_outputs: Any, next_stats: Any
    ) -> Transitions:
        """Discount the windows after N actions, and let the target choose π and the bonus."""
        config, limits = self.config, self.config.values
        rewards = jnp.clip(window.rewards, limits.reward_min, limits.reward_max).T
        discount: Any = config.returns.discount
        if (won_discount := config[QConfig].won_discount) is not None:
            discount = jnp.where(window.won, won_discount, discount)
        # A step that is not real has no reward and discounts nothing, which shortens the window.
        discounts = jnp.where(window.real.T, discount * ~window.terminal.T, 1.0)
        policy, bonus = self.target.backup(q, actions, discounts[: config.returns.n_step].prod(0))
        chex.assert_equal_shape([policy, *q])
        chex.assert_equal_shape([bonus, actions])
        real, complete = window.real[:, 0], window.terminal.any(1) | window.real[:, -1]
        return Transitions(
            actions, rewards, discounts, next_outputs, next_stats, policy, bonus, real, complete
        )

    # Playing, and the three states.

    def explore(
        self, weights: Weights, actor: Actor, step: Step, clock: Clock
    ) -> tuple[Actor, Decision]:
        return self.acting.act(weights, actor, step, self._epsilon(clock, actor.rung), Mode.ACT)

    def exploit(
        self, weights: Weights, actor: Actor, step: Step, epsilon: jax.Array
    ) -> tuple[Actor, Decision]:
        return self.acting.act(weights, actor, step, epsilon, Mode.EVALUATE)

    def observe(self, memory: Any, step: Step, decision: Decision) -> Any:
        return self.sampler.add(memory, as_row(step, decision))

    def ready(self, memory: Any) -> jax.Array:
        return self.sampler.ready(memory, self.config[UpdateConfig].warmup // self.shards.count)

    def init_learner(self, key: jax.Array, weights: Weights | None = None) -> Learner:
        key, init_key = jax.random.split(key)
        weights = weights or self.acting.init_weights(init_key, self.head.init())
        optimizer = self.optimizer.init(weights.params)
        learner = Learner(weights, weights, optimizer, losses.init_moments(), key, jnp.int32(0))
        return self.update_target(learner)

    def init_actor(self, key: jax.Array, num_envs: int) -> Actor:
        return self.acting.init(key, num_envs)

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

    def schedules(self, clock: Clock) -> Metrics:
        rungs = jnp.linspace(0, 1, self.config.env.num_envs)
        return {
            "epsilon": self._epsilon(clock, rungs).mean(),
            "learning_rate": self.optimizer.rate(clock.steps),
        }

    def _depth(self) -> int:
        """The rows that replay must keep for a state, its own included."""
        return self.config.env.stack

    def _decide(self, weights: Weights, outputs: Any, core: Any, key: jax.Array) -> Decision:
        q = self.head.q_values(weights.scale, outputs)
        return Decision(q.argmax(-1), q, core)

    def _epsilon(self, clock: Clock, rungs: Any) -> jax.Array:
        warmup_games = self.config[UpdateConfig].warmup_games
        return exploration.epsilon(self.config[ExplorationConfig], clock, warmup_games, rungs)

    def _metrics(self, loss: jax.Array, errors: jax.Array, fit: Fit) -> Metrics:
        means = loss, fit.real.mean(), errors.mean(), (fit.q.max(-1) * fit.real).mean()
        loss, share, error, best = self.shards.mean(means)
        share = jnp.maximum(share, 1e-9)
        metrics = {"loss": loss, "td_error": error / share, "best_q": best / share}
        return metrics | self.head.metrics(fit.stats)
