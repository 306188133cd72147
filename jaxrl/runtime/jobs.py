"""What a run does now and then: log, evaluate, record a video and save."""

import time
from typing import Any

import jax
import numpy as np

from jaxrl.agents.agent import Metrics
from jaxrl.envs.make import frames_per_step
from jaxrl.envs.step import Outcome
from jaxrl.errors import JaxrlError
from jaxrl.runtime.config import RECENT_GAMES
from jaxrl.runtime.display import Display
from jaxrl.runtime.evaluation import Player, summarize
from jaxrl.runtime.folder import RunFolder
from jaxrl.runtime.logs import Logs, Row
from jaxrl.runtime.programs import Programs
from jaxrl.runtime.recording import record
from jaxrl.runtime.signals import Signals
from jaxrl.runtime.snapshots import Snapshots
from jaxrl.runtime.state import State, write_checkpoint, write_weights
from jaxrl.runtime.tensorboard import Board

# Metrics stay on the device until they are logged, or until this many updates have piled up.
_MOST_PENDING = 500
_LEAST_ENTROPY = 0.1


class Jobs:
    """Writes a run's folder. Nothing here changes what the agent sees or learns."""

    def __init__(
        self,
        programs: Programs,
        state: State,
        folder: RunFolder,
        checkpoints: Snapshots,
        display: Display,
        signals: Signals,
        started: float,
    ) -> None:
        self._programs, self._state, self._folder = programs, state, folder
        self._checkpoints, self._display, self._signals = checkpoints, display, signals
        self._config, self._tally = programs.config, state.tally
        self._origin = started - state.tally.seconds
        self._frames_per_step = frames_per_step(self._config.env)
        self._pending: list[Metrics] = []
        self._collapsed = False
        self._saved: tuple | None = None
        self._logs = Logs(folder, state.tally.lines, display.warn)
        self._board = Board(folder, self.seconds) if self._config.run.tensorboard else None
        run = self._config.run
        self._periods = {
            "log": run.log_every,
            "evaluate": run.eval_every,
            "video": run.video_every,
            "save": run.save_every,
        }

    @property
    def seconds(self) -> float:
        """Time since the command began, plus that of the earlier commands that it continues."""
        return round(time.monotonic() - self._origin, 3)

    def add_game(self, outcome: Outcome) -> None:
        """Count and log a finished game."""
        self._tally.add_game(outcome)
        self._write("games", outcome._asdict() | {"debiased_score": self._tally.debiased_score})

    def add_update(self, metrics: Metrics) -> None:
        """Keep the metrics of an update, which may still be running."""
        self._pending.append(metrics)
        if len(self._pending) >= _MOST_PENDING:
            self._fetch_metrics()

    def due(self) -> bool:
        """Whether `run` has anything to do."""
        return any(self._tally.due(*job) for job in self._periods.items())

    def run(self) -> None:
        """Do each job whose period has passed."""
        tally = self._tally
        jobs = {"log": self._log, "evaluate": self._evaluate, "video": self._record}
        for name, job in jobs.items():
            if tally.due(name, self._periods[name]):
                job()
                tally.done[name] = tally.steps
        if tally.due("save", self._periods["save"]):
            tally.done["save"] = tally.steps  # first, so that the checkpoint knows of itself
            self.save()

    def log_last(self) -> None:
        """Close the log with the steps since its last line."""
        if self._tally.done.get("log", 0) < self._tally.steps:
            self._tally.done["log"] = self._tally.steps
            self._log()

    def save(self) -> None:
        """Write a checkpoint and the weights, unless nothing has happened since the last."""
        state, tally = self._state, self._tally
        self._fetch_metrics()
        tally.seconds, tally.lines = self.seconds, self._logs.commit()
        if self._saved == (tally.steps, tally.lines):
            return
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.learner.weights)):
            raise self._diverged("weights are")
        with_replay = self._config.run.save_replay
        self._checkpoints.save(
            tally.steps, lambda path: write_checkpoint(path, self._programs, state, with_replay)
        )
        Snapshots(self._folder.weights).save(tally.steps, lambda path: write_weights(path, state))
        self._saved = (tally.steps, tally.lines)

    def close(self) -> None:
        """Release the logs."""
        self._logs.close()
        if self._board:
            self._board.close()

    def _log(self) -> None:
        tally = self._tally
        self._fetch_metrics()
        scheduled = jax.device_get(
            self._programs.schedules(jax.device_put(tally.clock.as_floats()))
        )
        row = tally.report() | {name: value.item() for name, value in scheduled.items()}
        self._write("metrics", row)
        if row.get("entropy", np.inf) < _LEAST_ENTROPY and not self._collapsed:
            self._collapsed = True
            self._display.warn(
                f"The policy's entropy is {row['entropy']:.3f} at step {tally.steps:,}, so it has "
                "all but stopped exploring. Unless it already plays well, start again with a "
                "higher --entropy-weight or a lower --learning-rate."
            )
        if not self._config.run.eval_every and tally.games >= RECENT_GAMES:
            self._state.keep_as_best(self._own_weights, tally.score or 0.0, by="training")

    def _evaluate(self) -> None:
        steps = self._tally.steps
        with self._signals.abandoning():
            played = self._player().play(self._config.run.eval_games, seed=steps)
        result = summarize(self._config.env.game, played)
        self._write("evaluations", {"mean": result.mean, "scores": result.scores})
        self._state.keep_as_best(self._own_weights, result.mean, by="evaluation")
        self._display.say(f"Evaluation at step {steps:,}: {result}")

    def _record(self) -> None:
        steps = self._tally.steps
        self._folder.videos.mkdir(exist_ok=True)
        with self._signals.abandoning():
            (game,) = self._player().play(1, seed=steps, keep_moves=True)
            record(self._config.env, game, self._folder.videos / f"step-{steps}.mp4")

    def _player(self) -> Player:
        return Player(self._programs, self._own_weights())

    def _own_weights(self) -> Any:
        return self._programs.placement.copy_out(self._state.learner.weights)

    def _write(self, log: str, row: Row) -> None:
        steps = self._tally.steps
        row = {
            "step": steps,
            "frames": steps * self._frames_per_step,
            "seconds": self.seconds,
        } | row
        self._logs.write(log, row)
        if self._board and log != "games":
            self._board.write(log, row)

    def _fetch_metrics(self) -> None:
        pending, self._pending = self._pending, []
        for metrics in jax.device_get(pending):
            if not np.isfinite(metrics["loss"]):
                raise self._diverged("loss is")
            self._tally.add_update(metrics)

    def _diverged(self, what: str) -> JaxrlError:
        return JaxrlError(
            f"the {what} not finite at step {self._tally.steps:,}, so the run has stopped and "
            "nothing more was saved. Try a lower --learning-rate or another --scale"
        )
