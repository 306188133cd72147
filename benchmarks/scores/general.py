"""The general benchmark's tables and picture, from the runs of `learning atari`.

Those of `atari-long` get a table of their own.

    python -m benchmarks general
    python -m benchmarks general --time [--beside OTHER_CHECKOUT]

--time compares the minutes that a game takes on one core instead: of `atari`, `atari-100k`,
`dqn-fast`, and another commit's `atari`. The cores must be otherwise idle.
"""

import json
import statistics
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from benchmarks.common import checkout, note, parser, positive, publish, table
from benchmarks.scores.experiments import EXPERIMENTS, GENERAL, TUNING_GAMES
from benchmarks.speed.side_by_side import Variant, compare
from jaxrl.cores import usable_cores
from jaxrl.envs.names import find_game
from jaxrl.reports.figures import draw_published
from jaxrl.reports.published import DOPAMINE, agent, agents
from jaxrl.reports.statistics import human_normalized, interquartile_mean

DOPAMINES = {each.name.removeprefix(DOPAMINE): each for each in agents() if each.is_curve}
# The strongest with sticky actions at these steps: in training, with all 18 actions, and evaluated.
STRONGEST = [agent(name, sticky=True) for name in ("DreamerV3", "BBF, 2 updates a step")]
_STEPS, _UNLEARNED, _COLUMNS = 500_000, 0.02, 7
_CAPTION = (
    "Raw scores against steps, but in the first panel. A * marks a game that was used for tuning. "
    "Grey: the training scores of Dopamine's agents ({}), as means of five runs."
)
# From 3 actions to 18, since the head's cost grows with them.
_TIMED_GAMES = ("Breakout", "Qbert", "MsPacman", "Boxing", "Seaquest")


def read_runs(results: Path, name: str = "atari") -> dict[str, Any]:
    """The summaries of an experiment that exist, by game."""
    paths = {game: results / name / f"{game}.json" for game in EXPERIMENTS[name].runs}
    return {game: json.loads(path.read_text()) for game, path in paths.items() if path.exists()}


def normalized_iqm(scores: dict[str, Any]) -> np.ndarray:
    """Over games. Each has a score or a curve of them."""
    each = [human_normalized(find_game(game).rom, score) for game, score in scores.items()]
    return interquartile_mean([np.asarray(score)[..., None] for score in each])


def published(games: Iterable[str], steps: Any) -> dict[str, dict[str, Any]]:
    """Each of Dopamine's agents' scores after these steps, by game."""
    return {n: {game: each.score(game, steps) for game in games} for n, each in DOPAMINES.items()}


def scores_of(runs: dict[str, Any], kind: str) -> dict[str, float]:
    """By game: the "evaluation", or the "last_score", which is of training as Dopamine's are."""
    return {game: run[kind] for game, run in runs.items()}


def groups(training: dict[str, float], evaluation: dict[str, float]) -> dict[str, dict[str, Any]]:
    """The figures of all the games, of those that were tuned on, and of the rest."""
    tuning = [game for game in training if game in TUNING_GAMES]
    others = [game for game in training if game not in TUNING_GAMES]
    found = {}
    for name, games in {"All": list(training), "Tuned on": tuning, "Held out": others}.items():
        if games:
            theirs = published(games, _STEPS)
            ahead = sum(all(training[g] > each[g] for each in theirs.values()) for g in games)
            unlearned = sum(normalized_iqm({game: evaluation[game]}) < _UNLEARNED for game in games)
            found[name] = {"games": len(games), "ahead": ahead}
            found[name][f"under {_UNLEARNED}"] = int(unlearned)
            theirs |= {each.name: {g: each.score(g, _STEPS) for g in games} for each in STRONGEST}
            for side, scores in ({"training": training, "evaluation": evaluation} | theirs).items():
                found[name][side] = round(float(normalized_iqm({g: scores[g] for g in games})), 2)
    return found


def by_game(runs: dict[str, Any]) -> list[list[Any]]:
    """A row for each game: its training score, Dopamine's best and whose it is, its evaluation."""
    rows = []
    for game, run in runs.items():
        theirs = {name: each.score(game, _STEPS) for name, each in DOPAMINES.items()}
        best, score = max(theirs, key=theirs.__getitem__), run["evaluation"]
        name = game + "*" if game in TUNING_GAMES else game
        normalized = round(float(normalized_iqm({game: score})), 2)
        rows.append(
            [name, run["last_score"], round(float(theirs[best]), 1), best, score, normalized]
        )
    return rows


def by_length(results: Path) -> list[list[Any]]:
    """For the games that also have a long run: rows of human-normalised scores, with their IQM."""
    usual, long = read_runs(results), read_runs(results, "atari-long")
    games = [game for game in long if game in usual]
    rows: list[list[Any]] = [["human-normalised", *games, "IQM"]]
    for name, runs in {"atari-long": long, "atari": usual}.items() if games else ():
        scores = {game: runs[game]["evaluation"] for game in games}
        columns = [*({game: scores[game]} for game in games), scores]
        rows.append([name, *(round(float(normalized_iqm(each)), 2) for each in columns)])
    return rows


def draw(runs: dict[str, Any]) -> Figure:
    """A panel for each game and one for their interquartile mean, beside Dopamine's curves."""
    rows = -(-(len(runs) + 1) // _COLUMNS)
    figure = Figure(figsize=(1.9 * _COLUMNS, 1.55 * rows + 0.8), layout="constrained")
    first, *panels = figure.subplots(rows, _COLUMNS, sharex=True, squeeze=False).ravel()
    ours = np.linspace(0, _STEPS, 51)
    curves = {game: np.interp(ours, *np.transpose(run["curve"])) for game, run in runs.items()}
    scores = scores_of(runs, "evaluation")

    def panel(axes: Any, title: str, value: Any) -> list[tuple[str, Any]]:
        (line,) = axes.plot(ours, value(curves), color="C0", lw=2)
        (dot,) = axes.plot(_STEPS, value(scores), "o", color="C1")
        axes.set_title(title, fontsize=10)
        axes.tick_params(labelsize=8)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(3))
        lines = draw_published(
            axes,
            [*DOPAMINES.values()],
            lambda each, steps: value({game: each.score(game, steps) for game in runs}),
            _STEPS,
        )
        return [("jaxrl, in training", line), ("jaxrl, evaluated", dot), *lines]

    labels, lines = zip(*panel(first, "Human-normalised IQM", normalized_iqm), strict=True)
    first.yaxis.set_major_formatter("{x:g}")
    first.set_facecolor("#f3f3e8")
    for axes, game in zip(panels, runs, strict=False):
        panel(axes, game + "*" * (game in TUNING_GAMES), lambda each, game=game: each[game])
    for axes in panels[len(runs) :]:
        axes.set_axis_off()
    # A legend fills its columns in turn: ours first, and then each algorithm's two networks.
    order = [0, 1, *(2 + n + side for n in range(5) for side in (0, 5))]
    entries = [lines[n] for n in order], [labels[n] for n in order]
    figure.legend(*entries, loc="outside upper center", ncols=6, fontsize=9, frameon=False)
    figure.supxlabel(_CAPTION.format(DOPAMINES["DQN"].credit), fontsize=9)
    return figure


def time_presets(turns: int, other: Path | None) -> dict[str, dict[str, float]]:
    """The minutes that a game takes one core, at the rate of each preset's first steps."""
    core = usable_cores()[:1]
    variants = {name: Variant(name, cores=core) for name in ("atari", "atari-100k")}
    variants["dqn-fast"] = Variant(f"dqn-fast {GENERAL}", cores=core)
    if other:
        variants["the other atari"] = Variant("atari", other, cores=core)
    steps = dict.fromkeys(variants, _STEPS) | {"atari-100k": 100_000}
    minutes = {}
    for game in _TIMED_GAMES:
        rates = compare(f"--game {game} --warmup 400 --log-every 320", variants, turns)
        minutes[game] = {name: round(steps[name] / rate / 60, 2) for name, rate in rates.items()}
        note(f"{game}: {minutes[game]}")
    medians = {name: statistics.median(row[name] for row in minutes.values()) for name in variants}
    return minutes | {"median": medians}


def main() -> None:
    """The command line."""
    flags = parser(__doc__)
    flags.add_argument("--time", action="store_true", help="time the presets")
    flags.add_argument("--beside", type=checkout, help="also time the atari of this checkout")
    flags.add_argument("--turns", type=positive, default=20, help="seconds for each timed run")
    options = flags.parse_args()
    if options.time:
        minutes = time_presets(options.turns, options.beside)
        rows = [[game, *row.values()] for game, row in minutes.items()]
        tables = [table(["minutes", *minutes["median"]], rows)]
        return publish("general-time", options, minutes, tables, {})
    if not (runs := read_runs(options.results)):
        sys.exit(f"{options.results / 'atari'} holds no results yet")
    found = groups(scores_of(runs, "last_score"), scores_of(runs, "evaluation"))
    columns = ["game", "training", "Dopamine's best", "by", "evaluation", "human-normalised"]
    tables = [
        table(
            ["IQM", *found], [[key, *(row[key] for row in found.values())] for key in found["All"]]
        ),
        table(columns, by_game(runs)),
    ]
    header, *lengths = by_length(options.results)
    tables += [table(header, lengths)] if lengths else []
    draw(runs).savefig(options.results / "atari.png", dpi=80)
    return publish("general", options, found, tables, {})


if __name__ == "__main__":
    main()
