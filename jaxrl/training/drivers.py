"""What plays for the loop, and the plainest way: in the learner's own thread.

`overlap.py` and `workers.py` have the others. All hand the loop one step of every environment at a
time, so an agent's replay ratio and schedules are the same under each.
"""

import abc
from typing import Any

import jax
import numpy as np

from jaxrl.devices.placement import copy
from jaxrl.devices.programs import Programs
from jaxrl.envs.games import Games
from jaxrl.envs.step import Ended, Step
from jaxrl.training.state import State


class Driver(abc.ABC):
    """Call `act` and `step` in turn."""

    def __init__(self, programs: Programs, state: State) -> None:
        self._programs, self._state, self._ended = programs, state, list[Ended]()

    @abc.abstractmethod
    def act(self) -> Any:
        """Start to choose the actions and store the step. Returns any arrays to wait for."""

    @abc.abstractmethod
    def step(self) -> None:
        """Take those actions, unless another thread does. Raises any failure of the games."""

    @abc.abstractmethod
    def latest(self) -> Step:
        """The step that they led to."""

    def settle(self) -> None:  # noqa: B027 (only one driver leaves a step unfinished)
        """Wait until they have been taken, and raise any failure."""

    def finished(self) -> list[Ended]:
        """The games that have ended since this was last called."""
        ended, self._ended = self._ended, []
        return ended

    @abc.abstractmethod
    def publish(self) -> None:
        """Let the actor have the learner's present weights."""

    @abc.abstractmethod
    def lag(self) -> int:
        """The updates made since the weights that played. Call it once for each round of them."""

    @abc.abstractmethod
    def close(self) -> None:
        """Release the games."""


class Synchronous(Driver):
    """Acts with the learner's weights, or a copy that is taken at fixed steps, so a run repeats."""

    @property
    def _weights(self) -> Any:
        return self._state.acting or self._state.learner.weights

    def publish(self) -> None:
        state = self._state
        if state.acting:
            state.acting = copy(state.learner.weights)
            state.counters.published = state.counters.issued

    def lag(self) -> int:
        counters = self._state.counters
        return counters.issued - counters.published if self._state.acting else 0


class Inline(Synchronous):
    """Acts for all the games, and then steps them."""

    def __init__(self, programs: Programs, state: State, games: Games) -> None:
        super().__init__(programs, state)
        self._games, self._failed = games, False
        self._actions: Any = None

    def act(self) -> jax.Array:
        programs, state = self._programs, self._state
        packet = programs.packet(self.latest(), state.counters.clock)
        state.actor, state.memory, self._actions = programs.collect(
            self._weights, state.actor, state.memory, packet
        )
        return self._actions

    def step(self) -> None:
        if self._failed:
            return
        games, self._failed = self._games, True
        pending = games.pending
        games.step(self._programs.placement.fetch(self._actions) if pending is None else pending)
        self._failed = False
        self._ended += [(self._state.counters.steps, game) for game in games.finished]

    def latest(self) -> Step:
        return seam(self._games.latest) if self._failed else self._games.latest

    def close(self) -> None:
        self._games.close()


def seam(step: Step) -> Step:
    """What failed games show until all hosts have heard of it: a step that is no transition."""
    zero, no = np.zeros_like(step.reward), np.zeros_like(step.first)
    return Step(step.frame, zero, zero, ~no, no, no, no, no)
