"""The Atari protocol as both emulators need it: actions, frame geometry and threads."""

import functools
import importlib.util
from typing import Literal, NamedTuple

import ale_py
import numpy as np

from jaxrl.cores import usable_cores
from jaxrl.envs.config import SCREEN, EnvConfig
from jaxrl.envs.step import Spec
from jaxrl.errors import JaxrlError, unknown

# Both emulators get a cap that is never reached, because `Games` counts steps for them all.
NO_CAP = 2**31 - 2


class Protocol(NamedTuple):
    """An `EnvConfig` worked out for one ROM."""

    spec: Spec
    action_names: tuple[str, ...]
    action_ids: np.ndarray
    """For each of the agent's actions, its index in the emulator's full action set."""
    fire_on_reset: bool
    resized: tuple[int, int]
    """Neither emulator crops, so the whole screen is resized to this and cut to `window`."""
    window: tuple[slice, slice]


def protocol(config: EnvConfig, rom: str) -> Protocol:
    """Work out and check the settings, so that no bad value reaches an emulator."""
    minimal, legal = _action_sets(rom)
    names = _action_names(config.actions, minimal, legal)
    rows = _axis(SCREEN[0], config.crop[0], config.kept[0], config.size[0])
    columns = _axis(SCREEN[1], config.crop[2], config.kept[1], config.size[1])
    return Protocol(
        spec=Spec(config.size + ((3,) if config.rgb else ()), np.dtype(np.uint8), len(names)),
        action_names=names,
        action_ids=np.array([legal.index(name) for name in names], np.int32),
        fire_on_reset=config.fire_on_reset and "FIRE" in minimal,
        resized=(rows[0], columns[0]),
        window=(rows[1], columns[1]),
    )


def choose_emulator(config: EnvConfig) -> Literal["envpool", "ale"]:
    """The emulator that will run this protocol."""
    obstacle = None
    if not envpool_installed():
        obstacle = 'EnvPool is not installed: pip install ".[envpool]" in the jaxrl clone'
    elif not config.max_pool or config.frame_skip == 1:
        obstacle = "EnvPool always max-pools over two frames: drop --no-max-pool or --frame-skip 1"
    if obstacle and config.emulator == "envpool":
        raise JaxrlError(f"{obstacle}, or use --emulator ale")
    return "ale" if obstacle or config.emulator == "ale" else "envpool"


def envpool_installed() -> bool:
    """Whether EnvPool can be imported, without the seconds that importing it takes."""
    return importlib.util.find_spec("envpool") is not None


def thread_count(config: EnvConfig, num_envs: int) -> int:
    """For either emulator: by default one for each usable core."""
    return min(config.threads or len(usable_cores()), num_envs)


def _axis(screen: int, dropped: int, kept: int, size: int) -> tuple[int, slice]:
    resized = round(screen * size / kept)
    start = min(round(dropped * resized / screen), resized - size)
    return resized, slice(start, start + size)


@functools.cache
def _action_sets(rom: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    console = ale_py.ALEInterface()
    console.loadROM(str(ale_py.roms.get_rom_path(rom)))
    minimal, legal = console.getMinimalActionSet(), console.getLegalActionSet()
    return tuple(action.name for action in minimal), tuple(action.name for action in legal)


def _action_names(
    chosen: tuple[str, ...], minimal: tuple[str, ...], legal: tuple[str, ...]
) -> tuple[str, ...]:
    whole_sets = {("MINIMAL",): minimal, ("ALL",): legal}
    chosen = tuple(name.upper() for name in chosen)
    if chosen in whole_sets:
        return whole_sets[chosen]
    by_index = {str(index): name for index, name in enumerate(minimal)}
    names = tuple(by_index.get(name, name) for name in chosen)
    for name in names:
        if name.lstrip("-").isdigit():
            listing = ", ".join(f"{index} {action}" for index, action in by_index.items())
            raise JaxrlError(f"--actions: this game has no action {name}; it has {listing}")
        if name not in legal:
            raise unknown("action", name, legal)
        if names.count(name) > 1:
            raise JaxrlError(f"--actions names {name} twice")
    return names
