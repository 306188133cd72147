"""The narrow interface that an emulator adapter implements."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl.envs.step import Spec

Progress = Callable[[int, int], None]
"""Is told how much is done, and of how much."""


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
    seeds_every_game = False
    """Each game is an epoch (see `History`), because a fresh seed costs nothing."""

    @abc.abstractmethod
    def step(self, actions: np.ndarray, restart: np.ndarray) -> Raw:
        """Start the next game where `restart` [E] is set, and take `actions` [E] elsewhere."""

    @abc.abstractmethod
    def reseed(self, ids: np.ndarray, epochs: np.ndarray) -> None:
        """These environments' next games follow from their seeds and these epochs alone."""

    @abc.abstractmethod
    def close(self) -> None:
        """Release threads and memory."""

    def numbers(self, env: int) -> dict[str, float]:
        """Whatever else an environment reported at its latest step."""
        return {}

    def replay(self, epochs: np.ndarray, moves: Sequence[Sequence[int]], progress: Progress) -> Raw:
        """On an unused pool, begin each environment's epoch and make its moves."""
        # Those with fewer moves join late, so that all end together.
        counts = np.array([len(log) for log in moves])
        done, total = 0, int(counts.sum())
        for left in range(counts.max(), 0, -1):
            if (joining := np.flatnonzero(counts == left)).size:
                self.reseed(joining, epochs[joining])
            now = np.array([log[-left] if len(log) >= left else 0 for log in moves])
            raw = self._step_some(counts >= left, np.where(now < 0, ~now, now), now < 0)
            done += int((counts >= left).sum())
            progress(done, total)
        return raw

    @abc.abstractmethod
    def _step_some(self, chosen: np.ndarray, actions: np.ndarray, restart: np.ndarray) -> Raw:
        """As `step`, where what becomes of the environments not `chosen` [E] does not matter."""


class SubsetPool(Pool):
    """A pool whose environments can be started and stepped apart."""

    def __init__(self, spec: Spec, num_envs: int) -> None:
        self.spec = spec
        kinds = (np.float64, bool, bool, np.int32, np.int64)
        self._latest = Raw(spec.blank_step(num_envs).frame, *(np.zeros(num_envs, k) for k in kinds))

    @abc.abstractmethod
    def _start(self, ids: np.ndarray) -> None:
        """Start the next game in these environments, and `_keep` their answers."""

    @abc.abstractmethod
    def _act(self, ids: np.ndarray, actions: np.ndarray) -> None:
        """Take one action in each of these environments, and `_keep` their answers."""

    def step(self, actions: np.ndarray, restart: np.ndarray) -> Raw:
        return self._move(~restart, actions, restart)

    def _step_some(self, chosen: np.ndarray, actions: np.ndarray, restart: np.ndarray) -> Raw:
        # A game that ends early has gone another way, which the caller's check will find.
        playing = ~(self._latest.game_over | self._latest.timed_out)
        return self._move(chosen & playing & ~restart, actions, chosen & restart)

    def _move(self, acting: np.ndarray, actions: np.ndarray, starting: np.ndarray) -> Raw:
        # JAX on CPU may alias a NumPy array, so nothing handed out is ever written again.
        frame, *rest = self._latest
        frame = np.empty_like(frame) if (acting | starting).all() else frame.copy()
        self._latest = Raw(frame, *(values.copy() for values in rest))
        if (ids := np.flatnonzero(acting)).size:
            self._act(ids, actions[ids])
        if (ids := np.flatnonzero(starting)).size:
            self._start(ids)
        return self._latest

    def _keep(self, ids: np.ndarray, raw: Raw) -> None:
        for latest, values in zip(self._latest, raw, strict=True):
            latest[ids] = values
