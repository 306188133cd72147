"""How a run was trained, in a form that can be shown to anyone."""

import shlex
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from jaxrl.config.experiment import Config
from jaxrl.config.presets import NEW_RUNS, PRESETS
from jaxrl.envs.factories import is_factory
from jaxrl.envs.names import find_game
from jaxrl.envs.protocols import PROTOCOLS
from jaxrl.errors import warn
from jaxrl.settings import flag

# These say where a run trained, and would only make its command fail elsewhere.
_MACHINE = ("device", "threads", "keep_awake", "wandb")


def without_paths(config: Config) -> Config:
    """It still shows that a run began from trained weights, since its steps leave theirs out."""
    if config.run.init_from is not None:
        config = config.replace(init_from="EARLIER_RUN")
    for name, value in config.settings().items():
        # A plugin's part may need its setting in order to play, so that cannot be blanked.
        if isinstance(value, str) and _is_absolute(value):
            warn(f"The file will show {flag(name)} {value}, which looks like a local path.")
    return config


def training_command(config: Config) -> str:
    """A command that gives these settings: the preset, and a flag for each difference from it."""
    preset = config.run.preset if config.run.preset in PRESETS else "dqn"
    base = NEW_RUNS | PRESETS[preset].for_steps(config.run.steps) | PROTOCOLS[config.env.protocol]
    settings, usual = config.settings(), Config.of(base).value
    given = {name for name in settings if settings[name] != usual(name)} | {"game", "steps"}
    # A new run works these out for itself unless it is told.
    if config.env.protocol != "none":
        given.add("protocol")
    if config.optimization.runs_out(config.run.steps):
        given.add("learning_rate_steps")
    if is_factory(config.env.game) or find_game(config.env.game).kind == "gymnasium":
        given |= {"fit_convs"} if "convs" in given else set()
        given |= {"find_pictures"} if "torso" in given else set()
    words = ["python", "-m", "jaxrl.train", preset]
    for name in sorted(settings, key=lambda name: name != "game"):
        if name in given and name not in ("preset", *_MACHINE):
            words += _words(name, settings[name])
    return shlex.join(words)


def _words(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [flag(name if value else f"no_{name}")]
    if isinstance(value, tuple):
        return [flag(name), ",".join(map(str, value))] if value else [flag(name)]
    return [flag(name), "none" if value is None else str(value)]


def _is_absolute(text: str) -> bool:
    return PurePosixPath(text).is_absolute() or PureWindowsPath(text).is_absolute()
