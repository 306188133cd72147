"""EnvPool's Atari games as a `Pool`."""

import functools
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
    """EnvPool's own life handling stays off: it hides frames and their rewards.

    It cannot be seeded twice, so each epoch has a pool, and an environment moves from one to the
    next.
    """

    def __init__(self, config: EnvConfig, rom: str, seeds: Sequence[int]) -> None:
        self._protocol = protocol = atari.protocol(config, rom)
        super().__init__(protocol.spec, len(seeds))
        self._rgb, self._seeds, self._epochs = config.rgb, seeds, np.zeros(len(seeds), np.int64)
        self._pools: dict[int, Any] = {}
        variant = {"mode": config.mode, "difficulty": config.difficulty}
        self._make = functools.partial(
            envpool.make,
            f"{rom_title(rom)}-v5",
            env_type="gymnasium",
            num_envs=len(seeds),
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
            **{name: value for name, value in variant.items() if value is not None},
        )

    def reseed(self, ids: np.ndarray, epochs: np.ndarray) -> None:
        self._epochs[ids] = epochs
        self._pools = {epoch: pool for epoch, pool in self._pools.items() if epoch in self._epochs}

    def close(self) -> None:
        self._pools = {}  # a pool's threads end only with the last reference

    def _move(self, acting: np.ndarray, actions: np.ndarray, starting: np.ndarray) -> Raw:
        # A finished game restarts when it is stepped, so its long reset runs beside the others'
        # steps. One that we timed out has to be told.
        over = starting & self._latest.game_over
        return super()._move(acting | over, actions, starting & ~over)

    def _start(self, ids: np.ndarray) -> None:
        for pool, own in self._by_pool(ids):
            self._keep(ids[own], self._raw(*pool.reset(ids[own].astype(np.int32))))

    def _act(self, ids: np.ndarray, actions: np.ndarray) -> None:
        if (over := self._latest.game_over[ids]).any():  # resets take longest, so they go first
            order = np.argsort(~over, kind="stable")
            ids, actions = ids[order], actions[order]
        pools = self._by_pool(ids)
        for pool, own in pools:
            pool.send(self._protocol.action_ids[actions[own]], ids[own].astype(np.int32))
        for pool, own in pools:
            answer = pool.recv()
            self._keep(ids[own], self._raw(answer[0], answer[-1]))

    def _by_pool(self, ids: np.ndarray) -> list[tuple[Any, np.ndarray]]:
        """The pools that these environments are in, each with a mask over `ids`."""
        epochs = self._epochs[ids]
        present = set(epochs.tolist())
        for epoch in present - self._pools.keys():
            seeds = [atari.epoch_seed(seed, epoch) for seed in self._seeds]
            self._pools[epoch] = self._make(seed=seeds)
        return [(self._pools[epoch], epochs == epoch) for epoch in present]

    def _raw(self, frames: np.ndarray, info: dict[str, np.ndarray]) -> Raw:
        frames = np.moveaxis(frames, 1, -1) if self._rgb else frames[:, 0]
        return Raw(
            frame=frames[:, *self._protocol.window],
            reward=info["reward"],
            game_over=info["terminated"],
            lives=info["lives"],
            checksum=info["ram"] @ _RAM_WEIGHTS,
        )
