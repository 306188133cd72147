"""Playing with a network: frame stacks, the LSTM's state and ε-greedy. Any agent can use it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxrl.agents.config import AgentConfig
from jaxrl.agents.exploration import ExplorationConfig
from jaxrl.agents.holding import Hold, HoldConfig, hold
from jaxrl.agents.interface import Decision, Weights
from jaxrl.envs.step import Spec, Step
from jaxrl.networks.context import Context
from jaxrl.networks.layers import Mode
from jaxrl.networks.network import Forward, Network
from jaxrl.replay.ring import Row, Trajectory
from jaxrl.replay.stacking import stack_frames
from jaxrl.shards import Shards

Decide = Callable[[Weights, Forward, Any, jax.Array], Decision]
"""An agent's choice before ε is applied, from (weights, a pass, the LSTM's last state, key)."""


class Actor(NamedTuple):
    """One row per environment, and a key. What an agent does not need is ()."""

    stacks: jax.Array
    key: jax.Array
    core: Any = ()
    action: Any = ()
    """The previous one, for the network to read."""
    rung: Any = ()
    """Each environment's place on the exploration ladder, from 0 to 1."""
    held: Any = ()
    """The `Hold` of εz-greedy."""


class Acting:
    """Pure functions over an `Actor`."""

    def __init__(self, config: AgentConfig, spec: Spec, network: Network, decide: Decide) -> None:
        self._config, self._spec, self._network, self._decide = config, spec, network, decide
        self._hold = config[HoldConfig]
        self._shards = Shards(config.driver.devices)
        self._reads_context = bool(config.network.lstm) or config.network.previous_action

    def init(self, key: jax.Array, num_envs: int) -> Actor:
        """A new actor, which must next be shown a first step."""
        shape = (num_envs, self._config.env.stack, *self._spec.frame_shape)
        ladder = self._config[ExplorationConfig].epsilon_schedule == "ladder"
        return Actor(
            stacks=jnp.zeros(shape, self._spec.frame_dtype),
            key=key,
            core=self._network.blank_core(num_envs),
            action=jnp.zeros(num_envs, jnp.int32) if self._reads_context else (),
            rung=jnp.linspace(0, 1, num_envs) if ladder else (),
            held=Hold(*jnp.zeros((2, num_envs), jnp.int32)) if self._hold.hold_steps > 1 else (),
        )

    def init_weights(self, key: jax.Array, stats: Any = ()) -> Weights:
        """Untrained weights for this game's frames, with a head's or a scale's statistics."""
        return Weights(*self._network.create(key, self.init(key, 1).stacks), stats)

    def act(
        self, weights: Weights, actor: Actor, step: Step, epsilon: Any, mode: Mode
    ) -> tuple[Actor, Decision]:
        """Decide at a step. `epsilon`, a scalar, [E] or None, is the chance of a random action."""
        chex.assert_shape(step.frame, (len(actor.stacks), *self._spec.frame_shape))
        key, noise_key, choice_key = jax.random.split(actor.key, 3)
        if mode is Mode.ACT:  # evaluation is never sharded
            noise_key, choice_key = map(self._shards.own_key, (noise_key, choice_key))
        stacks = stack_frames(actor.stacks, step.frame, step.first)
        context = None
        if self._reads_context:
            context = Context(
                actor.core, step.first[None], actor.action[None], step.perceived[None]
            )
        params, batch_stats, _ = weights
        seen = self._network.run(params, batch_stats, stacks, mode, noise_key, context)

        decision = self._decide(weights, seen, actor.core, jax.random.fold_in(choice_key, 0))
        chex.assert_shape(decision.action, (len(stacks),))
        action, held = decision.action, actor.held
        if epsilon is not None:
            coin, die = jax.random.uniform(choice_key, (2, len(stacks)))
            action = jnp.where(coin < epsilon, self._random_action(die, seen.legal), action)
            if held and mode is Mode.ACT:
                hold_key = jax.random.fold_in(choice_key, 1)
                release = step.first
                if seen.legal is not None:
                    release |= ~seen.legal[jnp.arange(len(stacks)), held.action]
                held = hold(self._hold, held, action, coin < epsilon, release, hold_key)
                action = held.action
        previous = action if self._reads_context else ()
        actor = Actor(stacks, key, seen.core, previous, actor.rung, held)
        return actor, decision._replace(action=action)

    def _random_action(self, die: jax.Array, legal: jax.Array | None) -> jax.Array:
        """From uniform draws [E], a legal action for each environment."""
        choices = self._spec.num_actions if legal is None else legal.sum(-1)
        index = jnp.minimum(die * choices, choices - 1).astype(jnp.int32)
        return index if legal is None else (legal.cumsum(-1) > index[:, None]).argmax(-1)


def as_row(step: Step, decision: Decision) -> Row:
    """What a memory keeps of a step."""
    first = step.first
    return Row(
        step.frame, step.perceived, step.terminal, first, ~first, decision.action, decision.extras
    )


def as_inputs(trajectory: Trajectory, core: Any) -> tuple[jax.Array, Context]:
    """T steps of B lanes as the actor showed them to the network: [T · B, ...] and context."""
    stacks, rows = trajectory.stacks, trajectory.rows
    context = Context(core, rows.first, trajectory.previous_actions, rows.reward)
    return stacks.reshape(-1, *stacks.shape[2:]), context
