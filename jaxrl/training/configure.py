"""From a preset, a config file and flags to one config. Each beats the one before it."""

import contextlib
import os
from pathlib import Path
from typing import Any

from jaxrl.config.experiment import Config, section_of, sections
from jaxrl.config.files import read_settings
from jaxrl.config.presets import NEW_RUNS, PRESETS, default_preset, preset_name
from jaxrl.envs import atari
from jaxrl.envs.factories import name_game
from jaxrl.envs.names import find_game
from jaxrl.envs.protocols import with_protocol
from jaxrl.errors import JaxrlError, unknown, warn
from jaxrl.registry import import_plugins
from jaxrl.settings import Name, flag, parse
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.weights import open_trained
from jaxrl.training.misfits import misfit

# What a run does not inherit from the one that gives its first weights.
_MACHINE = {"emulator": "auto", "device": "auto", "devices": 1, "keep_awake": False}
# What it inherits under any preset, since weights fit observations as their own run read them.
_READING = ("find_pictures", "action_masks", "fit_convs")


def configure(
    preset: str | None,
    file: Path | None,
    flags: dict[str, Any],
    hosts: int = 1,
    first_release: bool = False,
) -> Config:
    """A new run's config. With no preset, the base is the `init_from` run's or suits the game.

    A sweep that the `first_release` began gets the settings that it would have chosen.
    """
    chosen = overrides(file, flags if preset is None else flags | {"preset": preset})
    source = parse("init_from", chosen.get("init_from"), str | None)
    own_game = "game" not in chosen
    inherited = {} if source is None else open_trained(Path(source), own_game).config.settings()
    if inherited and "preset" not in chosen:
        base = inherited | _MACHINE | {"reseed_steps": NEW_RUNS["reseed_steps"]}
    else:
        if "preset" not in chosen:
            chosen["preset"] = _fitting_preset({"devices": hosts} | chosen)
        base = _preset_settings(chosen["preset"], chosen)
        base |= {name: inherited[name] for name in _READING} if inherited else _reading(chosen)
    if first_release:
        base = {name: value for name, value in base.items() if name not in NEW_RUNS}
    config = Config.of(base | {"devices": hosts} | chosen)
    short = config.optimization.runs_out(config.run.steps) and not first_release
    if short and "learning_rate_steps" not in chosen:
        config = config.replace(learning_rate_steps=config.run.steps)
    # A file may be a run's own, which lists every setting. So only its changes count as given.
    usual, settings = Config.of(base).value, config.settings()
    given = [name for name in settings if name in flags or settings[name] != usual(name)]
    if idle := [name for name in given if not config.uses(name)]:
        listed = (f"{flag(name)} (for {sections()[section_of(name)]})" for name in idle)
        warn(f"This run makes no use of {', '.join(listed)}.")
    if find_game(config.env.game).kind != "atari":
        return config
    # "auto" becomes the emulator that it means here, so that a resume uses the same one.
    return config.replace(emulator=atari.choose_emulator(config.env, not first_release))


def overrides(file: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    """The file's settings under the flags'. A protocol or a Gymnasium id acts at its own level."""
    import_plugins()  # which may register games
    layers = [with_protocol(read_settings(file) if file else {}), with_protocol(flags)]
    if named := [layer for layer in layers if "game" in layer]:
        layer = named[-1]  # a game that is overridden brings nothing
        game = find_game(parse("game", name_game(layer["game"]), str))
        layer["game"] = game.name
        if game.sticky is not None:
            layer.setdefault("sticky", game.sticky)
        if game.note:
            warn(game.note)
    merged = layers[0] | layers[1]
    if "preset" in merged:
        merged["preset"] = _preset_name(parse("preset", merged["preset"], str))
    return merged


def _preset_settings(name: str, chosen: dict[str, Any]) -> dict[str, Any]:
    preset = PRESETS[name]
    if "steps" not in chosen:
        return NEW_RUNS | preset.settings
    return NEW_RUNS | preset.for_steps(parse("steps", chosen["steps"], int))


def _fitting_preset(chosen: dict[str, Any]) -> str:
    """The game's default, or `dqn-fast` where that takes these settings and `atari` does not."""
    name = default_preset(chosen.get("game"))
    if name != "atari":
        return name
    general, plain = (_preset_settings(each, chosen) for each in (name, "dqn-fast"))
    if reason := misfit(general, plain, chosen):
        warn(f"This run has the preset dqn-fast, since the usual preset atari {reason}.")
        return "dqn-fast"
    return name


def _reading(chosen: dict[str, Any]) -> dict[str, bool]:
    """Layers that the user has chosen for a Gymnasium game are used as they are."""
    if find_game(chosen.get("game", "Pong")).kind != "gymnasium":
        return {}
    own_torso = parse("torso", chosen.get("torso", "standard"), Name) != "standard"
    return {"fit_convs": "convs" not in chosen, "find_pictures": not own_torso}


def _preset_name(typed: str) -> str:
    with contextlib.suppress(JaxrlError):
        return preset_name(typed)
    if os.path.isfile(RunFolder(Path(typed)).manifest):  # noqa: PTH113 (any text is safe here)
        raise JaxrlError(f"{typed} is a run, not a preset. To continue it, use --resume {typed}")
    try:
        game = find_game(typed).name
    except JaxrlError:
        raise unknown("preset", typed, PRESETS) from None
    raise JaxrlError(f"unknown preset {typed!r}. To play that game, use --game {game}")
