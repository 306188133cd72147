"""Any Gymnasium environment with discrete actions, as a `Single`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from jaxrl.envs.pool import Raw
from jaxrl.envs.step import Spec
from jaxrl.envs.toys import TOYS
from jaxrl.errors import JaxrlError


class GymnasiumSingle:
    """Every game gets a seed of its own, so that its actions alone bring it back."""

    replayable = True

    def __init__(self, name: str, seed: int, render: bool) -> None:
        self._seed, self._render = seed, render
        try:
            self._env = _make(name, render)
            self.spec = self._spec(name)
        except JaxrlError:
            raise
        except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
            raise JaxrlError(f"cannot make {name}: {error}") from error

    def start(self, game: int) -> Raw:
        seed = int(np.random.SeedSequence([self._seed, game]).generate_state(1)[0])
        observation, info = self._env.reset(seed=seed)
        return Raw(self._frame(observation), lives=info.get("lives", 0))

    def act(self, action: int) -> Raw:
        observation, reward, over, timed_out, info = self._env.step(self._first_action + action)
        return Raw(self._frame(observation), float(reward), over, timed_out, info.get("lives", 0))

    def close(self) -> None:
        self._env.close()

    def _spec(self, name: str) -> Spec:
        actions, seen = self._env.action_space, self._env.observation_space
        if not isinstance(actions, spaces.Discrete):
            raise JaxrlError(f"{name} has actions {actions}; jaxrl needs discrete actions")
        if not seen.is_np_flattenable:
            raise JaxrlError(f"{name} has observations {seen}; jaxrl needs a fixed size")
        self._first_action = int(actions.start)
        dtype: np.dtype
        if self._render:
            self._env.reset(seed=0)
            shape, dtype = self._frame(None).shape, np.dtype(np.uint8)
        elif isinstance(seen, spaces.Box):
            shape, dtype = seen.shape, np.dtype(np.uint8 if seen.dtype == np.uint8 else np.float32)
        else:
            shape, dtype = (spaces.flatdim(seen),), np.dtype(np.float32)
        return Spec(shape, dtype, int(actions.n))

    def _frame(self, observation: Any) -> Any:
        if self._render:
            return self._env.render()
        space = self._env.observation_space
        return observation if isinstance(space, spaces.Box) else spaces.flatten(space, observation)


def _make(name: str, render: bool) -> gymnasium.Env:
    if name in TOYS:
        return TOYS[name]()
    if not render:
        return gymnasium.make(name)
    with gymnasium.make(name) as probe:
        if "rgb_array" not in probe.metadata.get("render_modes", ()):
            raise JaxrlError(f"{name} cannot draw itself: it has no rgb_array render mode")
    return gymnasium.make(name, render_mode="rgb_array")
