"""Whether a sweep's runs can go on to another length, and what the user should know first."""

from collections.abc import Sequence

from jaxrl.errors import JaxrlError, warn
from jaxrl.storage.snapshots import Snapshots
from jaxrl.sweeps.cell import Cell
from jaxrl.sweeps.folder import SweepFolder
from jaxrl.sweeps.status import is_beyond, is_finished, saved_step


def check_resizing(
    folder: SweepFolder, before: Sequence[Cell], after: Sequence[Cell], asked: Sequence[Cell]
) -> list[Cell]:
    """Those of the recorded cells whose length changes, if all can. A command trains the `asked`.

    A shorter length mends a mistyped one, and so is allowed only until a run has passed it.
    """
    changed = [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    names, warnings, unasked = {cell.name for cell in asked}, [], 0
    for old, new in changed:
        run, steps = folder.run(new), new.config.run.steps
        if steps < old.config.run.steps and is_beyond(run, new.config):
            raise JaxrlError(
                f"the sweep's run {old.name} has --steps {old.config.run.steps}, and is already "
                f"past {steps}: for a report at that step, use --report with --steps"
            )
        if is_finished(run, new.config):
            continue
        unasked += new.name not in names
        if saved_step(run) is None:
            continue
        if not Snapshots(run.checkpoints).all():
            raise JaxrlError(
                f"{run.path} has no checkpoint to go on from: move that folder away to train the "
                "run again from the start, or use another --out"
            )
        rate_steps = new.config.optimization.learning_rate_steps
        if rate_steps != old.config.optimization.learning_rate_steps:
            warnings.append(
                f"The learning rate now reaches 0 at step {rate_steps:,}, so it jumps in the runs "
                "that have begun. They will differ from runs of that length from the start."
            )
        if not new.config.run.save_replay:
            warnings.append("With --no-save-replay, the runs go on from an empty replay.")
    if unasked:
        warnings.append(
            f"This command leaves out {unasked} of the sweep's runs. They are unfinished until "
            "one that names them takes them to the new length too."
        )
    for line in dict.fromkeys(warnings):
        warn(line)
    return [new for _, new in changed]
