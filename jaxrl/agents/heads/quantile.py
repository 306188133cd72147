"""QR-DQN (Dabney et al. 2018): the return's distribution, as its values at fixed quantiles."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl import losses
from jaxrl.extend import Backup, Config, Head, Loss, Section, setting


@dataclass(frozen=True)
class QuantileConfig(Section):
    """The quantile head."""

    quantiles: int = setting(200, "quantiles predicted for each action", least=1, most=1024)
    quantile_optimism: float = setting(
        0.0, "share of the lowest quantiles that acting ignores in training", least=0, below=1
    )


@dataclass(frozen=True)
class QuantileLossConfig(Section):
    """The loss of the quantile and IQN heads."""

    kappa: float = setting(1.0, "κ, the error at which Huber's function turns linear", least=0)


class QuantileHead(Head):
    """Q = mean_i θ_i, where θ_i is regressed on the return's quantile τ_i = (i + ½) / K."""

    sections = (QuantileConfig, QuantileLossConfig)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.size = config[QuantileConfig].quantiles

    def q_values(self, stats: Any, outputs: jax.Array) -> jax.Array:
        return outputs.mean(-1)

    def exploration_bonus(self, stats: Any, outputs: jax.Array) -> jax.Array | float:
        """The upper quantiles' mean less the mean of all, which is large where returns vary."""
        ignored = int(self.config[QuantileConfig].quantile_optimism * self.size)
        return outputs[..., ignored:].mean(-1) - outputs.mean(-1) if ignored else 0.0

    def loss(self, stats: Any, outputs: jax.Array, transitions: Backup) -> Loss:
        rewards, discounts = self.n_step(transitions)
        each = losses.quantile_q_learning(
            outputs,
            (jnp.arange(self.size) + 0.5) / self.size,
            transitions.actions,
            rewards,
            discounts,
            transitions.next_outputs,
            transitions.next_policy,
            self.config[QuantileLossConfig].kappa,
        )
        return Loss(each, errors=each)

    def workspace(self, params: Any) -> int:
        return 2 * self.size**2  # every prediction meets every target
