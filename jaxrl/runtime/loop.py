"""The one training loop: act, learn, step the games, then any periodic jobs."""

import contextlib

import jax
import numpy as np

from jaxrl.agents.agent import Plan
from jaxrl.runtime import hosts
from jaxrl.runtime.display import Display
from jaxrl.runtime.drivers import make_driver
from jaxrl.runtime.jobs import Jobs
from jaxrl.runtime.programs import Programs
from jaxrl.runtime.signals import Interrupted, Signals
from jaxrl.runtime.state import State
from jaxrl.runtime.timing import Stopwatch


class Loop:
    """Advances a `State`. Nothing but `seconds` depends on the time or on interruptions."""

    def __init__(
        self, programs: Programs, state: State, jobs: Jobs, signals: Signals, stopwatch: Stopwatch
    ) -> None:
        self._programs, self._state, self._jobs = programs, state, jobs
        self._signals, self._stopwatch = signals, stopwatch
        self._config, self._tally = programs.config, state.tally
        self._ready = self._stopping = False
        self._last_loss: jax.Array | None = None
        self._driver = make_driver(programs, state, signals)

    def run(self, display: Display) -> None:
        """Train to the last step, the target score or a signal, then save."""
        run, tally, jobs = self._config.run, self._tally, self._jobs
        with display.progress(tally.steps, run.steps), contextlib.suppress(Interrupted):
            jobs.run()  # a signal may have cut them short before a resume
            while tally.steps < run.steps and not tally.reached(run.stop_at_score):
                if self._stopping or (self._signals.alone and self._signals.received):
                    raise Interrupted
                self._advance()
                display.update(tally.steps, tally.score)
                if jobs.due():
                    self._wait_for(self._last_loss, "learning")
                    jobs.run()
                if self._ready:  # so that the times leave out warm-up and compilation
                    self._stopwatch.follow(tally.steps)
            jobs.log_last()
        jobs.save()

    def close(self) -> None:
        """Release the games."""
        self._driver.close()

    def _advance(self) -> None:
        tally, programs, driver = self._tally, self._programs, self._driver
        before, envs, earlier_loss = tally.clock, self._config.env.num_envs, self._last_loss
        actions = driver.act()
        self._stopwatch.lap("acting")
        tally.steps += envs
        plan = programs.plan(before, tally.clock)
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
        before = tally.clock
        for outcome in finished:
            self._jobs.add_game(outcome)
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
        self._stopwatch.lap("learning")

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
            self._last_loss = metrics["loss"]
            self._jobs.add_update(metrics | lag)
        if not self._config.driver.actor_period:
            driver.publish()

    def _wait_for(self, arrays: object, phase: str) -> None:
        jax.block_until_ready(arrays)
        self._stopwatch.lap(phase)
