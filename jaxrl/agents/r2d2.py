"""R2D2 (Kapturowski et al. 2019): Q-learning through an LSTM, from replayed sequences."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.agents.base import Weights, as_inputs
from jaxrl.agents.config import AgentConfig
from jaxrl.agents.q_learning import Learner, Lesson, QLearning
from jaxrl.envs.step import Spec
from jaxrl.networks.layers import Mode
from jaxrl.networks.network import Pass
from jaxrl.replay.ring import Stretch
from jaxrl.replay.sequences import SequenceBatch, Sequences


class R2d2(QLearning):
    """Both networks start from the actor's stored state and burn in apart, without gradient."""

    def __init__(self, config: AgentConfig, spec: Spec) -> None:
        super().__init__(config, spec, Sequences)

    def _lesson(
        self, learner: Learner, batch: SequenceBatch, target_key: jax.Array, online_key: jax.Array
    ) -> Lesson:
        config, scale, online, target = self._config, self._scale, learner.weights, learner.target
        start, length = config.memory.burn_in, config.memory.sequence_length
        size, stretch, core = len(batch.weights), batch.stretch, batch.core
        if start:
            core = self._unroll(online, stretch.cut(0, start), core, online_key).core
        trained = stretch.cut(start, start + length)
        # Each trained state bootstraps from n steps on, or from as many as are real.
        ahead = batch.window.real[:, : config.td.n_step].sum(1)
        ahead = jnp.arange(length * size) + ahead * size

        def returns(seen: Pass) -> jax.Array:
            outputs = self._unroll(target, stretch, batch.core, target_key).outputs[start * size :]
            values = judge = scale.decode(target.scale, outputs[ahead])
            if config.td.double:
                rest = self._unroll(online, stretch.cut(start + length), seen.core, online_key)
                outputs = jnp.concatenate([seen.outputs, rest.outputs])
                judge = scale.decode(online.scale, outputs[ahead])
            best, won = scale.combine(judge).argmax(-1), jnp.zeros(len(ahead), bool)
            return self._td.returns(online.scale, batch.window, won, values, best)

        actions, weights = trained.rows.action.ravel(), jnp.tile(batch.weights, length)
        return Lesson(*as_inputs(trained, core), actions, weights, batch.window.real[:, 0], returns)

    def _unroll(self, weights: Weights, stretch: Stretch, core: Any, key: jax.Array) -> Pass:
        stacks, context = as_inputs(stretch, core)
        return self._run(weights, stacks, Mode.BOOTSTRAP, key, context)
