"""The one training loop: act, learn, step the games, then any callbacks that are due."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from jaxrl.agents.interface import Clock, Plan
from jaxrl.devices import hosts
from jaxrl.envs.halves import Halves
from jaxrl.envs.step import Ended
from jaxrl.errors import Advice, DivergedError, JaxrlError
from jaxrl.training.callbacks import Callback, Run
from jaxrl.training.drivers import Driver, Inline
from jaxrl.training.meetings import meeting_period
from jaxrl.training.overlap import Overlapped
from jaxrl.training.signals import Interrupted
from jaxrl.training.timing import Stopwatch
from jaxrl.training.workers import Workers

# Hosts tell each other of a failure as they do of a signal, whose numbers are lower.
_FAILED, _GAMES_FAILED = 1000, 1001


class Loop:
    """Advances a `State`. Without workers, only `seconds` depends on time or interruptions."""

    def __init__(self, run: Run, callbacks: Sequence[Callback], stopwatch: Stopwatch) -> None:
        self._run, self._callbacks, self._stopwatch = run, callbacks, stopwatch
        self._programs, self._state, self._signals = run.programs, run.state, run.signals
        self._config, self._counters = run.programs.config, run.state.counters
        self._ready = self._stopping = self._games_failed = False
        self.fault: BaseException | None = None
        """The first failure of the games, a callback or a log. It stops the run like a signal."""
        self._last_metrics: object = None
        self._driver, self._period = _make_driver(run), meeting_period(self._config)

    def run(self) -> None:
        """Train to the end, the target score, a signal or a `fault`, and end the callbacks."""
        interrupted = False
        try:
            with self._run.display.progress(self._counters.steps, self._config.run.steps):
                self._train()
        except Interrupted:
            interrupted = True
        try:
            for callback in self._callbacks:
                with contextlib.nullcontext() if callback.essential else self._keeping_fault():
                    callback.on_end(self._run, interrupted)
        except JaxrlError as error:
            if self.fault is not None:
                error.add_note(Advice(f"The run had stopped for another error: {self.fault}"))
            raise

    def close(self) -> None:
        """Release the games."""
        self._driver.close()

    def _train(self) -> None:
        counters = self._counters
        if self._state.games and self._state.games.pending is not None:
            before = Clock(counters.steps - self._config.env.num_envs, counters.games)
            self._finish_step(self._programs.plan(before, counters.clock))
        self._call_back()  # a signal may have cut them short before a resume
        while not self._finished():
            # Several hosts stop only once they have all heard why.
            if self._signals.alone and (self._signals.received or self.fault):
                self._count(self._meet())
            if self._stopping:
                raise Interrupted
            self._advance()
            self._run.display.update(counters.steps, counters.score)
            self._call_back()
            if self._ready:  # so that the times leave out warm-up and compilation
                self._stopwatch.follow(counters.steps)

    def _finished(self) -> bool:
        settings, counters = self._config.run, self._counters
        stopped = any(callback.stops for callback in self._callbacks)
        reached = self._on_the_beat() and counters.reached(settings.stop_at_score)
        return stopped or reached or counters.steps >= settings.steps

    def _due_callbacks(self) -> list[Callback]:
        return [each for each in self._callbacks if self._counters.due(each.name, each.period)]

    def _call_back(self) -> None:
        for callback in self._callbacks:
            callback.check()
        if due := self._due_callbacks():
            self._wait_for(self._last_metrics, "learning")
        for callback in due:
            with contextlib.nullcontext() if callback.essential else self._keeping_fault():
                self._call(callback)

    def _call(self, callback: Callback) -> None:
        counters, before = self._counters, dict(self._counters.done)
        counters.done[callback.name] = counters.steps  # first, so a checkpoint knows of itself
        try:
            callback(self._run)
        except BaseException:
            counters.done = before  # the resume makes up for it
            raise
        self._stopwatch.lap(callback.phase)

    def _advance(self) -> None:
        counters, earlier_metrics = self._counters, self._last_metrics
        after = Clock(counters.steps + self._config.env.num_envs, counters.games)
        plan = self._programs.plan(counters.clock, after)
        # Sent now, so that nothing stands between the acting and the updates.
        clock = self._programs.clock(after) if plan.updates and not plan.waits else None
        try:
            actions = self._driver.act()
        except JaxrlError as fault:  # a worker's, which has changed nothing
            self.fault = fault
            raise Interrupted from None
        self._stopwatch.lap("emulator" if self._config.driver.overlap else "acting")
        counters.steps = after.steps
        if not plan.waits:
            # JAX returns before the updates finish, so they run while the emulator does.
            self._learn(plan, clock)
        if not self._config.driver.overlap:
            # The device works in order, so these waits cost nothing but tell its jobs apart.
            self._wait_for(earlier_metrics, "learning")
            self._wait_for(actions, "acting")
        self._finish_step(plan)

    def _finish_step(self, plan: Plan) -> None:
        """From the games' step on. A run that was saved as that failed resumes here."""
        counters = self._counters
        self._play(self._driver.step)
        self._stopwatch.lap("emulator")
        ended = self._meet() if self._meeting_due() else []
        if plan.then_prepare or (plan.waits and plan.updates):
            self._prepare()
        if plan.waits:
            self._learn(plan)
        before = counters.clock
        self._count(ended)
        if ended:
            self._learn(self._programs.plan(before, counters.clock))
        if counters.due("publish", self._config.driver.actor_period):
            counters.done["publish"] = counters.steps
            self._driver.publish()

    def _play(self, move: Callable[[], None]) -> None:
        failed_before, self._games_failed = self._games_failed, True
        with self._keeping_fault():
            move()
            self._games_failed = failed_before

    def _count(self, ended: list[Ended]) -> None:
        for game in ended:
            with self._keeping_fault():
                self._run.journal.add_game(*game)

    def _on_the_beat(self) -> bool:
        """Whether this step has a meeting, however the run is logged, saved or interrupted."""
        return self._counters.steps // self._config.env.num_envs % self._period == 0

    def _meeting_due(self) -> bool:
        return (
            self._on_the_beat()
            or self._counters.steps >= self._config.run.steps
            or bool(self._due_callbacks())
        )

    def _meet(self) -> list[Ended]:
        """Wait for the games and the hosts. Returns the games ended since the last meeting."""
        self._play(self._driver.settle)
        self._stopwatch.lap("emulator")
        if jax.process_count() > 1:
            # On CPUs, two programs' collectives in flight at once can take each other's data.
            self._wait_for((self._state.learner, self._last_metrics), "learning")
        news = _FAILED if self.fault else self._signals.received or 0
        share = self._config.env.num_envs // jax.process_count()
        ended, news = hosts.share_news(
            self._driver.finished(), share, _GAMES_FAILED if self._games_failed else news
        )
        self._stopping |= bool(news)
        if news >= _FAILED:
            self.fault = self.fault or JaxrlError("another host has failed, and shows why")
        elif news:
            self._signals.received = news
        if news == _GAMES_FAILED:
            if self._period > 1 or self._config.driver.overlap:
                self._state.games = None  # the run has gone on without them
                self._count(ended)
            raise Interrupted
        return ended

    @contextlib.contextmanager
    def _keeping_fault(self) -> Iterator[None]:
        try:
            yield
        except (Interrupted, DivergedError):
            raise
        except BaseException as fault:  # even an environment's sys.exit
            self.fault = self.fault or fault

    def _prepare(self) -> None:
        state, programs = self._state, self._programs
        packet = programs.packet(self._driver.latest(), self._counters.clock)
        state.learner, state.memory = programs.prepare(state.learner, state.memory, packet)
        self._stopwatch.lap("learning")

    def _learn(self, plan: Plan, clock: jax.Array | None = None) -> None:
        state, programs = self._state, self._programs
        if plan.updates and not self._ready:
            self._ready = all(hosts.gather(programs.placement.fetch(programs.ready(state.memory))))
        if plan.updates and self._ready:
            self._update(plan, programs.clock(self._counters.clock) if clock is None else clock)
        if plan.reset:
            state.learner = programs.reset(state.learner)
        if plan.update_target:
            state.learner = programs.update_target(state.learner)
        self._stopwatch.lap("learning")

    def _update(self, plan: Plan, clock: jax.Array) -> None:
        state, programs, settings = self._state, self._programs, self._config.driver
        left, copied = plan.updates, settings.workers or settings.actor_period
        shared = {"lag": np.float32(self._driver.lag())} if copied else {}
        while left:
            states = state.learner, state.memory, clock
            if programs.scans and not plan.repeats:
                state.learner, state.memory, metrics = programs.round(left)(*states)
                made = done = left
            else:
                state.learner, state.memory, metrics, again = programs.learn(*states)
                made, done = 1, not (plan.repeats and jax.device_get(again))
            left -= done
            self._counters.issued += made
            self._last_metrics = metrics
            self._run.journal.add_updates(metrics, shared)
        if not settings.actor_period:
            self._driver.publish()

    def _wait_for(self, arrays: object, phase: str) -> None:
        jax.block_until_ready(arrays)
        self._stopwatch.lap(phase)


def _make_driver(run: Run) -> Driver:
    games = run.state.games
    if games is None:
        return Workers(run.programs, run.state, run.signals)
    if isinstance(games, Halves):
        return Overlapped(run.programs, run.state, games)
    return Inline(run.programs, run.state, games)
