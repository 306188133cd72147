"""The one training loop: act, learn, step the games, then any callbacks that are due."""

import contextlib
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from jaxrl.agents.interface import Clock, Plan
from jaxrl.devices import hosts
from jaxrl.envs.step import Outcome
from jaxrl.errors import Advice, DivergedError, JaxrlError
from jaxrl.training.callbacks import Callback, Run
from jaxrl.training.drivers import make_driver
from jaxrl.training.signals import Interrupted
from jaxrl.training.timing import Stopwatch

# Hosts tell each other of a failure as they do of a signal, whose numbers are lower.
_FAILED, _GAMES_FAILED = 1000, 1001


class Loop:
    """Advances a `State`. Without workers, only `seconds` depends on time or interruptions."""

    def __init__(self, run: Run, callbacks: Sequence[Callback], stopwatch: Stopwatch) -> None:
        self._run, self._callbacks, self._stopwatch = run, callbacks, stopwatch
        self._programs, self._state, self._signals = run.programs, run.state, run.signals
        self._config, self._counters = run.programs.config, run.state.counters
        self._ready = self._stopping = False
        self.fault: BaseException | None = None
        """The first failure of the games, a callback or a log. It stops the run like a signal."""
        self._last_loss: jax.Array | None = None
        self._driver = make_driver(run.programs, run.state, run.signals)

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
            if self._stopping or (self._signals.alone and (self._signals.received or self.fault)):
                raise Interrupted
            self._advance()
            self._run.display.update(counters.steps, counters.score)
            self._call_back()
            if self._ready:  # so that the times leave out warm-up and compilation
                self._stopwatch.follow(counters.steps)

    def _finished(self) -> bool:
        settings, counters = self._config.run, self._counters
        stopped = any(callback.stops for callback in self._callbacks)
        return (
            stopped or counters.steps >= settings.steps or counters.reached(settings.stop_at_score)
        )

    def _call_back(self) -> None:
        counters = self._counters
        for callback in self._callbacks:
            callback.check()
        due = [each for each in self._callbacks if counters.due(each.name, each.period)]
        if due:
            self._wait_for(self._last_loss, "learning")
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
        counters, earlier_loss = self._counters, self._last_loss
        try:
            actions = self._driver.act()
        except JaxrlError as fault:  # a worker's, which has changed nothing
            self.fault = fault
            raise Interrupted from None
        self._stopwatch.lap("acting")
        before = counters.clock
        counters.steps += self._config.env.num_envs
        plan = self._programs.plan(before, counters.clock)
        if not plan.waits:
            # JAX returns before the updates finish, so they run while the emulator does.
            self._learn(plan)
        # The device works in order, so these waits cost nothing but tell its jobs apart.
        self._wait_for(earlier_loss, "learning")
        self._wait_for(actions, "acting")
        self._finish_step(plan)

    def _finish_step(self, plan: Plan) -> None:
        """From the games' step on. A run that was saved as that failed resumes here."""
        counters, finished = self._counters, None
        with self._keeping_fault():
            finished = self._driver.step()
        self._stopwatch.lap("emulator")
        outcomes = self._share_news(finished)
        if plan.waits:
            self._learn(plan)
        before = counters.clock
        for outcome in outcomes:
            with self._keeping_fault():
                self._run.journal.add_game(outcome)
        if outcomes:
            self._learn(self._programs.plan(before, counters.clock))
        if counters.due("publish", self._config.driver.actor_period):
            counters.done["publish"] = counters.steps
            self._driver.publish()

    def _share_news(self, finished: list[Outcome] | None) -> list[Outcome]:
        """All hosts' finished games. `finished` is None if this host's games have failed."""
        if jax.process_count() > 1:
            # On CPUs, two programs' collectives in flight at once can take each other's data.
            self._wait_for((self._state.learner, self._last_loss), "learning")
        news = _FAILED if self.fault else self._signals.received or 0
        share = self._config.env.num_envs // jax.process_count()
        outcomes, news = hosts.share_news(
            finished or [], share, _GAMES_FAILED if finished is None else news
        )
        self._stopping |= bool(news)
        if news >= _FAILED:
            self.fault = self.fault or JaxrlError("another host has failed, and shows why")
        elif news:
            self._signals.received = news
        if news == _GAMES_FAILED:
            raise Interrupted
        return outcomes

    @contextlib.contextmanager
    def _keeping_fault(self) -> Iterator[None]:
        try:
            yield
        except (Interrupted, DivergedError):
            raise
        except BaseException as fault:  # even an environment's sys.exit
            self.fault = self.fault or fault

    def _learn(self, plan: Plan) -> None:
        state, programs = self._state, self._programs
        if plan.updates and not self._ready:
            self._ready = all(hosts.gather(programs.placement.fetch(programs.ready(state.memory))))
        if plan.updates and self._ready:
            self._update(plan)
        if plan.reset:
            state.learner = programs.reset(state.learner)
        if plan.update_target:
            state.learner = programs.update_target(state.learner)
        self._stopwatch.lap("learning")

    def _update(self, plan: Plan) -> None:
        state, counters, programs, driver = (
            self._state,
            self._counters,
            self._programs,
            self._driver,
        )
        if plan.waits:
            packet = programs.packet(driver.latest(), counters.clock)
            state.learner, state.memory = programs.prepare(state.learner, state.memory, packet)
        left, clock = plan.updates, programs.clock(counters.clock)
        lag = {"lag": np.float32(driver.lag())} if self._config.driver.lagged else {}
        while left:
            state.learner, state.memory, metrics, again = programs.learn(
                state.learner, state.memory, clock
            )
            counters.issued += 1
            left -= not (plan.repeats and jax.device_get(again))
            self._last_loss = metrics["loss"]
            self._run.journal.add_update(metrics | lag)
        if not self._config.driver.actor_period:
            driver.publish()

    def _wait_for(self, arrays: object, phase: str) -> None:
        jax.block_until_ready(arrays)
        self._stopwatch.lap(phase)
