"""The one training loop: act, learn, step the games, then any callbacks that are due."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxrl.agents.interface import Plan
from jaxrl.devices import hosts
from jaxrl.training.callbacks import Callback, Run
from jaxrl.training.drivers import make_driver
from jaxrl.training.signals import Interrupted
from jaxrl.training.timing import Stopwatch


class Loop:
    """Advances a `State`. Without workers, only `seconds` depends on time or interruptions."""

    def __init__(self, run: Run, callbacks: Sequence[Callback], stopwatch: Stopwatch) -> None:
        self._run, self._callbacks, self._stopwatch = run, callbacks, stopwatch
        self._programs, self._state, self._signals = run.programs, run.state, run.signals
        self._config, self._counters = run.programs.config, run.state.counters
        self._ready = self._stopping = False
        self._last_loss: jax.Array | None = None
        self._driver = make_driver(run.programs, run.state, run.signals)

    def run(self) -> None:
        """Train to the last step, the target score or a signal, then end each callback."""
        interrupted = False
        try:
            with self._run.display.progress(self._counters.steps, self._config.run.steps):
                self._train()
        except Interrupted:
            interrupted = True
        for callback in self._callbacks:
            callback.on_end(self._run, interrupted)

    def close(self) -> None:
        """Release the games."""
        self._driver.close()

    def _train(self) -> None:
        settings, counters = self._config.run, self._counters
        self._call_back()  # a signal may have cut them short before a resume
        while counters.steps < settings.steps and not counters.reached(settings.stop_at_score):
            if self._stopping or (self._signals.alone and self._signals.received):
                raise Interrupted
            self._advance()
            self._run.display.update(counters.steps, counters.score)
            self._call_back()
            if self._ready:  # so that the times leave out warm-up and compilation
                self._stopwatch.follow(counters.steps)

    def _call_back(self) -> None:
        counters = self._counters
        due = [each for each in self._callbacks if counters.due(each.name, each.period)]
        if due:
            self._wait_for(self._last_loss, "learning")
        for callback in due:
            before = dict(counters.done)
            counters.done[callback.name] = counters.steps  # first, so a checkpoint knows of itself
            try:
                callback(self._run)
            except Interrupted:
                counters.done = before  # the resume makes up for it
                raise

    def _advance(self) -> None:
        counters, programs, driver = self._counters, self._programs, self._driver
        before, envs, earlier_loss = counters.clock, self._config.env.num_envs, self._last_loss
        actions = driver.act()
        self._stopwatch.lap("acting")
        counters.steps += envs
        plan = programs.plan(before, counters.clock)
        if not plan.waits:
            # JAX returns before the updates finish, so they run while the emulator does.
            self._learn(plan)
        # The device works in order, so these waits cost nothing but tell its jobs apart.
        self._wait_for(earlier_loss, "learning")
        self._wait_for(actions, "acting")
        finished = driver.step()
        self._stopwatch.lap("emulator")
        if plan.waits:
            self._learn(plan)

        if jax.process_count() > 1:
            # On CPUs, two programs' collectives in flight at once can take each other's data.
            self._wait_for((self._state.learner, self._last_loss), "learning")
        share, signal = envs // jax.process_count(), self._signals.received or 0
        finished, signal = hosts.share_news(finished, share, signal)
        if signal:
            self._signals.received, self._stopping = signal, True
        before = counters.clock
        for outcome in finished:
            self._run.journal.add_game(outcome)
        if finished:
            self._learn(programs.plan(before, counters.clock))
        if counters.due("publish", self._config.driver.actor_period):
            counters.done["publish"] = counters.steps
            driver.publish()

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
