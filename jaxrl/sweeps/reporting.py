"""From a sweep folder to its report."""

from collections.abc import Sequence

import numpy as np

from jaxrl.config.experiment import RECENT_GAMES
from jaxrl.envs.names import rom_title
from jaxrl.errors import JaxrlError
from jaxrl.reports import tables
from jaxrl.reports.comparison import Scored
from jaxrl.reports.dopamine import comparable_rom
from jaxrl.reports.statistics import reference_scores, trailing_mean
from jaxrl.storage.files import replacing, write_text
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.logs import read_log
from jaxrl.sweeps.cell import Cell
from jaxrl.sweeps.folder import SweepFolder
from jaxrl.sweeps.results import SweepResult
from jaxrl.sweeps.status import is_finished

_MOST_NAMED = 20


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
        runs = [run for run in read if len(run.curve)]
        scores, summary = tables.score_rows(runs), tables.summary_rows(runs)
        text = tables.format_markdown(
            summary, _notes(read, unfinished, evaluated), tables.dopamine_rows(runs)
        )
        varied = [name for cell in cells[:1] for name in cell.varied]
        write_text(folder.scores, tables.format_csv([*varied, *tables.SCORE_COLUMNS], scores))
        write_text(folder.summary, tables.format_csv(tables.SUMMARY_COLUMNS, summary))
        write_text(folder.report, text)
        if runs:
            from jaxrl.reports.bands import draw_bands  # Matplotlib is slow to import

            with replacing(folder.curves) as draft:
                draw_bands(runs).savefig(draft)
    return SweepResult(folder.path, scores, summary, unfinished, {}, text)


def _read(folder: RunFolder, cell: Cell, evaluated: bool) -> Scored:
    game, run = cell.config.env.game, cell.config.run
    rows = read_log(folder.evaluations if evaluated else folder.games)
    if folder.read_config().run.steps > run.steps:  # continued by hand, beyond the others
        rows = [row for row in rows if row["step"] < run.steps + cell.config.env.num_envs]
    scores = [row["mean" if evaluated else "score"] for row in rows]
    smoothed = scores if evaluated else trailing_mean(scores, RECENT_GAMES)
    curve = np.column_stack([[row["step"] for row in rows], smoothed])
    rom = next((rom for rom in reference_scores() if rom_title(rom) == game), None)
    theirs = comparable_rom(cell.config.env, run.init_from)
    return Scored(
        cell.name, cell.variant, cell.values, game, rom, run.seed, run.steps, curve, theirs
    )


def _notes(runs: Sequence[Scored], unfinished: Sequence[str], evaluated: bool) -> list[str]:
    games = "last evaluation" if evaluated else f"last {RECENT_GAMES} training games"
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
    for words, names in lists.items():
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        if names:
            notes.append(f"{words} {', '.join(names[:_MOST_NAMED])}{more}.")
    return notes
