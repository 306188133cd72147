"""Q-learning from replay: all that DQN and R2D2 have in common."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl import losses
from jaxrl.agents import schedules
from jaxrl.agents.agent import Clock, Decision, Metrics, Plan, Sizes
from jaxrl.agents.base import Actor, Base, Weights, as_row
from jaxrl.agents.config import AgentConfig
from jaxrl.agents.td import Fit, Td
from jaxrl.envs.step import Spec, Step
from jaxrl.networks.context import Context
from jaxrl.networks.layers import Mode
from jaxrl.networks.network import Pass, Tree, map_output
from jaxrl.replay.sampler import Layout, Sampler


class Learner(NamedTuple):
    """The target is a whole `Weights`, so it keeps the statistics of its own time."""

    weights: Weights
    target: Weights
    optimizer: Any
    error_stats: losses.Moments
    key: jax.Array
    repeats: jax.Array
    """Updates already made on the batch that `key` draws."""


class Lesson(NamedTuple):
    """N states to regress on."""

    stacks: jax.Array
    context: Context | None
    actions: jax.Array
    weights: jax.Array
    real: jax.Array
    """False for a state that starts no transition."""
    returns: Callable[[Pass], jax.Array]
    """[N, K], given the online network's pass over these states."""


class QLearning(Base):
    """An `Agent`, once a subclass gives it a sampler and turns a batch into a `Lesson`."""

    def __init__(self, config: AgentConfig, spec: Spec, sampler: Callable[..., Sampler]) -> None:
        self._td = Td(config.td, config.values)
        super().__init__(config, spec, self._td.scale, policy=False)
        layout = Layout(self._depth(), config.td.n_step, self._td.horizon)
        self.sampler = sampler(config.memory, self._lanes, layout, self._shards)

    def sizes(self) -> Sizes:
        config = self._config.memory
        contents = f"{config.replay}, {config.replay_size:,} steps"
        states = config.batch_size * self.sampler.span
        return Sizes("replay", contents, "--replay-size", states, "--batch-size")

    def init_learner(self, key: jax.Array, weights: Weights | None = None) -> Learner:
        key, init_key = jax.random.split(key)
        weights = weights or self._new_weights(init_key)
        optimizer = self._optimizer.init(weights.params)
        learner = Learner(weights, weights, optimizer, losses.init_moments(), key, jnp.int32(0))
        return self.refresh(learner)

    def init_memory(self) -> Any:
        lanes = self._lanes
        decision = Decision(jnp.zeros(lanes, jnp.int32), None, self._network.blank_core(lanes))
        return self.sampler.init(as_row(self._spec.blank_step(lanes), decision))

    def explore(
        self, weights: Weights, actor: Actor, step: Step, clock: Clock
    ) -> tuple[Actor, Decision]:
        return self._act(weights, actor, step, self._epsilon(clock, actor.rung), Mode.ACT)

    def exploit(
        self, weights: Weights, actor: Actor, step: Step, epsilon: jax.Array
    ) -> tuple[Actor, Decision]:
        return self._act(weights, actor, step, epsilon, Mode.EVALUATE)

    def observe(self, memory: Any, step: Step, decision: Decision) -> Any:
        return self.sampler.add(memory, as_row(step, decision))

    def ready(self, memory: Any) -> jax.Array:
        return self.sampler.ready(memory, self._config.schedule.warmup // self._shards.count)

    def plan(self, before: Clock, after: Clock) -> Plan:
        return schedules.plan(self._config.schedule, before, after)

    def prepare(self, learner: Learner, memory: Any, step: Step) -> tuple[Learner, Any]:
        return learner, memory

    def learn(
        self, learner: Learner, memory: Any, clock: Clock
    ) -> tuple[Learner, Any, Metrics, jax.Array]:
        next_key, sample_key, noise_key = jax.random.split(learner.key, 3)
        elapsed = clock.games if self._config.memory.importance_games else clock.steps
        batch, ticket = self.sampler.sample(memory, self._shards.own_key(sample_key), elapsed)
        noise_key = jax.random.fold_in(noise_key, learner.repeats)
        learner, fit, metrics = self.update(learner, batch, noise_key, clock)
        memory = self.sampler.update(memory, ticket, fit.errors)

        # The host runs the repeats: on CPU a convolution's gradient in a loop is 10 times slower.
        config = self._config.schedule
        threshold = schedules.per_game(
            config.repeat_loss_start,
            config.repeat_loss_final,
            config.repeat_loss_decay,
            clock.games - float(config.warmup_games),
        )
        again = (metrics["loss"] > threshold) & (learner.repeats + 1 < config.max_repeats)
        learner = learner._replace(
            key=jnp.where(again, learner.key, next_key),
            repeats=jnp.where(again, learner.repeats + 1, 0),
        )
        return learner, memory, metrics, again

    def update(
        self, learner: Learner, batch: Any, key: jax.Array, clock: Clock
    ) -> tuple[Learner, Fit, Metrics]:
        """One gradient step: form the returns, adapt the scale to them, then regress."""
        td, scale, network, weights = self._td, self._scale, self._network, learner.weights
        key, target_key, online_key = jax.random.split(key, 3)
        lesson = self._lesson(learner, batch, target_key, online_key)

        # The returns may read this pass, and adapting to them edits the head. So the trunk and
        # the head are differentiated apart, and the trunk runs only once.
        def trunk(params: Tree) -> tuple[Tree, Pass]:
            stacks, context = lesson.stacks, lesson.context
            seen = network.trunk(params, weights.batch_stats, stacks, Mode.LEARN, key, context)
            return seen.outputs, seen

        features, pull_trunk, seen = jax.vjp(trunk, weights.params, has_aux=True)
        outputs = network.head(weights.params, features, Mode.LEARN, key)
        returns = lesson.returns(seen._replace(outputs=outputs))
        params, _, stats = self._adapt(weights, returns, lesson.real)

        def head(params: Tree, features: Tree) -> tuple[jax.Array, Fit]:
            params = map_output(lambda x: losses.spectral_unweight(x, scale.weights(stats)), params)
            outputs = network.head(params, features, Mode.LEARN, key)
            data = lesson.actions, returns, lesson.weights, lesson.real
            return td.fit(stats, learner.error_stats, outputs, *data, self._shards)

        (grads, to_features), fit = jax.grad(head, (0, 1), has_aux=True)(params, features)
        grads = jax.tree.map(jnp.add, grads, *pull_trunk(to_features))
        params, optimizer = self._optimizer.step(params, learner.optimizer, grads, clock.steps)

        best = td.q_values(weights.scale, outputs).max(-1)
        loss, share, error, best = self._shards.mean(
            (fit.loss, lesson.real.mean(), fit.errors.mean(), (best * lesson.real).mean())
        )
        share = jnp.maximum(share, 1e-9)
        metrics = {"loss": loss, "td_error": error / share, "best_q": best / share}
        learner = learner._replace(
            weights=Weights(params, seen.batch_stats, stats),
            optimizer=optimizer,
            error_stats=fit.error_stats,
        )
        return learner, fit, metrics | scale.metrics(stats)

    def refresh(self, learner: Learner) -> Learner:
        # A copy, because one buffer cannot be donated twice.
        return learner._replace(target=jax.tree.map(jnp.copy, learner.weights))

    def schedules(self, clock: Clock) -> Metrics:
        rungs = jnp.linspace(0, 1, self._config.env.num_envs)
        return {
            "epsilon": self._epsilon(clock, rungs).mean(),
            "learning_rate": self._optimizer.rate(clock.steps),
        }

    @abc.abstractmethod
    def _lesson(
        self, learner: Learner, batch: Any, target_key: jax.Array, online_key: jax.Array
    ) -> Lesson:
        """The states of a sampler's batch to regress on, and how to form their returns."""

    def _depth(self) -> int:
        """The rows that replay must keep for a state, its own included."""
        return self._config.env.stack

    def _decide(self, weights: Weights, outputs: Any, core: Any, key: jax.Array) -> Decision:
        q = self._td.q_values(weights.scale, outputs)
        return Decision(q.argmax(-1), q, core)

    def _epsilon(self, clock: Clock, rungs: Any) -> jax.Array:
        config = self._config
        return schedules.epsilon(config.exploration, clock, config.schedule.warmup_games, rungs)
