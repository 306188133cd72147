"""What it takes to bring games back, since no emulator can be saved.

An environment's life is cut into *epochs*. Each begins with a new game on a freshly seeded
emulator, so the epoch's number and the moves made in it fix everything, sticky actions included.
"""

from array import array
from collections.abc import Sequence

import numpy as np

# Starting a game takes an emulator about as long as this many steps.
_START_STEPS = 16


class History:
    """Each of E environments' epoch, and its moves: an action, or ~action to start a new game.

    The action in a start is dropped, but an emulator may have played it before its reset.
    """

    def __init__(self, period: int | None, phases: Sequence[float]) -> None:
        """An epoch ends at the first new game after each `period` steps, or with every game if 0.

        `phases` [E] are the shares of a period that count as already played. With a period of None
        there is one epoch, whose earlier games are remembered as bare starts.
        """
        self._period = period
        self._played = (np.array(phases) * (period or 0)).astype(np.int64)
        self._moves = [array("i") for _ in phases]
        self.games, self.epochs = np.zeros((2, len(phases)), np.int64)

    def epochs_after(self, first: np.ndarray) -> np.ndarray:
        """Each environment's epoch [E], once new games have started where `first` [E] is set."""
        if self._period is None:
            return self.epochs
        due = self._played // self._period if self._period else self.games
        return np.where(first, due, self.epochs)

    def add(self, actions: np.ndarray, first: np.ndarray) -> None:
        """Record a step that has been taken."""
        if first.any():
            epochs = self.epochs_after(first)
            for env in np.flatnonzero(first if self._period is None else epochs != self.epochs):
                self._moves[env] = array("i")
            self.epochs, self.games = epochs, self.games + first
            self._played += _START_STEPS * first
        self._played += 1
        moves = np.where(first, ~actions.astype(np.int32), actions)
        for log, move in zip(self._moves, moves.tolist(), strict=True):
            log.append(move)

    def snapshot(self) -> dict[str, np.ndarray]:
        """Arrays with a row for each environment."""
        counts = np.array([len(log) for log in self._moves], np.int64)
        moves = np.zeros((len(counts), counts.max()), np.int32)
        for row, log in zip(moves, self._moves, strict=True):
            row[: len(log)] = log
        counters = {"games": self.games, "epochs": self.epochs, "played": self._played.copy()}
        return counters | {"moves": moves, "move_counts": counts}

    def restore(self, saved: dict[str, np.ndarray]) -> list[Sequence[int]]:
        """Become that snapshot. Returns the moves that lead to it from each epoch's beginning."""
        self.games, self._played = saved["games"], saved["played"].copy()
        self.epochs = self.games - 1 if self._period == 0 else saved["epochs"]
        rows = zip(saved["moves"], saved["move_counts"], strict=True)
        self._moves = [array("i", row[:count].tolist()) for row, count in rows]
        forgotten = (self.games - 1) * (self._period is None)
        return [
            array("i", [~0]) * count + log
            for count, log in zip(forgotten.tolist(), self._moves, strict=True)
        ]
