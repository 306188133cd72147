"""A `Pool` of environments that are stepped one after another in Python."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from jaxrl.envs.pool import Raw, SubsetPool
from jaxrl.envs.step import Spec


class Single(Protocol):
    """One environment whose games are numbered."""

    spec: Spec
    replayable: bool

    def start(self, game: int) -> Raw:
        """Start game 1, 2, ...; numbers only rise, but may jump."""

    def act(self, action: int) -> Raw:
        """Take one action."""

    def close(self) -> None:
        """Release what it holds."""


class SerialPool(SubsetPool):
    """Runs Gymnasium environments, toy tasks and Ponglantis."""

    def __init__(self, singles: Sequence[Single]) -> None:
        super().__init__(singles[0].spec, len(singles))
        self.replayable = singles[0].replayable
        self._singles = singles
        self._games = np.zeros(len(singles), int)

    def close(self) -> None:
        for single in self._singles:
            single.close()

    def _skip(self, ids: np.ndarray) -> None:
        self._games[ids] += 1

    def _start(self, ids: np.ndarray) -> Raw:
        self._skip(ids)
        return Raw(*zip(*(self._singles[i].start(int(self._games[i])) for i in ids), strict=True))

    def _act(self, ids: np.ndarray, actions: np.ndarray) -> Raw:
        pairs = zip(ids.tolist(), actions.tolist(), strict=True)
        return Raw(*zip(*(self._singles[i].act(action) for i, action in pairs), strict=True))
