"""Statistics of scores.

atari57_scores.csv holds DeepMind's published random and human scores (up to 30 no-ops, a cap of
108,000 frames), as tabulated in their dqn_zoo.
"""

import csv
from collections.abc import Sequence
from importlib import resources

import numpy as np


def confidence_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """The mean's 95% interval, mean ± t s / sqrt(n); None for fewer than two scores."""
    from scipy.special import stdtrit  # slow to import, and training seldom needs it

    if len(scores) < 2:
        return None
    radius = stdtrit(len(scores) - 1, 0.975) * np.std(scores, ddof=1) / np.sqrt(len(scores))
    return float(np.mean(scores) - radius), float(np.mean(scores) + radius)


def human_normalized(rom: str, score: float) -> float | None:
    """(score − random) / (human − random); None for a game outside the 57."""
    table = resources.files(__package__).joinpath("atari57_scores.csv").read_text()
    for row in csv.DictReader(table.splitlines()):
        if row["game"] == rom:
            return (score - float(row["random"])) / (float(row["human"]) - float(row["random"]))
    return None


def trailing_mean(values: Sequence[float], window: int) -> np.ndarray:
    """[N] to [N]: the mean of each value and those before it, up to `window` in all."""
    sums = np.concatenate([[0.0], np.cumsum(values)])
    ends = np.arange(1, len(sums))
    starts = np.maximum(ends - window, 0)
    return (sums[ends] - sums[starts]) / (ends - starts)
