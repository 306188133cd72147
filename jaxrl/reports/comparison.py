"""Many runs' scores, gathered by variant and game."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl.reports import dopamine
from jaxrl.reports.statistics import (
    Estimate,
    Statistic,
    reference_scores,
    stratified_bootstrap,
)


class Scored(NamedTuple):
    """A run that has a score."""

    name: str
    variant: str
    """The label of `values`."""
    values: dict[str, Any]
    """The settings that the sweep varies."""
    game: str
    rom: str | None
    """Its key among the published scores, if the game has any."""
    seed: int
    steps: int
    """The length that was asked for."""
    curve: np.ndarray
    """[N, 2]: rising steps, and the score from each one on. N is at least 1."""
    dopamine_rom: str | None = None
    """Its key among Dopamine's scores, if it can be compared with those."""
    ended: bool = True

    def score(self, step: float = np.inf) -> float:
        """The score at a step, by default the last. NaN before the first."""
        known = np.searchsorted(self.curve[:, 0], step, side="right")
        return float(self.curve[known - 1, 1]) if known else np.nan

    def normalized(self, step: float = np.inf) -> float:
        """(score − random) / (human − random). NaN for a game without those scores."""
        return self.normalize(self.score(step))

    def normalize(self, score: Any) -> Any:
        """The same for any scores on this run's game."""
        random, human = reference_scores().get(self.rom or "", (np.nan, np.nan))
        return (score - random) / (human - random)


def by_variant(runs: Sequence[Scored]) -> dict[str, list[Scored]]:
    """Variants in the order in which they first appear."""
    names = dict.fromkeys(run.variant for run in runs)
    return {name: [run for run in runs if run.variant == name] for name in names}


def by_game(runs: Sequence[Scored]) -> dict[str, list[Scored]]:
    """Games and seeds in order, so that the bootstrap does not depend on the order of `runs`."""
    games: dict[str, list[Scored]] = {}
    for run in sorted(runs, key=lambda run: (run.game, run.seed)):
        games.setdefault(run.game, []).append(run)
    return games


def scores_by_game(
    runs: Sequence[Scored], normalized: bool, step: float = np.inf
) -> dict[str, np.ndarray]:
    """Each game's scores [runs] at a step."""
    read = Scored.normalized if normalized else Scored.score
    games = by_game(runs).items()
    return {game: np.array([read(run, step) for run in seeds]) for game, seeds in games}


def estimate(
    statistic: Statistic, runs: Sequence[Scored], normalized: bool, step: float = np.inf
) -> Estimate:
    """A statistic of one variant's runs at a step. NaN unless each of them has a score there."""
    games = list(scores_by_game(runs, normalized, step).values())
    if np.isnan(np.concatenate(games)).any():
        return Estimate(np.nan, np.nan, np.nan)
    return stratified_bootstrap(statistic, games)


def dopamines(
    statistic: Statistic, runs: Sequence[Scored], normalized: bool, steps: np.ndarray
) -> dict[str, np.ndarray]:
    """The statistic [S] of each Dopamine agent's means on these runs' games, after `steps` [S].

    It is empty unless every one of the runs can be compared.
    """
    if not (runs and len(steps) and all(run.dopamine_rom for run in runs)):
        return {}
    games: dict[str, list[np.ndarray]] = {agent: [] for agent in dopamine.AGENTS}
    for run, *_ in by_game(runs).values():
        for agent, scores in dopamine.scores_at(str(run.dopamine_rom), steps).items():
            games[agent].append((run.normalize(scores) if normalized else scores)[:, None])
    return {agent: statistic(scores) for agent, scores in games.items()}
