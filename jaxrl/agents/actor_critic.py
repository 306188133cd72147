"""Advantage actor-critic. A2C, PPO, the LSTM, PopArt and V-trace are all settings of it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl import losses
from jaxrl.agents.advantages import Estimates, estimate, explained_variance
from jaxrl.agents.agent import Clock, Decision, Metrics, Plan, Sizes
from jaxrl.agents.base import Actor, Base, Weights, as_inputs, as_row
from jaxrl.agents.config import AgentConfig
from jaxrl.agents.scales import SCALES
from jaxrl.envs.step import Spec, Step
from jaxrl.networks.layers import Mode
from jaxrl.networks.network import Judgement, Pass, Tree
from jaxrl.networks.reuse import reusable
from jaxrl.replay import ring as rings
from jaxrl.replay.ring import Ring, Stretch


class Learner(NamedTuple):
    """`turn` counts the updates made on this rollout, and `key` shuffles it."""

    weights: Weights
    optimizer: Any
    key: jax.Array
    turn: jax.Array


class Extras(NamedTuple):
    """What the actor knew at a step."""

    log_prob: jax.Array
    value: jax.Array
    core: Any


class Rollout(NamedTuple):
    """A ring whose newest T rows are the rollout, and what `prepare` made of them, [E, T]."""

    ring: Ring
    estimates: Estimates
    metrics: Metrics
    kept: Tree | None = None
    """The actor's activations at each slot, [slots, ..., E], if the gradient reuses them."""


class ActorCritic(Base):
    """An `Agent` that minimises  L_policy + value_weight (V − G)² − entropy_weight H(π)."""

    def __init__(self, config: AgentConfig, spec: Spec) -> None:
        scale = SCALES[config.values.scale](config.values, config.td.discount)
        super().__init__(config, spec, scale, policy=True)
        self._length, policy = config.policy.rollout, config.policy
        # A rollout's only update is made with the weights that played it.
        once = policy.epochs * policy.minibatches == 1 and not config.driver.lagged
        whole = (self._length * self._lanes, config.env.stack, *spec.frame_shape)
        self._reuses = once and spec.is_image and reusable(config.network, self._lanes, whole)

    def sizes(self) -> Sizes:
        steps = self._length * self._config.env.num_envs
        states = steps // self._config.policy.minibatches
        return Sizes("rollout", f"{steps:,} steps, no replay", "--rollout", states, "--rollout")

    def init_learner(self, key: jax.Array, weights: Weights | None = None) -> Learner:
        key, init_key = jax.random.split(key)
        weights = weights or self._new_weights(init_key)
        return Learner(weights, self._optimizer.init(weights.params), key, jnp.int32(0))

    def init_memory(self) -> Rollout:
        # Room for the first stack's earlier frames, and for the frame that bootstraps.
        slots = self._length + self._config.env.stack + 1
        ring = rings.empty(as_row(self._spec.blank_step(self._lanes), self._undecided()), slots)
        zeros = jnp.zeros((self._lanes, self._length))
        names = ["explained_variance"] + ["log_ratio"] * self._config.driver.lagged
        metrics = {name: jnp.float32(0) for name in names}
        memory = Rollout(ring, Estimates(zeros, zeros, zeros, zeros > 0), metrics)
        if not self._reuses:
            return memory
        like = jax.eval_shape(
            lambda: self.rebuild(self._new_weights(jax.random.PRNGKey(0)), memory)
        )
        return memory._replace(kept=jax.tree.map(jnp.zeros_like, like.kept))

    def explore(
        self, weights: Weights, actor: Actor, step: Step, clock: Clock
    ) -> tuple[Actor, Decision]:
        return self._act(weights, actor, step, None, Mode.ACT, keep=self._reuses)

    def exploit(
        self, weights: Weights, actor: Actor, step: Step, epsilon: jax.Array
    ) -> tuple[Actor, Decision]:
        return self._act(weights, actor, step, epsilon, Mode.EVALUATE)

    def observe(self, memory: Rollout, step: Step, decision: Decision) -> Rollout:
        ring = memory.ring
        kept = jax.tree.map(
            lambda old, new: old.at[ring.head[0]].set(new), memory.kept, decision.kept
        )
        return memory._replace(ring=rings.add(ring, as_row(step, decision)), kept=kept)

    def strip(self, memory: Rollout) -> Rollout:
        return memory._replace(kept=None)  # its layout depends on the backend

    def rebuild(self, weights: Weights, memory: Rollout) -> Rollout:
        ring, lanes, depth = memory.ring, jnp.arange(self._lanes), self._config.env.stack

        def keep(slot: jax.Array) -> Tree | None:
            stretch = rings.stretch(ring, lanes, jnp.full_like(lanes, slot), 1, depth)
            return self._judge(weights, stretch, Mode.ACT, {}).kept

        kept = jax.lax.map(keep, jnp.arange(ring.slots)) if self._reuses else None
        return memory._replace(kept=kept)

    def ready(self, memory: Rollout) -> jax.Array:
        return (memory.ring.size >= self._length).all()

    def plan(self, before: Clock, after: Clock) -> Plan:
        policy, period = self._config.policy, self._length * self._config.env.num_envs
        due = after.steps // period > before.steps // period
        return Plan(due * policy.epochs * policy.minibatches, waits=True)

    def prepare(self, learner: Learner, memory: Rollout, step: Step) -> tuple[Learner, Rollout]:
        config, length, weights = self._config, self._length, learner.weights
        # The frame that bootstraps goes in the next slot, where it will be stored once acted on.
        ring, lanes = memory.ring, jnp.arange(self._lanes)
        ring = ring._replace(rows=rings.add(ring, as_row(step, self._undecided())).rows)
        stretch = rings.stretch(ring, lanes, ring.head - length, length + 1, config.env.stack)
        rows, acted = stretch.rows, stretch.rows.extras

        # What the actor computed still holds, unless its weights lagged. An LSTM must redo one
        # step to get its state.
        start = 0 if config.driver.lagged else length - bool(config.network.lstm)
        judged = self._judge(weights, stretch.cut(start), Mode.BOOTSTRAP).outputs
        fresh = self._scale.decode(weights.scale, judged.values).reshape(-1, len(lanes))
        values = jnp.concatenate([acted.value[:start], fresh])
        behaviour = log_probs = acted.log_prob[:-1]
        if config.driver.lagged:
            log_probs = _log_prob(judged.logits, rows.action.ravel()).reshape(values.shape)[:-1]

        limits = config.values.reward_min, config.values.reward_max
        rewards = self._scale.split(jnp.clip(rows.reward[1:], *limits))[..., 0]
        found = estimate(config, rewards, rows, values, log_probs, behaviour)
        real = found.real.ravel()
        weights = self._adapt(weights, found.returns.reshape(-1, 1), real)
        # In the units of the value head, so that PopArt normalises the policy's gradient too.
        advantages = found.advantages / self._scale.unit(weights.scale)
        found = found._replace(advantages=advantages)

        whole = self._shards.gather((values[:-1].ravel(), found.returns.ravel(), real))
        metrics = {"explained_variance": explained_variance(*whole)}
        if config.driver.lagged:
            metrics["log_ratio"] = self._shards.mean(jnp.abs(log_probs - behaviour).mean())
        key, _ = jax.random.split(learner.key)
        learner = learner._replace(weights=weights, key=key, turn=jnp.int32(0))
        return learner, Rollout(ring, jax.tree.map(jnp.transpose, found), metrics, memory.kept)

    def learn(
        self, learner: Learner, memory: Rollout, clock: Clock
    ) -> tuple[Learner, Rollout, Metrics, jax.Array]:
        stretch, estimates = self._minibatch(learner, memory)
        weights = learner.weights
        (loss, (batch_stats, metrics)), grads = jax.value_and_grad(self._loss, has_aux=True)(
            weights.params, weights, stretch, estimates, self._recalled(memory)
        )
        params, optimizer = self._optimizer.step(
            weights.params, learner.optimizer, grads, clock.steps
        )
        weights = Weights(params, batch_stats, weights.scale)
        metrics, share = self._shards.mean((metrics | {"loss": loss}, estimates.real.mean()))
        metrics = {name: value / jnp.maximum(share, 1e-9) for name, value in metrics.items()}
        metrics |= memory.metrics | self._scale.metrics(weights.scale)
        learner = Learner(weights, optimizer, learner.key, learner.turn + 1)
        return learner, memory, metrics, jnp.bool(False)

    def refresh(self, learner: Learner) -> Learner:
        return learner

    def schedules(self, clock: Clock) -> Metrics:
        return {"learning_rate": self._optimizer.rate(clock.steps)}

    def _minibatch(self, learner: Learner, memory: Rollout) -> tuple[Stretch, Estimates]:
        """This turn's share of the rollout: whole lanes for an LSTM, single steps otherwise."""
        config, ring, parts = self._config, memory.ring, self._config.policy.minibatches
        span = self._length if config.network.lstm else 1
        items = jnp.arange(self._length // span * self._lanes)
        if parts > 1:
            epoch, part = jnp.divmod(learner.turn, parts)
            key = self._shards.own_key(jax.random.fold_in(learner.key, epoch))
            items = jax.random.permutation(key, items).reshape(parts, -1)[part]
        time, lane = jnp.divmod(items, self._lanes)
        slot = ring.head[lane] - self._length + time
        times = time + jnp.arange(span)[:, None]
        estimates = jax.tree.map(lambda x: x[lane, times].ravel(), memory.estimates)
        return rings.stretch(ring, lane, slot, span, config.env.stack), estimates

    def _recalled(self, memory: Rollout) -> Tree | None:
        """The rollout's activations, [..., T · E]."""
        slots = (memory.ring.head[0] + jnp.arange(-self._length, 0)) % memory.ring.slots
        return jax.tree.map(
            lambda x: jnp.moveaxis(x[slots], 0, -2).reshape(*x.shape[1:-1], -1), memory.kept
        )

    def _loss(
        self, params: Tree, weights: Weights, stretch: Stretch, estimates: Estimates, kept: Any
    ) -> tuple[jax.Array, tuple[Tree, Metrics]]:
        config, actions, real = self._config.policy, stretch.rows.action.ravel(), estimates.real
        seen = self._judge(weights._replace(params=params), stretch, Mode.LEARN, kept)
        judged, advantages = seen.outputs, estimates.advantages
        if config.normalize_advantages:
            whole, counted = self._shards.gather((advantages, real))
            moments = losses.update_moments(losses.init_moments(), whole, mask=counted)
            advantages = (advantages - moments.mean) / (jnp.sqrt(moments.variance) + 1e-8)

        targets = self._scale.encode(weights.scale, estimates.returns)
        terms = {
            "value_loss": 2 * losses.value_loss(judged.values[:, 0], targets),
            "entropy": -losses.entropy_loss(judged.logits),
        }
        if config.clip_ratio is None:
            policy = losses.policy_gradient_loss(judged.logits, actions, advantages)
        else:
            # A step that is not real may hold any ratio, and inf · 0 is not 0.
            change = jnp.where(real, _log_prob(judged.logits, actions) - estimates.log_probs, 0.0)
            policy = losses.clipped_surrogate_loss(jnp.exp(change), advantages, config.clip_ratio)
            terms["clipped"] = jnp.abs(jnp.expm1(change)) > config.clip_ratio
            terms["kl"] = jnp.expm1(change) - change
        means = {k: (x * real).mean() for k, x in (terms | {"policy_loss": policy}).items()}
        loss = means["policy_loss"] + config.value_weight * means["value_loss"]
        return loss - config.entropy_weight * means["entropy"], (seen.batch_stats, means)

    def _judge(self, weights: Weights, stretch: Stretch, mode: Mode, kept: Any = None) -> Pass:
        core = jax.tree.map(lambda cores: cores[0], stretch.rows.extras.core)
        stacks, context = as_inputs(stretch, core)
        key = jax.random.PRNGKey(0)  # it has no noise
        return self._run(weights, stacks, mode, key, context, kept)

    def _decide(self, weights: Weights, outputs: Judgement, core: Any, key: jax.Array) -> Decision:
        action = jax.random.categorical(key, outputs.logits)
        value = self._scale.decode(weights.scale, outputs.values)[:, 0]
        extras = Extras(_log_prob(outputs.logits, action), value, core)
        return Decision(action, jax.nn.softmax(outputs.logits), extras)

    def _undecided(self) -> Decision:
        zeros = jnp.zeros(self._lanes)
        extras = Extras(zeros, zeros, self._network.blank_core(self._lanes))
        return Decision(zeros.astype(jnp.int32), None, extras)


def _log_prob(logits: jax.Array, actions: jax.Array) -> jax.Array:
    return jnp.take_along_axis(jax.nn.log_softmax(logits), actions[:, None], axis=1)[:, 0]
