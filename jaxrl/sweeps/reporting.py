"""From a sweep folder to its report."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrl.config.experiment import RECENT_GAMES
from jaxrl.envs.names import is_atari, rom_title
from jaxrl.errors import JaxrlError, warn
from jaxrl.reports import tables
from jaxrl.reports.comparison import Scored
from jaxrl.reports.dopamine import comparable_rom
from jaxrl.reports.series import read_series
from jaxrl.reports.statistics import reference_scores
from jaxrl.storage.files import replacing, write_text
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.rows import read_rows
from jaxrl.sweeps.cell import Cell
from jaxrl.sweeps.folder import SweepFolder
from jaxrl.sweeps.results import SweepResult
from jaxrl.sweeps.status import is_finished, metrics_at

_MOST_NAMED = 20


class _Read(NamedTuple):
    run: Scored
    games: int
    """Those that its score is the mean of."""
    warnings: list[str]


def write_report(folder: SweepFolder) -> SweepResult:
    """Report on the finished runs. Nothing in it depends on the time or on interruptions."""
    if not folder.manifest.is_file():
        problem = "has no sweep.json" if folder.path.exists() else "does not exist"
        raise JaxrlError(f"{folder.path} is not a sweep folder: it {problem}")
    with folder.lock():
        cells = folder.cells()
        finished = {c.name: c for c in cells if is_finished(folder.run(c), c.config)}
        unfinished = [cell.name for cell in cells if cell.name not in finished]
        evaluated = all(0 < c.config.run.eval_every <= c.config.run.steps for c in cells)
        read = [_read(folder.run(cell), cell, evaluated) for cell in finished.values()]
        runs = [each.run for each in read if len(each.run.curve)]
        protocols, mixed = _protocols(list(finished.values()))
        warnings = [*mixed, *(line for each in read for line in each.warnings)]
        notes = [*_notes(read, unfinished, evaluated), *protocols, *warnings]
        scores, summary = tables.score_rows(runs), tables.summary_rows(runs)
        text = tables.format_markdown(summary, notes, tables.dopamine_rows(runs))
        varied = [name for cell in cells[:1] for name in cell.varied]
        write_text(folder.scores, tables.format_csv([*varied, *tables.SCORE_COLUMNS], scores))
        write_text(folder.summary, tables.format_csv(tables.SUMMARY_COLUMNS, summary))
        write_text(folder.report, text)
        if runs:
            from jaxrl.reports.bands import draw_bands  # Matplotlib is slow to import

            with replacing(folder.curves) as draft:
                draw_bands(runs).savefig(draft)
    for line in warnings:
        warn(line)
    return SweepResult(folder.path, scores, summary, unfinished, {}, text)


def _read(folder: RunFolder, cell: Cell, evaluated: bool) -> _Read:
    game, run, problems = cell.config.env.game, cell.config.run, list[str]()
    log, column = (folder.evaluations, "mean") if evaluated else (folder.games, "score")
    window = 1 if evaluated else RECENT_GAMES
    # A run may have been continued by hand, beyond the others.
    continued = folder.read_config().run.steps > run.steps
    end = run.steps + cell.config.env.num_envs - 1 if continued else math.inf
    try:
        rows = (row for row in read_rows(log, problems.append) if row["step"] <= end)
        series = read_series(rows, [column], window)
    except JaxrlError as error:
        series, problems = read_series([], [column]), [f"{error}."]
    curve = np.column_stack([series.at_points("step"), series.at_points(column, window)])
    last = metrics_at(folder, end)
    wanted = last.get("step", 0) // run.eval_every if evaluated else last.get("games", 0)
    if evaluated:  # a period shorter than one step of all environments comes once in each
        wanted = min(wanted, last.get("step", 0) // cell.config.env.num_envs)
    if series.total < wanted:
        problems.append(f"{log}: {wanted - series.total:,} of its {wanted:,} rows are missing.")
        if not evaluated and last.get("score") is not None:
            problems[-1] += " Its score is taken from metrics.jsonl."
            curve = np.vstack([curve[curve[:, 0] < last["step"]], [last["step"], last["score"]]])
    rom = next((rom for rom in reference_scores() if rom_title(rom) == game), None)
    theirs = comparable_rom(cell.config.env, run.init_from)
    scored = Scored(
        cell.name, cell.variant, cell.values, game, rom, run.seed, run.steps, curve, theirs
    )
    # The report must not say where the folder was.
    problems = [line.replace(str(log), f"{cell.name}/{log.name}") for line in problems]
    return _Read(scored, min(max(series.total, wanted), RECENT_GAMES), problems)


def _protocols(cells: Sequence[Cell]) -> tuple[list[str], list[str]]:
    """A note on each Atari protocol, and a warning if a variant's statistics pool several."""
    games: dict[str, set[str]] = {}
    variants: dict[str, set[str]] = {}
    for cell in cells:
        env = cell.config.env
        if is_atari(env.game):
            protocol = (
                f"sticky {env.sticky:g}, up to {env.noops} no-ops, skip {env.frame_skip}, "
                f"actions {','.join(env.actions)}, time-out at {env.step_cap:,} steps"
            )
            games.setdefault(protocol, set()).add(env.game)
            variants.setdefault(cell.variant, set()).add(protocol)
    notes = [f"Protocol of {_listed(sorted(names))}: {each}." for each, names in games.items()]
    mixed = any(len(protocols) > 1 for protocols in variants.values())
    warning = "Warning: these games' protocols differ, and the aggregates pool unlike scores."
    return notes, [warning] * mixed


def _notes(read: Sequence[_Read], unfinished: Sequence[str], evaluated: bool) -> list[str]:
    runs, counts = [each.run for each in read], [each.games for each in read if each.games]
    games = "last evaluation" if evaluated else f"last {RECENT_GAMES} training games"
    if not evaluated and counts and (least := min(counts)) < RECENT_GAMES:
        span = f"{least} to {max(counts)}" if least < max(counts) else least
        games = f"last {span} training games, as some runs finished no more"
    notes = [
        f"A run's score is the mean of its {games}. "
        "Intervals are 95%, by a stratified bootstrap over seeds."
    ]
    unpublished = sorted({run.game for run in runs if not run.rom})
    lists = {
        "No human score is published for": unpublished,
        "Left out, as they ended without a score:": [r.name for r in runs if not len(r.curve)],
        "Left out, as they are unfinished:": unfinished,
    }
    return notes + [f"{words} {_listed(names)}." for words, names in lists.items() if names]


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
