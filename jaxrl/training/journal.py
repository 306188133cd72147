"""A run's record of games, metrics and evaluations, in its logs and for any dashboards."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrl.agents.interface import Metrics
from jaxrl.config.experiment import Config
from jaxrl.devices.rounds import Table
from jaxrl.envs.make import frames_per_step
from jaxrl.envs.step import Outcome
from jaxrl.errors import DivergedError
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.logs import Logs
from jaxrl.storage.rows import Row
from jaxrl.storage.tensorboard import Board
from jaxrl.storage.wandb import WandbRun
from jaxrl.training.counters import Counters

# Metrics stay on the device until they are logged, or until this many programs' have piled up.
_MOST_PENDING = 500


class Journal:
    """Counts what the loop reports, and stamps each row with its step and time."""

    def __init__(
        self,
        config: Config,
        counters: Counters,
        folder: RunFolder,
        warn: Callable[[str], None],
        started: float,
    ) -> None:
        self._counters, self._origin = counters, started - counters.seconds
        self._frames_per_step = frames_per_step(config.env)
        self._pending: list[tuple[Metrics | Table, dict[str, Any]]] = []
        self._logs = Logs(folder, counters.steps, counters.lines, warn)
        self._boards: list[Board | WandbRun] = []
        if config.run.tensorboard:
            self._boards.append(Board(folder, self.seconds))
        if config.run.wandb and jax.process_index() == 0:
            self._boards.append(WandbRun(folder, config))
        self.unread: list[Row] = []
        """Lines of metrics that the caller's callbacks have yet to get."""

    @property
    def seconds(self) -> float:
        """Time since the command began, plus that of the earlier commands that it continues."""
        return round(time.monotonic() - self._origin, 3)

    def add_game(self, steps: int, outcome: Outcome) -> None:
        """Count and log a game that ended at this step."""
        self._counters.add_game(outcome)
        row = outcome._asdict() | {"debiased_score": self._counters.debiased_score}
        self.write("games", row, steps)

    def add_updates(self, metrics: Metrics | Table, shared: dict[str, Any]) -> None:
        """Keep the metrics of an update or a round, which may still be running."""
        self._pending.append((metrics, shared))
        if len(self._pending) >= _MOST_PENDING:
            self.fetch_metrics()

    def fetch_metrics(self) -> None:
        """Wait for the updates so far, and count them."""
        pending, self._pending = self._pending, []
        for found, shared in jax.device_get(pending):
            for metrics in found.rows() if isinstance(found, Table) else [found]:
                if not np.isfinite(metrics["loss"]):
                    raise diverged("loss is", self._counters.steps)
                self._counters.add_update(metrics | shared)

    def write(self, log: str, row: Row, steps: int | None = None) -> None:
        """Add a row to "games", "metrics" or "evaluations", by default at the present step."""
        steps = self._counters.steps if steps is None else steps
        stamp = {"step": steps, "frames": steps * self._frames_per_step, "seconds": self.seconds}
        self._logs.write(log, stamp | row)
        if log == "metrics":
            self.unread.append(stamp | row)
        for board in self._boards if log != "games" else ():
            board.write(log, stamp | row)

    def commit(self) -> None:
        """Force the logs to the disk, and bring the counters up to date for a checkpoint."""
        self.fetch_metrics()
        self._counters.seconds, self._counters.lines = self.seconds, self._logs.commit()

    def close(self) -> None:
        """Release the logs."""
        self._logs.close()
        for board in self._boards:
            board.close()


def diverged(what: str, steps: int) -> DivergedError:
    """The error that ends a run whose "loss is" or "weights are" not finite."""
    return DivergedError(
        f"the {what} not finite at step {steps:,}, so the run has stopped and "
        "nothing more was saved. Try a lower --learning-rate or another --scale"
    )
