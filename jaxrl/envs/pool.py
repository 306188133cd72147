"""The narrow interface that an emulator adapter implements."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl.envs.step import Spec


class Raw(NamedTuple):
    """An emulator's answer, for one environment or, with a leading axis, for several."""

    frame: Any
    reward: Any = 0.0
    game_over: Any = False
    timed_out: Any = False
    lives: Any = 0
    checksum: Any = 0
    """Of hidden state, where the emulator shows any. It verifies a restored game."""


class Pool(abc.ABC):
    """E environments, each with its own seed. A game starts only when it is asked for."""

    spec: Spec
    replayable = True
    """A game follows from its seed, its number and its actions alone."""

    @abc.abstractmethod
    def step(self, actions: np.ndarray, restart: np.ndarray) -> Raw:
        """Start the next game where `restart` [E] is set, and take `actions` [E] elsewhere."""

    @abc.abstractmethod
    def replay(self, games: np.ndarray, actions: Sequence[Sequence[int]]) -> Raw:
        """On an unused pool, start each environment's `games`-th game and take its actions."""

    @abc.abstractmethod
    def close(self) -> None:
        """Release threads and memory."""


class SubsetPool(Pool):
    """A pool whose environments can be started and stepped apart."""

    def __init__(self, spec: Spec, num_envs: int) -> None:
        self.spec = spec
        kinds = (np.float64, bool, bool, np.int32, np.int64)
        self._latest = Raw(spec.blank_step(num_envs).frame, *(np.zeros(num_envs, k) for k in kinds))

    @abc.abstractmethod
    def _start(self, ids: np.ndarray) -> Raw:
        """Start the next game in these environments."""

    @abc.abstractmethod
    def _act(self, ids: np.ndarray, actions: np.ndarray) -> Raw:
        """Take one action in each of these environments."""

    def _skip(self, ids: np.ndarray) -> None:
        """Pass over one game in these environments."""
        self._start(ids)

    def step(self, actions: np.ndarray, restart: np.ndarray) -> Raw:
        if (ids := np.flatnonzero(~restart)).size:
            self._keep(ids, self._act(ids, actions[ids]))
        if (ids := np.flatnonzero(restart)).size:
            self._keep(ids, self._start(ids))
        return self._copy()

    def replay(self, games: np.ndarray, actions: Sequence[Sequence[int]]) -> Raw:
        for game in range(1, games.max()):
            self._skip(np.flatnonzero(games > game))
        everyone = np.arange(len(games))
        self._keep(everyone, self._start(everyone))
        lengths = np.array([len(log) for log in actions])
        for t in range(lengths.max()):
            # A game that ends early has gone another way; the caller's check will find that.
            playing = ~(self._latest.game_over | self._latest.timed_out)
            if (ids := np.flatnonzero((lengths > t) & playing)).size:
                self._keep(ids, self._act(ids, np.array([actions[i][t] for i in ids.tolist()])))
        return self._copy()

    def _keep(self, ids: np.ndarray, raw: Raw) -> None:
        for latest, values in zip(self._latest, raw, strict=True):
            latest[ids] = values

    def _copy(self) -> Raw:
        # JAX on CPU may alias a NumPy array, so nothing handed out is ever written again.
        return Raw(*(values.copy() for values in self._latest))
