"""A run's game and protocol as an ordinary Gymnasium environment, for users' own loops."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from jaxrl.envs.config import EnvConfig
from jaxrl.envs.games import Games
from jaxrl.envs.make import game_seeds, game_spec, make_games


class SingleEnv(gymnasium.Env):
    """Observations are single frames, rewards are raw, and an episode is a whole game."""

    def __init__(self, config: EnvConfig) -> None:
        self._config = config
        self._games: Games | None = None
        spec = game_spec(config)
        low, high = (0, 255) if spec.frame_dtype == np.uint8 else (-np.inf, np.inf)
        self.observation_space = spaces.Box(low, high, spec.frame_shape, spec.frame_dtype.type)
        self.action_space = spaces.Discrete(spec.num_actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None or self._games is None:
            self.close()
            seeds = game_seeds(1, int(self.np_random.integers(2**63)), held_out=True)
            self._games = make_games(self._config, seeds)
        return self._games.reset().frame[0], {"life_lost": False, "perceived": 0.0}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if self._games is None or self._games.finished:
            raise gymnasium.error.ResetNeeded("no game is in progress: call reset()")
        step = self._games.step(np.array([action]))
        ended = bool(step.game_over[0]), bool(step.timed_out[0])
        info = {"life_lost": bool(step.life_lost[0]), "perceived": float(step.perceived[0])}
        return step.frame[0], float(step.reward[0]), *ended, info

    def close(self) -> None:
        if self._games is not None:
            self._games.close()
        self._games = None
