"""What every agent is built on: a network under a value scale, an optimiser and an actor."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.agents.agent import Decision
from jaxrl.agents.config import AgentConfig
from jaxrl.agents.optimizer import Optimizer
from jaxrl.agents.scales import Scale
from jaxrl.envs.step import Spec, Step
from jaxrl.networks.context import Context
from jaxrl.networks.layers import Mode
from jaxrl.networks.network import Network, Pass, Tree, transform_output
from jaxrl.replay.ring import Row, Stretch
from jaxrl.shards import Shards


class Weights(NamedTuple):
    """All that it takes to play."""

    params: Tree
    batch_stats: Tree
    scale: Any


class Actor(NamedTuple):
    """One row per environment, and a key. What an agent does not need is ()."""

    stacks: jax.Array
    key: jax.Array
    core: Any = ()
    action: Any = ()
    """The previous one, for the network to read."""
    rung: Any = ()
    """Each environment's place on the exploration ladder, from 0 to 1."""


class Base(abc.ABC):
    """The parts of an `Agent` that do not depend on how it learns."""

    def __init__(self, config: AgentConfig, spec: Spec, scale: Scale, policy: bool) -> None:
        self._config, self._spec, self._scale = config, spec, scale
        self._shards = shards = Shards(config.driver.devices)
        self._lanes = config.env.num_envs // shards.count
        self._reads_context = bool(config.network.lstm) or config.network.previous_action
        self._optimizer = Optimizer(config.optimization, shards)
        self._network = Network(
            config.network,
            spec.is_image,
            spec.num_actions,
            scale.components,
            scale.zero_output,
            policy,
            shards,
        )

    def init_actor(self, key: jax.Array, num_envs: int) -> Actor:
        config = self._config
        shape = (num_envs, config.env.stack, *self._spec.frame_shape)
        ladder = config.exploration.epsilon_schedule == "ladder"
        return Actor(
            stacks=jnp.zeros(shape, self._spec.frame_dtype),
            key=key,
            core=self._network.blank_core(num_envs),
            action=jnp.zeros(num_envs, jnp.int32) if self._reads_context else (),
            rung=jnp.linspace(0, 1, num_envs) if ladder else (),
        )

    def strip(self, memory: Any) -> Any:
        return memory

    def rebuild(self, weights: Weights, memory: Any) -> Any:
        return memory

    def _new_weights(self, key: jax.Array) -> Weights:
        variables = self._network.create(key, self.init_actor(key, 1).stacks)
        return Weights(*variables, self._scale.init())

    def _act(
        self,
        weights: Weights,
        actor: Actor,
        step: Step,
        epsilon: Any,
        mode: Mode,
        keep: bool = False,
    ) -> tuple[Actor, Decision]:
        key, noise_key, dice_key = jax.random.split(actor.key, 3)
        if mode is Mode.ACT:  # evaluation is never sharded
            noise_key, dice_key = map(self._shards.own_key, (noise_key, dice_key))
        frame = step.frame[:, None]
        first = step.first.reshape(-1, *(1,) * (frame.ndim - 1))
        stacks = jnp.where(first, frame, jnp.concatenate([actor.stacks[:, 1:], frame], axis=1))
        context = None
        if self._reads_context:
            context = Context(
                actor.core, step.first[None], actor.action[None], step.perceived[None]
            )
        seen = self._run(weights, stacks, mode, noise_key, context, {} if keep else None)

        decision = self._decide(weights, seen.outputs, actor.core, jax.random.fold_in(dice_key, 0))
        action, choices = decision.action, self._spec.num_actions
        if epsilon is not None:
            coin, die = jax.random.uniform(dice_key, (2, len(stacks)))
            random_action = jnp.minimum(die * choices, choices - 1).astype(jnp.int32)
            action = jnp.where(coin < epsilon, random_action, action)
        actor = Actor(stacks, key, seen.core, action if self._reads_context else (), actor.rung)
        return actor, decision._replace(action=action, kept=seen.kept)

    @abc.abstractmethod
    def _decide(self, weights: Weights, outputs: Any, core: Any, key: jax.Array) -> Decision:
        """The choice before ε is applied. `core` is the LSTM's state before this step."""

    def _run(
        self,
        weights: Weights,
        stacks: jax.Array,
        mode: Mode,
        key: jax.Array,
        context: Context | None = None,
        kept: Tree | None = None,
    ) -> Pass:
        params, batch_stats, _ = weights
        return self._network.run(params, batch_stats, stacks, mode, key, context, kept)

    def _adapt(self, weights: Weights, returns: jax.Array, real: jax.Array) -> Weights:
        """The scale's statistics after returns [N, K], with no value changed by them."""
        params, old = weights.params, weights.scale
        stats = self._scale.update(old, *self._shards.gather((returns, real)))
        if (correction := self._scale.correction(old, stats)) is not None:
            params = transform_output(params, *correction)
        return weights._replace(params=params, scale=stats)


def as_row(step: Step, decision: Decision) -> Row:
    """What a memory keeps of a step."""
    first = step.first
    return Row(
        step.frame, step.perceived, step.terminal, first, ~first, decision.action, decision.extras
    )


def as_inputs(stretch: Stretch, core: Any) -> tuple[jax.Array, Context]:
    """T steps of B lanes as the network takes them: stacks [T · B, ...] and their context."""
    stacks, rows = stretch.stacks, stretch.rows
    context = Context(core, rows.first, stretch.previous_actions, rows.reward)
    return stacks.reshape(-1, *stacks.shape[2:]), context
