"""R2D2 (Kapturowski et al. 2019): Q-learning through an LSTM, from replayed sequences."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl import losses
from jaxrl.agents.acting import as_inputs
from jaxrl.agents.config import AgentConfig
from jaxrl.agents.interface import Weights
from jaxrl.agents.q.agent import Fit, Prediction
from jaxrl.agents.q.learning import QLearning
from jaxrl.agents.q.targets.target import QValues
from jaxrl.errors import JaxrlError
from jaxrl.networks.layers import Mode
from jaxrl.replay.ring import Trajectory
from jaxrl.replay.sampler import Sampler
from jaxrl.replay.sequences import SequenceBatch, SequenceConfig, Sequences


class R2d2(QLearning):
    """Each network starts from the actor's stored state and runs a burn-in, without gradient."""

    def loss(
        self, online: Weights, target: Weights, batch: SequenceBatch, key: jax.Array
    ) -> tuple[jax.Array, Fit]:
        """L = mean_{t,i} w_i ℓ(Q(s_ti, a_ti), y_ti) over the T trained steps of B sequences.

        y and ℓ are as for DQN. The paper's are the scalar head with `--scale rescale` and
        `--no-normalize-error`, whose δ is that of `losses.n_step_q_learning`, and `--double`, so
        that a* is the online network's best action:

            δ_t = h(Σ_{k<n} γ^k r_{t+k} + γ^n h⁻¹(Q'(s_{t+n}, a*))) − Q(s_t, a_t)
        """
        key, target_key, online_key = jax.random.split(key, 3)
        settings, sequences = self.config[SequenceConfig], batch.trajectory
        batch_size = len(batch.weights)
        start, stop = settings.burn_in, settings.burn_in + settings.sequence_length
        trained, core = sequences.cut(start, stop), batch.core

        # The online network burns in, learns, and then looks n steps further. Its learning pass
        # also gives the next states' values, which saves a second unroll.
        if start:
            core = self._unroll(online, sequences.cut(0, start), core, online_key).core
        now = self.predict(online, *as_inputs(trained, core), Mode.LEARN, key)
        online_tail = self._unroll(online, sequences.cut(stop), now.core, online_key)
        target_pass = self._unroll(target, sequences, batch.core, target_key)

        # Rows are [T · B], time first. Each bootstraps from n steps on, or as many as are real.
        here = jnp.arange(start * batch_size, stop * batch_size)
        ahead = here + batch_size * batch.window.real[:, : self.config.returns.n_step].sum(1)
        q = QValues(
            online=now.q,
            target=target_pass.q[here],
            next_online=jnp.concatenate([now.q, online_tail.q])[ahead - start * batch_size],
            next_target=target_pass.q[ahead],
        )
        next_outputs = jax.tree.map(lambda array: array[ahead], target_pass.outputs)
        actions = trained.rows.action.ravel()
        transitions = self.transitions(actions, batch.window, q, next_outputs, target.scale)
        found = self.head_loss(online.scale, now.outputs, transitions)
        weights = jnp.tile(batch.weights, settings.sequence_length)
        loss = losses.weighted_mean(jnp.where(transitions.real, found.losses, 0.0), weights)
        return loss, Fit(found.errors, transitions.real, now.q, now.batch_stats, found.stats)

    @classmethod
    def check(cls, config: AgentConfig) -> None:
        super().check(config)
        if not config.network.lstm:
            raise JaxrlError("Q-learning without an --lstm is --agent dqn")

    @classmethod
    def sampler_class(cls, config: AgentConfig) -> type[Sampler]:
        return Sequences

    def _unroll(self, weights: Weights, steps: Trajectory, core: Any, key: jax.Array) -> Prediction:
        return self.predict(weights, *as_inputs(steps, core), Mode.BOOTSTRAP, key)
