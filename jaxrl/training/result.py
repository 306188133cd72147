"""How training is asked for, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple


class Caller(NamedTuple):
    """How a run was asked for."""

    quiet: bool
    started: float
    """On the monotonic clock."""
    own_process: bool = False
    """By a command, which may tune its process, and not by a call from Python."""
    functions: Sequence[Callable[[dict], Any]] = ()
    """Each gets every line of metrics."""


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
