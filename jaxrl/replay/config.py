"""What replay keeps and how it is drawn from."""

from dataclasses import dataclass
from typing import Literal

from jaxrl.settings import Section, setting


@dataclass(frozen=True)
class ReplayConfig(Section):
    """The replay memory."""

    replay: Literal["uniform", "prioritized", "balanced"] = setting(
        "uniform", "the sampler; balanced keeps won and lost rallies apart"
    )
    replay_size: int = setting(1_000_000, "steps kept, over all environments", least=1, most=2e9)
    batch_size: int = setting(32, "transitions per update", least=1, most=2**16)
    priority_exponent: float = setting(0.6, "prioritized: α", least=0, most=1)
    importance_exponent: float = setting(0.4, "prioritized: β at the start", least=0, most=1)
    importance_steps: int = setting(
        10_000_000, "prioritized: steps over which β rises to 1; 0 keeps it fixed", least=0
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
