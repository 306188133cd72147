"""Many runs' scores as tables: rows, and those as CSV and Markdown."""

import csv
import io
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl.reports import dopamine
from jaxrl.reports.comparison import Scored, by_game, by_variant, dopamines, estimate
from jaxrl.reports.statistics import interquartile_mean, mean_of_games, median_of_games

Row = dict[str, Any]

SCORE_COLUMNS = ("game", "seed", "score", "human_normalized", "run")
SUMMARY_COLUMNS = ("variant", "statistic", "game", "games", "runs", "value", "low", "high")

_AGGREGATES = {"median": median_of_games, "iqm": interquartile_mean}


def score_rows(runs: Sequence[Scored]) -> list[Row]:
    """A row per run: the varied settings, then `SCORE_COLUMNS`."""
    return [
        run.values
        | _row(SCORE_COLUMNS, run.game, run.seed, run.score(), run.normalized(), run.name)
        for own in by_variant(runs).values()
        for seeds in by_game(own).values()
        for run in seeds
    ]


def summary_rows(runs: Sequence[Scored]) -> list[Row]:
    """For each variant, its human-normalised "median" and "iqm", and each game's raw "mean"."""
    rows = []
    for variant, own in by_variant(runs).items():
        if published := [run for run in own if run.rom]:
            counts = len(by_game(published)), len(published)
            for name, statistic in _AGGREGATES.items():
                found = estimate(statistic, published, normalized=True)
                rows.append(_row(SUMMARY_COLUMNS, variant, name, None, *counts, *found))
        for game, seeds in by_game(own).items():
            found = estimate(mean_of_games, seeds, normalized=False)
            rows.append(_row(SUMMARY_COLUMNS, variant, "mean", game, 1, len(seeds), *found))
    return rows


def dopamine_rows(runs: Sequence[Scored]) -> list[list[str]]:
    """For each length of run, what Dopamine's agents had by then: by game, and over the games."""
    rows = []
    for steps in sorted({run.steps for run in runs}):
        alike = [run for run in runs if run.steps == steps]
        published = [run for run in alike if run.rom]
        lines = [(game, mean_of_games, seeds, False) for game, seeds in by_game(alike).items()]
        lines += [("Human-normalised median", median_of_games, published, True)]
        lines += [("Human-normalised IQM", interquartile_mean, published, True)]
        for name, statistic, chosen, normalized in lines:
            found = [
                x.item()
                for x in dopamines(statistic, chosen, normalized, np.array([steps])).values()
            ]
            if found and not np.isnan(found).any():
                form = ".1%" if normalized else ",.2f"
                rows.append([name, f"{steps:,}", *(f"{value:{form}}" for value in found)])
    return rows


def format_csv(columns: Sequence[str], rows: Sequence[Row]) -> str:
    """None is an empty cell, and a spreadsheet takes no text for a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_csv_cell(row[column]) for column in columns] for row in rows)
    return text.getvalue()


def format_markdown(
    summary: Sequence[Row], notes: Sequence[str], published: Sequence[list[str]] = ()
) -> str:
    """`summary_rows` and `dopamine_rows` as tables that read well unrendered, then the notes."""
    medians, iqms, means = (
        [row for row in summary if row["statistic"] == name] for name in ("median", "iqm", "mean")
    )
    games = [
        [row["game"], row["variant"], str(row["runs"]), _with_interval(row, ",.2f")]
        for row in sorted(means, key=lambda row: row["game"])
    ]
    aggregates = [
        [median["variant"], str(median["games"]), str(median["runs"])]
        + [_with_interval(row, ".1%") for row in (median, iqm)]
        for median, iqm in zip(medians, iqms, strict=True)
    ]
    blocks = []
    if games:
        blocks += ["## Scores", _table(["Game", "Variant", "Runs", "Mean"], games)]
    if aggregates:
        header = ["Variant", "Games", "Runs", "Median", "Interquartile mean"]
        blocks += ["## Human-normalised scores", _table(header, aggregates)]
    if published:
        blocks += ["## Published scores after as many steps", f"{dopamine.CREDIT}."]
        blocks += [_table(["Game", "Steps", *dopamine.AGENTS], published)]
    return "\n\n".join([*blocks, *map(_escape, notes)]) + "\n"


def _row(columns: Sequence[str], *cells: Any) -> Row:
    known = [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in cells]
    return dict(zip(columns, known, strict=True))


def _csv_cell(value: Any) -> Any:
    if isinstance(value, tuple):
        value = ",".join(map(str, value))
    if isinstance(value, float):
        return f"{value:.12g}"
    return f"'{value}" if isinstance(value, str) and re.match(r"[=+\-@\s]", value) else value


def _with_interval(row: Row, form: str) -> str:
    interval = "" if row["low"] is None else f" ({row['low']:{form}} to {row['high']:{form}})"
    return f"{row['value']:{form}}{interval}"


def _table(header: list[str], rows: Sequence[list[str]]) -> str:
    lines = [[_escape(cell) for cell in line] for line in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _escape(text: str) -> str:
    # An underscore inside a word is no emphasis, and settings' names are full of them.
    markup = r"[\\`*|<>\[\]&$~]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, r"\\\g<0>", " ".join(text.splitlines()))
