"""EnvPool's Atari games as a `Pool`."""

from collections.abc import Sequence
from typing import Any

import envpool
import numpy as np

from jaxrl.envs import atari
from jaxrl.envs.config import EnvConfig
from jaxrl.envs.names import rom_title
from jaxrl.envs.pool import Raw, SubsetPool

_RAM_WEIGHTS = np.random.default_rng(0).integers(2**40, size=128)


class EnvPoolPool(SubsetPool):
    """EnvPool's own life handling stays off: it hides frames and their rewards."""

    def __init__(self, config: EnvConfig, rom: str, seeds: Sequence[int]) -> None:
        self._protocol = protocol = atari.protocol(config, rom)
        super().__init__(protocol.spec, len(seeds))
        self.replayable = config.sticky == 0
        self._rgb = config.rgb
        self._pool: Any = envpool.make(
            f"{rom_title(rom)}-v5",
            env_type="gymnasium",
            num_envs=len(seeds),
            seed=list(seeds),
            max_episode_steps=atari.NO_CAP,
            stack_num=1,
            frame_skip=config.frame_skip,
            noop_max=max(config.noops, 1),  # 0 is a segfault
            use_fire_reset=protocol.fire_on_reset,
            img_height=protocol.resized[0],
            img_width=protocol.resized[1],
            gray_scale=not config.rgb,
            full_action_space=True,
            repeat_action_probability=config.sticky,
            num_threads=atari.thread_count(config, len(seeds)),
        )

    def close(self) -> None:
        self._pool = None  # its threads end only with the last reference

    def _start(self, ids: np.ndarray) -> Raw:
        return self._raw(*self._pool.reset(ids.astype(np.int32)))

    def _act(self, ids: np.ndarray, actions: np.ndarray) -> Raw:
        answer = self._pool.step(self._protocol.action_ids[actions], ids.astype(np.int32))
        return self._raw(answer[0], answer[-1])

    def _raw(self, frames: np.ndarray, info: dict[str, np.ndarray]) -> Raw:
        frames = np.moveaxis(frames, 1, -1) if self._rgb else frames[:, 0]
        return Raw(
            frame=frames[:, *self._protocol.window],
            reward=info["reward"],
            game_over=info["terminated"],
            lives=info["lives"],
            checksum=info["ram"] @ _RAM_WEIGHTS,
        )
