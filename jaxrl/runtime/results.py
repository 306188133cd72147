"""What training and evaluation return."""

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
    """This command's seconds after its first update: emulator, acting, learning and other."""


@dataclass(frozen=True)
class Evaluation:
    """Raw scores over whole games."""

    mean: float
    interval: tuple[float, float] | None
    """The mean's 95% Student-t interval; None for a single game."""
    human_normalized: float | None
    """(mean − random) / (human − random); None where those scores are not published."""
    scores: list[float]
    lengths: list[int]

    def __str__(self) -> str:
        text = f"mean score {self.mean:,.2f} over {len(self.scores)} game(s)"
        if self.interval:
            text += f", 95% interval {self.interval[0]:,.2f} to {self.interval[1]:,.2f}"
        if self.human_normalized is not None:
            text += f", human-normalised {self.human_normalized:.1%}"
        return text
