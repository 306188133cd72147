"""Turns any `Pool` into `Step` records: boundaries, lives, the three rewards and restoring."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from jaxrl.envs.config import EnvConfig
from jaxrl.envs.history import History
from jaxrl.envs.pool import Pool, Progress, Raw
from jaxrl.envs.step import Outcome, Step
from jaxrl.envs.tasks import PERCEPTIONS


class Games:
    """E games in progress. `reset` first, then `step`; `latest` is what both last returned."""

    latest: Step

    def __init__(
        self,
        pool: Pool,
        config: EnvConfig,
        seeds: list[int],
        phases: Sequence[float] | None = None,
        fire: int | None = None,
        unwrap: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
    ) -> None:
        """`phases` are as for `History`, and `fire` is the action to take after a lost life.

        `unwrap` corrects the pool's rewards [E], given the scores before them [E].
        """
        self.spec, self.seeds = pool.spec, seeds
        self.finished: list[Outcome] = []
        """The games that the latest step ended."""
        self.pending: np.ndarray | None = None
        """The actions [E] of a step that failed. All else is as it was before that step."""
        period = 0 if pool.seeds_every_game else config.reseed_steps or None
        # Sticky actions draw a number every frame, so their games cannot be skipped.
        self.replayable = period is not None or not config.sticky
        self._history = History(period, [0.0] * len(seeds) if phases is None else phases)
        self._pool, self._config, self._fire, self._unwrap = pool, config, fire, unwrap
        self._perceive = PERCEPTIONS.get(config.game, lambda reward, won: reward)
        self._lengths = np.zeros(len(seeds), np.int64)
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
        """All that `restore` needs. Each array but `totals` has a row for each environment."""
        pending = np.full(len(self.seeds), -1) if self.pending is None else self.pending
        return {
            "seeds": np.array(self.seeds, np.int64),
            "pending": pending.astype(np.int32),
            "lengths": self._lengths,
            "totals": self._totals.copy(),
            "lives": self._lives,
            "checksum": self._checksum,
            **self._history.snapshot(),
            **self.latest._asdict(),
        }

    def restore(self, saved: dict[str, np.ndarray], progress: Progress = lambda *_: None) -> bool:
        """Replay a snapshot's games on an unused pool with its seeds.

        Returns whether every frame, life count and checksum came out as it was saved. If not,
        these games are of no further use.
        """
        if not self.replayable:
            return False
        moves = self._history.restore(saved)
        raw = self._pool.replay(self._history.epochs, moves, progress)
        self._lengths, self._totals = saved["lengths"], saved["totals"].copy()
        self._lives, self._checksum = saved["lives"], saved["checksum"]
        self.pending = saved["pending"] if saved["pending"].min() >= 0 else None
        self.latest = Step(*(saved[name] for name in Step._fields))
        checked = ("frame", "lives", "checksum", "game_over")
        return all(np.array_equal(getattr(raw, name), saved[name]) for name in checked)

    def _advance(self, actions: np.ndarray, first: np.ndarray) -> Step:
        self.pending = actions
        if first.any():
            epochs = self._history.epochs_after(first)
            if (fresh := np.flatnonzero(epochs != self._history.epochs)).size:
                self._pool.reseed(fresh, epochs[fresh])
        raw = self._pool.step(actions, first)
        self.pending = None
        self._history.add(actions, first)
        self._lengths = lengths = np.where(first, 0, self._lengths + 1)
        self._totals[:, first] = 0
        if self._unwrap:
            raw = raw._replace(reward=self._unwrap(raw.reward, self._totals[0]))
        self.latest = step = self._record(raw, first, lengths)
        self.finished = []
        for env in np.flatnonzero(step.game_over | step.timed_out).tolist():
            score, perceived, positive = self._totals[:, env].tolist()
            length, info = int(lengths[env]), self._pool.numbers(env)
            self.finished.append(Outcome(env, score, length, perceived, positive, info))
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
