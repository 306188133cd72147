"""How far a run has got, read from its folder."""

import json
import os

from jaxrl.config.experiment import RECENT_GAMES, Config
from jaxrl.errors import JaxrlError
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.logs import Row, read_log
from jaxrl.storage.snapshots import Snapshots

_TAIL_BYTES = 2**14


def is_finished(folder: RunFolder, config: Config) -> bool:
    """Whether the run has saved weights at its last step or at its target score.

    Weights are saved after the logs and the checkpoint, and outlast deleted checkpoints.
    """
    snapshots = Snapshots(folder.weights).all()
    if not snapshots:
        return False
    saved, target = int(snapshots[0].name.split("-")[-1]), config.run.stop_at_score
    if saved >= config.run.steps or target is None:
        return saved >= config.run.steps
    try:
        scores = [row["score"] for row in read_log(folder.games) if row["step"] <= saved]
    except JaxrlError:
        return False  # the trainer mends the log, or says what is wrong
    return len(scores) >= RECENT_GAMES and sum(scores[-RECENT_GAMES:]) / RECENT_GAMES >= target


def latest_metrics(folder: RunFolder) -> Row:
    """The last whole line of the metrics, or nothing. Cheap however long the run is."""
    try:
        with folder.metrics.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return dict(json.loads(file.read().split(b"\n")[-2]))
    except (OSError, ValueError, TypeError, IndexError):
        return {}
