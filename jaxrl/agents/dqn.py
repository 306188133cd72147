"""DQN. Double, dueling, noisy, the samplers and the value scales are all settings of it."""

import jax
import jax.numpy as jnp

from jaxrl.agents.base import Weights
from jaxrl.agents.config import AgentConfig
from jaxrl.agents.q_learning import Learner, Lesson, QLearning
from jaxrl.envs.step import Spec
from jaxrl.networks.context import Context
from jaxrl.networks.layers import Mode
from jaxrl.replay.sampler import Batch
from jaxrl.replay.samplers import SAMPLERS


class Dqn(QLearning):
    """An `Agent` that learns Q-values from replayed transitions."""

    def __init__(self, config: AgentConfig, spec: Spec) -> None:
        super().__init__(config, spec, SAMPLERS[config.memory.replay])

    def _lesson(
        self, learner: Learner, batch: Batch, target_key: jax.Array, online_key: jax.Array
    ) -> Lesson:
        now = self._inputs(batch.stacks, batch.previous_actions[:, 0])
        stacks, context = self._inputs(batch.next_stacks, batch.previous_actions[:, 1])

        def next_values(weights: Weights, key: jax.Array) -> jax.Array:
            seen = self._run(weights, stacks, Mode.BOOTSTRAP, key, context)
            return self._scale.decode(weights.scale, seen.outputs)

        values = judge = next_values(learner.target, target_key)
        if self._config.td.double:
            judge = next_values(learner.weights, online_key)
        best = self._scale.combine(judge).argmax(-1)
        returns = self._td.returns(learner.weights.scale, batch.window, batch.won, values, best)
        real = jnp.ones(len(returns), bool)
        return Lesson(*now, batch.actions, batch.weights, real, lambda _: returns)

    def _depth(self) -> int:
        # The previous action is in the row before, which a stack of one would not keep.
        return max(self._config.env.stack, 1 + self._config.network.previous_action)

    def _inputs(self, stacks: jax.Array, previous: jax.Array) -> tuple[jax.Array, Context]:
        context = Context((), previous[None] < 0, previous[None], jnp.zeros((1, len(previous))))
        return stacks[:, -self._config.env.stack :], context
