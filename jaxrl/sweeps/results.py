"""What a sweep returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class SweepResult:
    """The state of a whole sweep folder."""

    folder: Path
    scores: list[dict[str, Any]]
    """The rows of scores.csv, with None for an empty cell."""
    summary: list[dict[str, Any]]
    """The rows of summary.csv, likewise."""
    unfinished: list[str]
    """The names of the runs that the report leaves out because they have not ended."""
    failed: dict[str, Path]
    """The log of each run that failed in this call, by name."""
    text: str
    """The text of report.md."""

    def __str__(self) -> str:
        return self.text
