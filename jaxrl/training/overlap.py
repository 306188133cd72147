"""The driver that steps the games while the device acts and learns."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from jaxrl.devices.programs import Programs
from jaxrl.envs.halves import Halves, join_steps
from jaxrl.envs.step import Step
from jaxrl.training.drivers import Synchronous, seam
from jaxrl.training.state import State


class Overlapped(Synchronous):
    """Each half of the games has a thread, which waits for its actions and takes them.

    The agent acts for one half while the other is stepped, and learns while both are. Every
    program starts from the loop's thread in a fixed order, so a run repeats bit for bit.
    """

    def __init__(self, programs: Programs, state: State, games: Halves) -> None:
        super().__init__(programs, state)
        self._games, self._threads = games, [ThreadPoolExecutor(1) for _ in games.parts]
        self._moves: dict[int, tuple[int, Future]] = {}
        """The halves that are being stepped, each with the run's step that it will reach."""
        self._faults: dict[int, BaseException] = {}

    def act(self) -> None:
        programs, state, weights = self._programs, self._state, self._weights
        first = programs.packet(self._wait(0), state.counters.clock)
        state.actor, decision = programs.lead(weights, state.actor, first)
        self._send(0, decision.action)
        second = programs.packet(self._wait(1), state.counters.clock)
        state.actor, state.memory, actions = programs.follow(
            weights, state.actor, state.memory, (first, second), decision
        )
        self._send(1, actions)

    def step(self) -> None:
        for fault in self._faults.values():
            raise fault

    def settle(self) -> None:
        self._wait(0)
        self._wait(1)
        self.step()

    def latest(self) -> Step:
        return join_steps(map(self._wait, (0, 1)))

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown()
        self._games.close()

    def _send(self, half: int, actions: jax.Array) -> None:
        def move() -> Any:
            return self._games.parts[half].step(self._programs.placement.fetch(actions))

        if half not in self._faults:
            steps = self._state.counters.steps + self._programs.config.env.num_envs
            self._moves[half] = steps, self._threads[half].submit(move)

    def _wait(self, half: int) -> Step:
        games = self._games.parts[half]
        if half in self._moves:
            steps, move = self._moves.pop(half)
            if (fault := move.exception()) is None:
                self._ended += [(steps, g._replace(env=2 * g.env + half)) for g in games.finished]
            else:
                self._faults[half] = fault
        return seam(games.latest) if half in self._faults else games.latest
