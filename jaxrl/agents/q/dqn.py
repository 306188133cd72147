"""DQN (Mnih et al. 2015): Q-learning from replayed transitions."""

import jax
import jax.numpy as jnp

from jaxrl import losses
from jaxrl.agents.config import AgentConfig
from jaxrl.agents.interface import Weights
from jaxrl.agents.q.agent import Fit
from jaxrl.agents.q.learning import QLearning
from jaxrl.agents.q.targets.target import QValues
from jaxrl.errors import JaxrlError
from jaxrl.networks.context import Context
from jaxrl.networks.layers import Mode
from jaxrl.replay import SAMPLERS
from jaxrl.replay.config import ReplayConfig
from jaxrl.replay.sampler import Batch, Sampler


class Dqn(QLearning):
    """Its head, its target and its sampler are parts, so Rainbow and IQN are settings of it."""

    def loss(
        self, online: Weights, target: Weights, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Fit]:
        """L = mean_i w_i ℓ(Q(s_i, a_i), y_i),  y = Σ_{k<n} γ^k r_k + bonus + γ^n Q'(s_n, π).

        `online` and `target` are the two networks' weights. One of `targets/` chooses π and the
        bonus, and one of `heads/` has ℓ. By default π is greedy, and ℓ is ½δ² for the δ of
        `losses.n_step_q_learning`.
        """
        key, target_key, online_key = jax.random.split(key, 3)
        state = self._inputs(batch.stacks, batch.previous_actions[:, 0])
        next_state = self._inputs(batch.next_stacks, batch.previous_actions[:, 1])

        now = self.predict(online, *state, Mode.LEARN, key)
        ahead = self.predict(target, *next_state, Mode.BOOTSTRAP, target_key)
        q = QValues(
            online=now.q,
            target=self.predict(target, *state, Mode.BOOTSTRAP, target_key).q,
            next_online=self.predict(online, *next_state, Mode.BOOTSTRAP, online_key).q,
            next_target=ahead.q,
        )
        transitions = self.transitions(batch.actions, batch.window, q, ahead.outputs, target.scale)
        found = self.head_loss(online.scale, now.outputs, transitions)
        loss = losses.weighted_mean(jnp.where(transitions.real, found.losses, 0.0), batch.weights)
        return loss, Fit(found.errors, transitions.real, now.q, now.batch_stats, found.stats)

    @classmethod
    def check(cls, config: AgentConfig) -> None:
        super().check(config)
        if config.network.lstm:
            raise JaxrlError("Q-learning with an --lstm is --agent r2d2")

    @classmethod
    def sampler_class(cls, config: AgentConfig) -> type[Sampler]:
        return SAMPLERS[config[ReplayConfig].replay]

    def _depth(self) -> int:
        # The previous action is in the row before, which a stack of one would not keep.
        return max(self.config.env.stack, 1 + self.config.network.previous_action)

    def _inputs(self, stacks: jax.Array, previous: jax.Array) -> tuple[jax.Array, Context]:
        context = Context((), previous[None] < 0, previous[None], jnp.zeros((1, len(previous))))
        return stacks[:, -self.config.env.stack :], context
