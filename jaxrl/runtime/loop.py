"""The one training loop: act, learn, step the games, then any periodic jobs."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrl.agents.agent import Metrics, Plan
from jaxrl.envs.make import frames_per_step
from jaxrl.errors import JaxrlError
from jaxrl.runtime import hosts
from jaxrl.runtime.config import RECENT_GAMES
from jaxrl.runtime.display import Display
from jaxrl.runtime.drivers import make_driver
from jaxrl.runtime.evaluation import Player, summarize
from jaxrl.runtime.folder import RunFolder
from jaxrl.runtime.logs import Logs, Row
from jaxrl.runtime.programs import Programs
from jaxrl.runtime.recording import record
from jaxrl.runtime.signals import Interrupted, Signals
from jaxrl.runtime.snapshots import Snapshots
from jaxrl.runtime.state import State, write_checkpoint, write_weights
from jaxrl.runtime.tensorboard import Board
from jaxrl.runtime.timing import Stopwatch, Trace

# Metrics stay on the device until they are logged, or until this many updates have piled up.
_MOST_PENDING = 500
_LEAST_ENTROPY = 0.1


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
        self._ready = self._stopping = self._collapsed = False
        self._saved: tuple | None = None
        self._logs = Logs(folder, state.tally.lines, display.warn)
        self._board = Board(folder, self.seconds) if self._config.run.tensorboard else None
        self._driver = make_driver(programs, state, signals)
        self.stopwatch = Stopwatch()
        self._trace = Trace(folder.profile, self._config.run.profile_steps)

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
                if self._stopping or (self._signals.alone and self._signals.received):
                    raise Interrupted
                self._advance()
                self._display.update(tally.steps, tally.score)
                self._run_jobs()
                self._time()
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
        self._trace.close()
        self._logs.close()
        if self._board:
            self._board.close()
        self._driver.close()

    def _advance(self) -> None:
        tally, programs, driver = self._tally, self._programs, self._driver
        before, envs = tally.clock, self._config.env.num_envs
        lap, updating = self.stopwatch.lap, self._pending[-1:]
        actions = driver.act()
        lap("acting")
        tally.steps += envs
        plan = programs.plan(before, tally.clock)
        if not plan.waits:
            # JAX returns before the updates finish, so they run while the emulator does.
            self._learn(plan)
        # The device works in order, so these waits cost nothing but tell its jobs apart.
        self._wait_for(updating)
        jax.block_until_ready(actions)
        lap("acting")
        finished = driver.step()
        lap("emulator")
        if plan.waits:
            self._learn(plan)

        if jax.process_count() > 1:
            # On CPUs, two programs' collectives in flight at once can take each other's data.
            jax.block_until_ready((self._state.learner, self._pending[-1:]))
            lap("learning")
        share, signal = envs // jax.process_count(), self._signals.received or 0
        finished, signal = hosts.share_news(finished, share, signal)
        if signal:
            self._signals.received, self._stopping = signal, True
        before = tally.clock
        for outcome in finished:
            tally.add_game(outcome)
            self._write("games", outcome._asdict() | {"debiased_score": tally.debiased_score})
        if finished:
            self._learn(programs.plan(before, tally.clock))
        if tally.due("publish", self._config.driver.actor_period):
            tally.done["publish"] = tally.steps
            driver.publish()

    def _learn(self, plan: Plan) -> None:
        state, programs = self._state, self._programs
        if plan.updates and not self._ready:
            self._ready = all(hosts.gather(programs.placement.fetch(programs.ready(state.memory))))
        if plan.updates and self._ready:
            self._update(plan)
        if plan.refresh:
            state.learner = programs.refresh(state.learner)
        self.stopwatch.lap("learning")

    def _wait_for(self, updates: list[Metrics]) -> None:
        jax.block_until_ready([metrics["loss"] for metrics in updates])
        self.stopwatch.lap("learning")

    def _time(self) -> None:
        """Timing starts after the first update, so that it leaves out warm-up and compilation."""
        if self._ready:
            self._trace.follow(self._tally.steps)
            if not self.stopwatch.running:
                self.stopwatch.start()
        self.stopwatch.lap("other")

    def _update(self, plan: Plan) -> None:
        state, tally, programs, driver = self._state, self._tally, self._programs, self._driver
        if plan.waits:
            packet = programs.packet(driver.latest(), tally.clock)
            state.learner, state.memory = programs.prepare(state.learner, state.memory, packet)
        left, clock = plan.updates, programs.clock(tally.clock)
        lag = {"lag": np.float32(driver.lag())} if self._config.driver.lagged else {}
        while left:
            state.learner, state.memory, metrics, again = programs.learn(
                state.learner, state.memory, clock
            )
            tally.issued += 1
            left -= not (plan.repeats and jax.device_get(again))
            self._pending.append(metrics | lag)
            if len(self._pending) >= _MOST_PENDING:
                self._fetch_metrics()
        if not self._config.driver.actor_period:
            driver.publish()

    def _run_jobs(self) -> None:
        run, tally = self._config.run, self._tally
        jobs: list[tuple[str, int, Callable[[], None]]] = [
            ("log", run.log_every, self._log),
            ("evaluate", run.eval_every, self._evaluate),
            ("video", run.video_every, self._record),
        ]
        if any(tally.due(name, period) for name, period, _ in jobs):
            self._wait_for(self._pending[-1:])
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
