"""DQN. Double, dueling, noisy, the samplers and the value scales are all settings of it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl import losses
from jaxrl.agents import schedules
from jaxrl.agents.agent import Clock, Decision, Metrics, Plan
from jaxrl.agents.config import AgentConfig
from jaxrl.agents.optimizer import Optimizer
from jaxrl.agents.td import Fit, Td
from jaxrl.envs.step import Spec, Step
from jaxrl.networks.layers import Mode
from jaxrl.networks.q_network import QNetwork, Tree, map_output, transform_output
from jaxrl.replay.ring import Row
from jaxrl.replay.sampler import Batch, Layout
from jaxrl.replay.samplers import SAMPLERS


class Weights(NamedTuple):
    """All that it takes to compute Q-values."""

    params: Tree
    batch_stats: Tree
    scale: Any


class Learner(NamedTuple):
    """The target is a whole `Weights`, so it keeps the statistics of its own time."""

    weights: Weights
    target: Weights
    optimizer: Any
    error_stats: losses.Moments
    key: jax.Array
    repeats: jax.Array
    """Updates already made on the batch that `key` draws."""


class Actor(NamedTuple):
    """The frame stacks [E, stack, ...] and the key for exploration."""

    stacks: jax.Array
    key: jax.Array


class Dqn:
    """An `Agent` that learns Q-values from replayed transitions."""

    def __init__(self, config: AgentConfig, spec: Spec) -> None:
        self._config, self._spec = config, spec
        self._td = Td(config.td, config.values)
        scale = self._td.scale
        self._network = QNetwork(
            config.network, spec.is_image, spec.num_actions, scale.components, scale.zero_output
        )
        layout = Layout(config.env.stack, config.td.n_step, self._td.horizon)
        self._sampler = SAMPLERS[config.memory.replay](config.memory, config.env.num_envs, layout)
        self._optimizer = Optimizer(config.optimization)

    def init_learner(self, key: jax.Array, weights: Weights | None = None) -> Learner:
        key, init_key = jax.random.split(key)
        if weights is None:
            variables = self._network.create(init_key, self.init_actor(key, 1).stacks)
            weights = Weights(*variables, self._td.scale.init())
        optimizer = self._optimizer.init(weights.params)
        learner = Learner(weights, weights, optimizer, losses.init_moments(), key, jnp.int32(0))
        return self.refresh(learner)

    def init_actor(self, key: jax.Array, num_envs: int) -> Actor:
        shape = (num_envs, self._config.env.stack, *self._spec.frame_shape)
        return Actor(jnp.zeros(shape, self._spec.frame_dtype), key)

    def init_memory(self) -> Any:
        step = self._spec.blank_step(self._config.env.num_envs)
        return self._sampler.init(_row(step, jnp.zeros(len(step.first), jnp.int32)))

    def explore(
        self, weights: Weights, actor: Actor, step: Step, clock: Clock
    ) -> tuple[Actor, Decision]:
        return self._act(weights, actor, step, self.schedules(clock)["epsilon"], Mode.ACT)

    def exploit(
        self, weights: Weights, actor: Actor, step: Step, epsilon: jax.Array
    ) -> tuple[Actor, Decision]:
        return self._act(weights, actor, step, epsilon, Mode.EVALUATE)

    def observe(self, memory: Any, step: Step, decision: Decision) -> Any:
        return self._sampler.add(memory, _row(step, decision.action))

    def ready(self, memory: Any) -> jax.Array:
        return self._sampler.ready(memory, self._config.schedule.warmup)

    def plan(self, before: Clock, after: Clock) -> Plan:
        return schedules.plan(self._config.schedule, before, after)

    def learn(
        self, learner: Learner, memory: Any, clock: Clock
    ) -> tuple[Learner, Any, Metrics, jax.Array]:
        next_key, sample_key, noise_key = jax.random.split(learner.key, 3)
        batch, ticket = self._sampler.sample(memory, sample_key, clock.steps)
        noise_key = jax.random.fold_in(noise_key, learner.repeats)
        learner, fit, metrics = self.update(learner, batch, noise_key, clock)
        memory = self._sampler.update(memory, ticket, fit.errors)

        # The host runs the repeats: on CPU a convolution's gradient in a loop is 10 times slower.
        config = self._config.schedule
        threshold = schedules.per_game(
            config.repeat_loss_start,
            config.repeat_loss_final,
            config.repeat_loss_decay,
            clock.games - float(config.warmup_games),
        )
        again = (fit.loss > threshold) & (learner.repeats + 1 < config.max_repeats)
        learner = learner._replace(
            key=jnp.where(again, learner.key, next_key),
            repeats=jnp.where(again, learner.repeats + 1, 0),
        )
        return learner, memory, metrics, again

    def update(
        self, learner: Learner, batch: Batch, key: jax.Array, clock: Clock
    ) -> tuple[Learner, Fit, Metrics]:
        """One gradient step: form the returns, adapt the scale to them, then regress."""
        td, scale = self._td, self._td.scale
        key, *return_keys = jax.random.split(key, 3)
        returns = self._returns(learner, batch, *return_keys)

        params, batch_stats, old_stats = learner.weights
        stats = scale.update(old_stats, returns)
        if (correction := scale.correction(old_stats, stats)) is not None:
            params = transform_output(params, *correction)

        def objective(params: Tree) -> tuple[jax.Array, tuple[Fit, jax.Array, Tree]]:
            params = map_output(lambda x: losses.spectral_unweight(x, scale.weights(stats)), params)
            outputs, moved = self._network.run(params, batch_stats, batch.stacks, Mode.LEARN, key)
            value, fit = td.fit(
                stats, learner.error_stats, outputs, batch.actions, returns, batch.weights
            )
            return value, (fit, outputs, moved)

        grads, (fit, outputs, moved) = jax.grad(objective, has_aux=True)(params)
        params, optimizer = self._optimizer.step(params, learner.optimizer, grads, clock.steps)
        metrics = {
            "loss": fit.loss,
            "td_error": fit.errors.mean(),
            "best_q": td.q_values(stats, outputs).max(-1).mean(),
            **scale.metrics(stats),
        }
        learner = learner._replace(
            weights=Weights(params, moved, stats), optimizer=optimizer, error_stats=fit.error_stats
        )
        return learner, fit, metrics

    def refresh(self, learner: Learner) -> Learner:
        # A copy, because one buffer cannot be donated twice.
        return learner._replace(target=jax.tree.map(jnp.copy, learner.weights))

    def schedules(self, clock: Clock) -> Metrics:
        config = self._config
        return {
            "epsilon": schedules.epsilon(config.exploration, clock, config.schedule.warmup_games),
            "learning_rate": self._optimizer.rate(clock.steps),
        }

    def _act(
        self, weights: Weights, actor: Actor, step: Step, epsilon: jax.Array, mode: Mode
    ) -> tuple[Actor, Decision]:
        key, noise_key, dice_key = jax.random.split(actor.key, 3)
        frame = step.frame[:, None]
        first = step.first.reshape(-1, *(1,) * (frame.ndim - 1))
        stacks = jnp.where(first, frame, jnp.concatenate([actor.stacks[:, 1:], frame], axis=1))
        q = self._td.scale.combine(self._values(weights, stacks, mode, noise_key))
        coin, die = jax.random.uniform(dice_key, (2, len(q)))
        random_action = jnp.minimum(die * q.shape[1], q.shape[1] - 1).astype(jnp.int32)
        action = jnp.where(coin < epsilon, random_action, q.argmax(-1))
        return Actor(stacks, key), Decision(action, q)

    def _returns(
        self, learner: Learner, batch: Batch, target_key: jax.Array, online_key: jax.Array
    ) -> jax.Array:
        values = judge = self._values(learner.target, batch.next_stacks, Mode.BOOTSTRAP, target_key)
        if self._config.td.double:
            judge = self._values(learner.weights, batch.next_stacks, Mode.BOOTSTRAP, online_key)
        best = self._td.scale.combine(judge).argmax(-1)
        return self._td.returns(learner.weights.scale, batch.window, batch.won, values, best)

    def _values(self, weights: Weights, stacks: jax.Array, mode: Mode, key: jax.Array) -> jax.Array:
        outputs, _ = self._network.run(weights.params, weights.batch_stats, stacks, mode, key)
        return self._td.scale.decode(weights.scale, outputs)


def _row(step: Step, action: jax.Array) -> Row:
    return Row(step.frame, step.perceived, step.terminal, step.first, ~step.first, action)
