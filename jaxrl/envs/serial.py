"""A `Pool` of environments that are stepped one after another in Python."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from jaxrl.envs.pool import Raw, SubsetPool
from jaxrl.envs.step import Spec


class Single(Protocol):
    """One environment whose games are numbered."""

    spec: Spec

    def start(self, game: int) -> Raw:
        """Start game 1, 2, ...; numbers only rise, but may jump."""

    def act(self, action: int) -> Raw:
        """Take one action."""

    def numbers(self) -> dict[str, float]:
        """Those in the latest step's `info`."""

    def close(self) -> None:
        """Release what it holds."""


class SerialPool(SubsetPool):
    """Runs Gymnasium environments and toy tasks, which seed each game by its number."""

    seeds_every_game = True

    def __init__(self, singles: Sequence[Single]) -> None:
        super().__init__(singles[0].spec, len(singles))
        self._singles = singles
        self._games = np.zeros(len(singles), int)

    def reseed(self, ids: np.ndarray, epochs: np.ndarray) -> None:
        self._games[ids] = epochs

    def numbers(self, env: int) -> dict[str, float]:
        return self._singles[env].numbers()

    def close(self) -> None:
        for single in self._singles:
            single.close()

    def _start(self, ids: np.ndarray) -> None:
        self._games[ids] += 1
        self._keep_each(ids, (self._singles[i].start(int(self._games[i])) for i in ids))

    def _act(self, ids: np.ndarray, actions: np.ndarray) -> None:
        pairs = zip(ids.tolist(), actions.tolist(), strict=True)
        self._keep_each(ids, (self._singles[i].act(action) for i, action in pairs))

    def _keep_each(self, ids: np.ndarray, answers: Iterable[Raw]) -> None:
        self._keep(ids, Raw(*zip(*answers, strict=True)))
