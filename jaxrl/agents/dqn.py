"""DQN. Double, dueling, noisy, the samplers and the value scales are all settings of it."""

import jax
import jax.numpy as jnp

from jaxrl.agents.base import Weights
from jaxrl.agents.config import AgentConfig
from jaxrl.agents.q_learning import Learner, Lesson, QLearning
from jaxrl.envs.step import Spec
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
        values = judge = self._values(learner.target, batch.next_stacks, Mode.BOOTSTRAP, target_key)
        if self._config.td.double:
            judge = self._values(learner.weights, batch.next_stacks, Mode.BOOTSTRAP, online_key)
        best = self._scale.combine(judge).argmax(-1)
        returns = self._td.returns(learner.weights.scale, batch.window, batch.won, values, best)
        real = jnp.ones(len(returns), bool)
        return Lesson(batch.stacks, None, batch.actions, batch.weights, real, lambda _: returns)

    def _values(self, weights: Weights, stacks: jax.Array, mode: Mode, key: jax.Array) -> jax.Array:
        return self._scale.decode(weights.scale, self._run(weights, stacks, mode, key).outputs)
