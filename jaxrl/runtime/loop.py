"""The one training loop: act, learn, step the games, then any periodic jobs."""

import contextlib
import time
from collections.abc import Callable

import jax
import numpy as np

from jaxrl.agents.agent import Metrics, Plan
from jaxrl.envs.make import frames_per_step
from jaxrl.errors import JaxrlError
from jaxrl.runtime.config import RECENT_GAMES
from jaxrl.runtime.display import Display, warn
from jaxrl.runtime.evaluation import Player, summarize
from jaxrl.runtime.folder import RunFolder
from jaxrl.runtime.logs import Logs, Row
from jaxrl.runtime.programs import Programs
from jaxrl.runtime.recording import record
from jaxrl.runtime.signals import Interrupted, Signals
from jaxrl.runtime.snapshots import Snapshots
from jaxrl.runtime.state import State, write_checkpoint, write_weights
from jaxrl.runtime.tensorboard import Board

# Metrics stay on the device until they are logged, or until this many updates have piled up.
_MOST_PENDING = 500


class Loop:
    """Advances a `State`. Nothing but `seconds` depends on the time or on interruptions."""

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
        self._ready = False
        self._saved: tuple | None = None
        self._logs = Logs(folder, state.tally.lines, warn)
        self._board = Board(folder, self.seconds) if self._config.run.tensorboard else None

    @property
    def seconds(self) -> float:
        """Time since the command began, plus that of the earlier commands that it continues."""
        return round(time.monotonic() - self._origin, 3)

    def run(self) -> None:
        """Train to the last step, the target score or a signal, then save."""
        run, tally = self._config.run, self._tally
        with self._display.progress(tally.steps, run.steps), contextlib.suppress(Interrupted):
            self._run_jobs()  # a signal may have cut them short before a resume
            while tally.steps < run.steps and not tally.reached(run.stop_at_score):
                if self._signals.received:
                    raise Interrupted
                self._advance()
                self._display.update(tally.steps, tally.score)
                self._run_jobs()
            if tally.done.get("log", 0) < tally.steps:
                tally.done["log"] = tally.steps
                self._log()
        self.save()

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
        self._checkpoints.save(tally.steps, lambda path: write_checkpoint(path, state, with_replay))
        Snapshots(self._folder.weights).save(tally.steps, lambda path: write_weights(path, state))
        self._saved = (tally.steps, tally.lines)

    def close(self) -> None:
        """Release the logs and the games."""
        self._logs.close()
        if self._board:
            self._board.close()
        self._state.games.close()

    def _advance(self) -> None:
        state, tally, programs = self._state, self._tally, self._programs
        before, games = tally.clock, state.games
        state.actor, state.memory, actions = programs.collect(
            state.learner.weights, state.actor, state.memory, games.latest, before.as_floats()
        )
        actions = np.asarray(actions)
        tally.steps += len(actions)
        # JAX returns before the updates finish, so they run while the emulator does.
        self._learn(programs.plan(before, tally.clock))
        games.step(actions)

        before = tally.clock
        for outcome in games.finished:
            tally.add_game(outcome)
            self._write("games", outcome._asdict() | {"debiased_score": tally.debiased_score})
        if games.finished:
            self._learn(programs.plan(before, tally.clock))

    def _learn(self, plan: Plan) -> None:
        state, programs, clock = self._state, self._programs, self._tally.clock.as_floats()
        if plan.updates and not self._ready:
            self._ready = bool(programs.ready(state.memory))
        left = plan.updates if self._ready else 0
        while left:
            state.learner, state.memory, metrics, again = programs.learn(
                state.learner, state.memory, clock
            )
            left -= not (plan.repeats and bool(again))
            self._pending.append(metrics)
            if len(self._pending) >= _MOST_PENDING:
                self._fetch_metrics()
        if plan.refresh:
            state.learner = programs.refresh(state.learner)

    def _run_jobs(self) -> None:
        run, tally = self._config.run, self._tally
        jobs: list[tuple[str, int, Callable[[], None]]] = [
            ("log", run.log_every, self._log),
            ("evaluate", run.eval_every, self._evaluate),
            ("video", run.video_every, self._record),
        ]
        for name, period, job in jobs:
            if tally.due(name, period):
                job()
                tally.done[name] = tally.steps
        if tally.due("save", run.save_every):
            tally.done["save"] = tally.steps  # first, so that the checkpoint knows of itself
            self.save()

    def _log(self) -> None:
        tally = self._tally
        self._fetch_metrics()
        scheduled = jax.device_get(self._programs.schedules(tally.clock.as_floats()))
        self._write("metrics", tally.report() | {k: v.item() for k, v in scheduled.items()})
        if not self._config.run.eval_every and tally.games >= RECENT_GAMES:
            self._state.keep_as_best(tally.score or 0.0, by="training")

    def _evaluate(self) -> None:
        steps = self._tally.steps
        with self._signals.abandoning():
            played = self._player().play(self._config.run.eval_games, seed=steps)
        result = summarize(self._config.env.game, played)
        self._write("evaluations", {"mean": result.mean, "scores": result.scores})
        self._state.keep_as_best(result.mean, by="evaluation")
        self._display.say(f"Evaluation at step {steps:,}: {result}")

    def _record(self) -> None:
        steps = self._tally.steps
        self._folder.videos.mkdir(exist_ok=True)
        with self._signals.abandoning():
            (game,) = self._player().play(1, seed=steps, keep_moves=True)
            record(self._config.env, game, self._folder.videos / f"step-{steps}.mp4")

    def _player(self) -> Player:
        return Player(self._programs, self._state.learner.weights)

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
