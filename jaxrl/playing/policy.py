"""A run folder's weights as something that plays."""

import functools
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from jaxrl.config.experiment import PLAY_SETTINGS, section_of
from jaxrl.devices.programs import Programs
from jaxrl.envs import atari
from jaxrl.envs.gymnasium_env import probe
from jaxrl.envs.names import find_game
from jaxrl.envs.observations import MASK, Reader, find_mask
from jaxrl.envs.protocols import with_protocol
from jaxrl.envs.single_env import SingleEnv
from jaxrl.errors import JaxrlError, unknown, warn
from jaxrl.playing.evaluation import Player
from jaxrl.registry import import_plugins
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
    import_plugins()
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
        self._first, self._warned = True, False

    def make_env(self) -> gymnasium.Env:
        """A Gymnasium environment with the run's game and protocol, and raw rewards."""
        return SingleEnv(self._programs.config.env)

    def reset(self) -> None:
        """Forget the game so far."""
        self._first = True

    def __call__(
        self, observation: Any, reward: float | None = None, action_mask: Any = None
    ) -> int:
        """The action for the newest frame from `make_env`, or a Gymnasium game's own observation.

        `reward` came with that frame. Only a network with `previous_reward` needs it, as
        training perceived it: `info["perceived"]` from `make_env`. `action_mask` goes with a
        game's own observation, since a frame holds its mask.
        """
        programs, spec = self._programs, self._programs.spec
        if reward is None and programs.config.network.previous_reward and not self._first:
            raise JaxrlError('this policy reads rewards: call policy(frame, info["perceived"])')
        frame = self._frame(observation, action_mask)
        step = spec.blank_step(1)._replace(frame=frame[None], first=np.array([self._first]))
        if not self._first:
            step = step._replace(perceived=np.array([reward or 0], np.float32))
        epsilon = np.float32(programs.config.run.eval_epsilon)
        self._actor, decision = programs.exploit(self._weights, self._actor, step, epsilon)
        self._first = False
        return spec.first_action + int(np.asarray(decision.action)[0])

    @functools.cached_property
    def _reader(self) -> Reader:
        config = self._programs.config.env
        return probe(find_game(config.game).name, config)

    def _frame(self, observation: Any, mask: Any) -> np.ndarray:
        spec = self._programs.spec
        space = self._reader.space if spec.fields else None
        nested = isinstance(space, spaces.Dict | spaces.Tuple) and isinstance(
            observation, dict | tuple
        )
        shape = None if nested else np.shape(observation)
        if shape is not None and spec.frame_dtype == np.uint8 and len(spec.fields) < 2:
            _check_bytes(np.asarray(observation))
        if shape == spec.frame_shape:
            return np.array(observation, spec.frame_dtype)
        wanted = f"this policy takes one frame of shape {spec.frame_shape}, as make_env() gives"
        if space is None:
            raise JaxrlError(f"{wanted}, not {shape}")
        try:
            if space.shape != shape and not spec.ignored and shape == (spaces.flatdim(space),):
                observation = spaces.unflatten(space, np.asarray(observation))
            mask = find_mask(observation, {} if mask is None else {MASK: mask})
            frame = self._reader.frame(observation, mask)
        except ValueError as error:
            raise JaxrlError(f"{wanted}, or an observation of the game. It got {error}") from error
        if self._reader.masked and mask is None and not self._warned:
            self._warned = True
            warn(f'This policy may choose illegal actions: pass action_mask=info["{MASK}"].')
        return frame


def _check_bytes(frame: np.ndarray) -> None:
    """Refuse values that a cast would change, as it would turn `frame / 255` black."""
    if frame.dtype == np.uint8:
        return
    if frame.dtype.kind not in "biuf" or not np.array_equal(
        frame, np.clip(frame.astype(float), 0, 255).round()
    ):
        raise JaxrlError(
            f"this policy takes frames of uint8, as make_env() gives, and scales them itself: "
            f"these are {frame.dtype}, and not whole numbers from 0 to 255"
        )
