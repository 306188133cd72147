"""Schedules for n and γ (Schwarzer et al. 2023): long windows and a short horizon at first."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.agents.config import AgentConfig
from jaxrl.agents.q.config import QConfig
from jaxrl.agents.q.resets import ResetConfig
from jaxrl.errors import JaxrlError
from jaxrl.registry import Part
from jaxrl.settings import Section, setting


@dataclass(frozen=True)
class AnnealConfig(Section):
    """Schedules for n and γ. They start from --n-step and --discount, and again at each reset."""

    final_n_step: int | None = setting(
        None, "the value to which --n-step falls; none keeps it constant", least=1
    )
    final_discount: float | None = setting(
        None, "the value to which --discount moves; none keeps it constant", least=0, below=1
    )
    anneal_steps: int = setting(
        100_000, "steps over which --n-step and --discount reach their final values", least=1
    )


class Annealing(Part):
    """n and 1 − γ each change by a constant factor a step."""

    sections = (AnnealConfig,)

    def __init__(self, config: AgentConfig) -> None:
        self._start, self._settings = config.returns, config[AnnealConfig]
        self._resets = config[ResetConfig]

    @classmethod
    def check(cls, config: AgentConfig) -> None:
        settings, start = config[AnnealConfig], config.returns
        if (settings.final_n_step or 1) > start.n_step:
            raise JaxrlError(f"--final-n-step must be at most --n-step, which is {start.n_step}")
        if settings.final_n_step and config.values.monte_carlo_max:
            raise JaxrlError("--final-n-step shortens the windows that --monte-carlo-max follows")
        won = config[QConfig].won_discount
        if settings.final_discount is not None and (start.discount == 1 or won is not None):
            raise JaxrlError("--final-discount needs one --discount below 1, and no --won-discount")

    def n_step(self, steps: Any) -> jax.Array | None:
        """n after this many of the run's steps, or None if it is constant."""
        final = self._settings.final_n_step
        return None if final is None else jnp.round(self._move(self._start.n_step, final, steps))

    def discount(self, steps: Any) -> jax.Array | None:
        """γ after this many of the run's steps, or None if it is constant."""
        final = self._settings.final_discount
        return None if final is None else 1 - self._move(1 - self._start.discount, 1 - final, steps)

    def _move(self, start: float, final: float, steps: Any) -> jax.Array:
        done = jnp.minimum(self._resets.since_last(steps) / float(self._settings.anneal_steps), 1)
        return start * (final / start) ** done
