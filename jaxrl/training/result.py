"""What training returns."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Result:
    """How a run ended."""

    folder: Path
    score: float | None
    """The mean raw score of the last 20 training games; None if no game finished."""
    steps: int
    games: int
    seconds: float
    times: dict[str, float]
    """This command's seconds after its first update: emulator, acting, learning and other, and
    any evaluation and videos."""
