"""From a preset, a config file and flags to one config. Each beats the one before it."""

import os
from pathlib import Path
from typing import Any

from jaxrl.config.experiment import Config, section_of, sections
from jaxrl.config.files import read_settings
from jaxrl.config.presets import NEW_RUNS, PRESETS
from jaxrl.envs import atari
from jaxrl.envs.names import find_game
from jaxrl.envs.protocols import with_protocol
from jaxrl.errors import JaxrlError, unknown, warn
from jaxrl.settings import flag, parse
from jaxrl.storage.folder import RunFolder

# What a run does not inherit from the one that gives its first weights.
_MACHINE = {"emulator": "auto", "device": "auto", "devices": 1, "keep_awake": False}


def configure(
    preset: str | None, file: Path | None, flags: dict[str, Any], hosts: int = 1
) -> Config:
    """A new run's config. With no preset, the base is the `init_from` run's or suits the game."""
    chosen = overrides(file, flags if preset is None else flags | {"preset": preset})
    source = parse("init_from", chosen.get("init_from"), str | None)
    if source is not None and "preset" not in chosen:
        base = RunFolder(Path(source)).read_config().settings() | _MACHINE
    else:
        default = "pong" if chosen.get("game", "Pong") == "Pong" else "dqn-fast"
        chosen["preset"] = name = chosen.get("preset", default)
        base = NEW_RUNS | PRESETS[name].settings
    config = Config.of(base | {"devices": hosts} | chosen)
    usual = Config.of(base).settings()
    changed = [name for name, value in config.settings().items() if value != usual[name]]
    if idle := [name for name in changed if not config.uses(name)]:
        listed = (f"{flag(name)} (for {sections()[section_of(name)]})" for name in idle)
        warn(f"This run makes no use of {', '.join(listed)}.")
    return _pin_emulator(config)


def overrides(file: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    """The file's settings under the flags'. A protocol or a Gymnasium id acts at its own level."""
    layers = [with_protocol(read_settings(file) if file else {}), with_protocol(flags)]
    if named := [layer for layer in layers if "game" in layer]:
        layer = named[-1]  # a game that is overridden brings nothing
        game = find_game(parse("game", layer["game"], str))
        layer["game"] = game.name
        if game.sticky is not None:
            layer.setdefault("sticky", game.sticky)
        if game.note:
            warn(game.note)
    merged = layers[0] | layers[1]
    if "preset" in merged:
        merged["preset"] = _preset_name(parse("preset", merged["preset"], str))
    return merged


def _pin_emulator(config: Config) -> Config:
    """Replace "auto" by the emulator that it means here, so that a resume uses the same one."""
    if find_game(config.env.game).kind != "atari":
        return config
    return config.replace(emulator=atari.choose_emulator(config.env))


def _preset_name(typed: str) -> str:
    name = typed.lower().replace("_", "-")
    if name in PRESETS:
        return name
    if os.path.isfile(RunFolder(Path(typed)).manifest):  # noqa: PTH113 (any text is safe here)
        raise JaxrlError(f"{typed} is a run, not a preset. To continue it, use --resume {typed}")
    try:
        game = find_game(typed).name
    except JaxrlError:
        raise unknown("preset", typed, PRESETS) from None
    raise JaxrlError(f"unknown preset {typed!r}. To play that game, use --game {game}")
