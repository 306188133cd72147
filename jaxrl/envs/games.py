"""Turns any `Pool` into `Step` records: boundaries, lives, the three rewards and restoring."""

from array import array
from typing import Self

import numpy as np

from jaxrl.envs.config import EnvConfig
from jaxrl.envs.pool import Pool, Raw
from jaxrl.envs.step import Outcome, Step
from jaxrl.envs.tasks import PERCEPTIONS


class Games:
    """E games in progress. `reset` first, then `step`; `latest` is what both last returned."""

    latest: Step

    def __init__(
        self, pool: Pool, config: EnvConfig, seeds: list[int], fire: int | None = None
    ) -> None:
        """`fire` is the action that takes the place of the agent's after a lost life."""
        self.spec, self.seeds, self.replayable = pool.spec, seeds, pool.replayable
        self.finished: list[Outcome] = []
        """The games that the latest step ended."""
        self._pool, self._config, self._fire = pool, config, fire
        self._perceive = PERCEPTIONS.get(config.game, lambda reward, won: reward)
        self._games = np.zeros(len(seeds), np.int64)
        self._actions = [array("i") for _ in seeds]
        # Score, perceived score and positive score, in float64 so that large ones stay exact.
        self._totals = np.zeros((3, len(seeds)))
        self._lives = self._checksum = np.zeros(len(seeds), np.int64)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the emulators."""
        self._pool.close()

    def reset(self) -> Step:
        """Start a new game in every environment."""
        return self._advance(np.zeros(len(self.seeds), int), np.ones(len(self.seeds), bool))

    def step(self, actions: np.ndarray) -> Step:
        """Take `actions` [E]. Where a game has just ended, start the next one instead."""
        actions, count = np.asarray(actions), self.spec.num_actions
        # The emulators hang or crash on a bad action.
        if actions.shape != (len(self.seeds),) or actions.dtype.kind not in "iu":
            raise ValueError(f"expected {len(self.seeds)} integer actions, not {actions!r}")
        if actions.min() < 0 or actions.max() >= count:
            raise ValueError(f"actions must be from 0 to {count - 1}, not {actions!r}")
        if self._fire is not None:
            actions = np.where(self.latest.life_lost, self._fire, actions)
        return self._advance(actions, self.latest.game_over | self.latest.timed_out)

    def snapshot(self) -> dict[str, np.ndarray]:
        """All that `restore` needs. No emulator can be saved, so this holds actions instead."""
        lengths = self._lengths()
        actions = np.zeros((len(lengths), lengths.max() + 1), np.int32)
        for row, log in zip(actions, self._actions, strict=True):
            row[: len(log)] = log
        return {
            "seeds": np.array(self.seeds, np.int64),
            "games": self._games.copy(),
            "actions": actions,
            "lengths": lengths,
            "totals": self._totals.copy(),
            "lives": self._lives,
            "checksum": self._checksum,
            **self.latest._asdict(),
        }

    def restore(self, saved: dict[str, np.ndarray]) -> bool:
        """Replay a snapshot's games on an unused pool with its seeds.

        Returns whether every frame, life count and checksum came out as it was saved. If not,
        these games are of no further use.
        """
        if not self.replayable:
            return False
        rows = zip(saved["actions"], saved["lengths"], strict=True)
        self._actions = [array("i", row[:length].tolist()) for row, length in rows]
        raw = self._pool.replay(saved["games"], self._actions)
        self._games, self._totals = saved["games"].copy(), saved["totals"].copy()
        self._lives, self._checksum = saved["lives"], saved["checksum"]
        self.latest = Step(*(saved[name] for name in Step._fields))
        checked = ("frame", "lives", "checksum", "game_over")
        return all(np.array_equal(getattr(raw, name), saved[name]) for name in checked)

    def _advance(self, actions: np.ndarray, first: np.ndarray) -> Step:
        raw = self._pool.step(actions, first)
        for log, action in zip(self._actions, actions.tolist(), strict=True):
            log.append(action)
        for env in np.flatnonzero(first).tolist():
            self._actions[env] = array("i")
            self._games[env] += 1
            self._totals[:, env] = 0
        lengths = self._lengths()
        self.latest = step = self._record(raw, first, lengths)
        self.finished = []
        for env in np.flatnonzero(step.game_over | step.timed_out).tolist():
            score, perceived, positive = self._totals[:, env].tolist()
            self.finished.append(Outcome(env, score, int(lengths[env]), perceived, positive))
        return step

    def _record(self, raw: Raw, first: np.ndarray, lengths: np.ndarray) -> Step:
        config = self._config
        life_lost = (raw.lives < self._lives) & ~first
        self._lives, self._checksum = raw.lives, raw.checksum
        perceived = self._perceive(raw.reward, self._totals[2]) * config.reward_scale
        perceived = perceived - config.life_penalty * life_lost
        self._totals += (raw.reward, perceived, np.maximum(raw.reward, 0))
        return Step(
            frame=raw.frame,
            reward=raw.reward.astype(np.float32),
            perceived=perceived.astype(np.float32),
            first=first,
            game_over=raw.game_over,
            timed_out=(raw.timed_out | (lengths >= config.step_cap)) & ~raw.game_over,
            life_lost=life_lost,
            terminal=raw.game_over
            | (life_lost & config.life_ends_return)
            | ((raw.reward != 0) & config.point_ends_return),
        )

    def _lengths(self) -> np.ndarray:
        return np.array([len(log) for log in self._actions], np.int64)
