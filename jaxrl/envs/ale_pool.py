"""ale-py's vector environment as a `Pool`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ale_py.vector_env import AtariVectorEnv

from jaxrl.envs import atari
from jaxrl.envs.config import EnvConfig
from jaxrl.envs.pool import Pool, Raw


class AlePool(Pool):
    """ale-py steps all its environments or none, and restarts a finished game by itself.

    Its own step cap stays off, since it smears the last frame, and so does its life handling,
    which restarts the whole game.
    """

    def __init__(self, config: EnvConfig, rom: str, seeds: Sequence[int]) -> None:
        self._protocol = protocol = atari.protocol(config, rom)
        self.spec = protocol.spec
        self.replayable = config.sticky == 0
        self._seeds = np.array(seeds)
        self._seeded = False
        self._over = np.zeros(len(seeds), bool)
        self._pool: Any = AtariVectorEnv(
            rom,
            len(seeds),
            max_num_frames_per_episode=atari.NO_CAP,
            stack_num=1,
            frameskip=config.frame_skip,
            maxpool=config.max_pool and config.frame_skip > 1,
            noop_max=config.noops,
            use_fire_reset=protocol.fire_on_reset,
            img_height=protocol.resized[0],
            img_width=protocol.resized[1],
            grayscale=not config.rgb,
            full_action_space=True,
            repeat_action_probability=config.sticky,
            reward_clipping=False,
            num_threads=atari.thread_count(config, len(seeds)),
        )

    def step(self, actions: np.ndarray, restart: np.ndarray) -> Raw:
        if restart.all():
            frames, info = self._pool.reset(seed=None if self._seeded else self._seeds)
            self._seeded = True
            rewards, over = np.zeros(len(restart)), ~restart
        else:
            frames, rewards, over, _, info = self._pool.step(self._protocol.action_ids[actions])
            if (unfinished := restart & ~self._over).any():
                frames, info = self._pool.reset(options={"reset_mask": unfinished})
        self._over = over & ~restart
        return Raw(
            frame=np.ascontiguousarray(frames[:, 0, *self._protocol.window]),
            reward=np.where(restart, 0.0, rewards),
            game_over=self._over,
            timed_out=np.zeros_like(restart),
            lives=info["lives"],
            checksum=np.zeros(len(restart), np.int64),
        )

    def replay(self, games: np.ndarray, actions: Sequence[Sequence[int]]) -> Raw:
        # Shorter games join late so that all end together. Seeding an environment wipes
        # whatever it played while it waited.
        lengths = np.array([len(log) for log in actions])
        raw = self.step(np.zeros(len(games), int), np.ones(len(games), bool))
        for left in range(lengths.max(), -1, -1):
            if (joining := lengths == left).any():
                raw = self._seek(raw, joining, games)
            if left:
                chosen = [log[-left] if len(log) >= left else 0 for log in actions]
                raw = self.step(np.array(chosen), self._over)
        return raw

    def close(self) -> None:
        self._pool = None

    def _seek(self, raw: Raw, joining: np.ndarray, games: np.ndarray) -> Raw:
        frames, info = self._pool.reset(seed=self._seeds[joining], options={"reset_mask": joining})
        for game in range(1, games[joining].max()):
            frames, info = self._pool.reset(options={"reset_mask": joining & (games > game)})
        self._over = self._over & ~joining
        return raw._replace(
            frame=frames[:, 0, *self._protocol.window],
            reward=np.where(joining, 0.0, raw.reward),
            game_over=self._over,
            lives=info["lives"],
        )
