"""What replay keeps and how it is drawn from."""

from dataclasses import dataclass
from typing import Literal

from jaxrl.errors import JaxrlError
from jaxrl.settings import Section, setting


@dataclass(frozen=True)
class ReplayConfig(Section):
    """The replay memory."""

    replay: Literal["uniform", "prioritized", "balanced"] = setting(
        "uniform", "the sampler; balanced keeps won and lost rallies apart"
    )
    replay_size: int = setting(1_000_000, "steps kept, over all environments", least=1, most=2e9)
    batch_size: int = setting(32, "transitions per update; sequences for r2d2", least=1, most=2**16)
    priority_exponent: float = setting(0.6, "prioritized: α", least=0, most=1)
    importance_exponent: float = setting(0.4, "prioritized: β at the start", least=0, most=1)
    importance_steps: int = setting(
        10_000_000, "prioritized: steps over which β rises to 1; 0 keeps it fixed", least=0
    )
    importance_games: int = setting(0, "prioritized: or the games over which it does", least=0)
    burn_in: int = setting(40, "r2d2: steps that only warm the LSTM up", least=0, most=10**4)
    sequence_length: int = setting(80, "r2d2: trained steps after those", least=2, most=10**4)
    sequence_period: int = setting(40, "r2d2: steps between sequences' starts", least=1)
    priority_mix: float = setting(
        0.9, "r2d2: η, the largest error's share of a priority", least=0, most=1
    )
    min_wins: int = setting(
        1000,
        "balanced: batches hold only losses until more winning steps are stored",
        least=0,
        most=2e9,
    )
    longest_rally: int = setting(
        1000, "balanced: of a longer rally only this many last steps are kept", least=1, most=10**6
    )

    def check(self) -> None:
        if self.sequence_period > self.sequence_length:
            raise JaxrlError(
                f"--sequence-period {self.sequence_period} must be at most --sequence-length "
                f"{self.sequence_length}, or some steps are never trained on"
            )
