"""A run folder's weights as something that plays."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from jaxrl.config.experiment import PLAY_SETTINGS, section_of
from jaxrl.devices.programs import Programs
from jaxrl.envs import atari
from jaxrl.envs.names import find_game
from jaxrl.envs.protocols import with_protocol
from jaxrl.envs.single_env import SingleEnv
from jaxrl.errors import JaxrlError, unknown, warn
from jaxrl.playing.evaluation import Player
from jaxrl.settings import flag
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.weights import read_weights


def load_player(path: Path, which: str, changes: dict[str, Any]) -> tuple[Player, int]:
    """A player with a run's "latest" or "best" weights, and their step. Replay is never read."""
    if which not in ("latest", "best"):
        raise unknown("--weights", which, ("latest", "best"))
    for name in changes:
        section_of(name)
        if name not in PLAY_SETTINGS:
            raise JaxrlError(f"{flag(name)} is fixed by training and cannot be changed here")
    changes = {k: v for k, v in with_protocol(changes).items() if k in PLAY_SETTINGS}
    folder = RunFolder(path)
    config = folder.read_config()
    if config.env.emulator == "envpool" and not atari.envpool_installed():
        if "emulator" not in changes:
            warn("This run used EnvPool, which is not installed, so ale-py plays instead.")
        config = config.replace(emulator="ale")
    # Weights are the same on any layout, and play on whatever this machine has.
    config = config.replace(**{"device": "auto", "devices": 1} | changes)
    if find_game(config.env.game).kind == "atari":
        atari.choose_emulator(config.env)
    programs = Programs(config)
    weights, step = read_weights(folder, which, programs, warn)
    return Player(programs, weights), step


class Policy:
    """A trained agent for one environment. It keeps its own frame stack and LSTM state.

    Call it with each new frame and its reward, and `reset` it before each game.
    """

    def __init__(self, player: Player, seed: int) -> None:
        self._programs, self._weights = player.programs, player.weights
        self._actor = self._programs.player_actor(seed, 1)
        self._first = True

    def make_env(self) -> gymnasium.Env:
        """A Gymnasium environment with the run's game and protocol, and raw rewards."""
        return SingleEnv(self._programs.config.env)

    def reset(self) -> None:
        """Forget the game so far."""
        self._first = True

    def __call__(self, observation: Any, reward: float | None = None) -> int:
        """The action for the newest frame, shaped as `make_env` gives it.

        `reward` came with that frame. Only a network with `previous_reward` needs it, as
        training perceived it: `info["perceived"]` from `make_env`.
        """
        programs, spec = self._programs, self._programs.spec
        if reward is None and programs.config.network.previous_reward and not self._first:
            raise JaxrlError('this policy reads rewards: call policy(frame, info["perceived"])')
        frame = np.array(observation, spec.frame_dtype)
        if frame.shape != spec.frame_shape:
            raise JaxrlError(
                f"this policy takes one frame of shape {spec.frame_shape}, as make_env() gives, "
                f"not {frame.shape}"
            )
        step = spec.blank_step(1)._replace(frame=frame[None], first=np.array([self._first]))
        if not self._first:
            step = step._replace(perceived=np.array([reward or 0], np.float32))
        epsilon = np.float32(programs.config.run.eval_epsilon)
        self._actor, decision = programs.exploit(self._weights, self._actor, step, epsilon)
        self._first = False
        return int(np.asarray(decision.action)[0])
