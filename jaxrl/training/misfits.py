"""Whether flags that suit one preset also suit another, found without starting JAX."""

import math
from typing import Any

from jaxrl.agents import AGENTS
from jaxrl.config.experiment import Config
from jaxrl.devices.memory_limit import free_memory
from jaxrl.envs.make import game_spec
from jaxrl.errors import JaxrlError
from jaxrl.replay.config import ReplayConfig
from jaxrl.settings import flag

# A setting, and the one of a preset's that would take it over as the run goes on.
_OVERRULED = {
    "n_step": "final_n_step",
    "discount": "final_discount",
    "target_period": "target_average",
}


def misfit(preset: dict[str, Any], other: dict[str, Any], chosen: dict[str, Any]) -> str | None:
    """Why `chosen` fits the `other` preset and not this one. None if it fits this, or neither."""
    if not _works(other | chosen):
        return None
    config, plain = _works(preset | chosen), Config.of(other | chosen)
    if config is None:
        # Its own message would give advice about settings that the user never chose.
        culprits = {name for name in chosen if _works(preset | _without(chosen, name))}
        culprits = culprits or set(chosen) - {"devices"}
        return f"does not take this {' and '.join(sorted(map(flag, culprits - {'game'})))}"
    if config.driver.agent != Config.of(preset).driver.agent:
        return f"is not tuned for --agent {config.driver.agent}"
    for name in chosen:
        if plain.uses(name) and not config.uses(name):
            return f"makes no use of {flag(name)}"
        if (later := _OVERRULED.get(name)) and later not in chosen and preset.get(later):
            return f"would overrule {flag(name)} with its {flag(later)}"
    final = config.optimization.final_learning_rate or 0
    if final > config.optimization.learning_rate and "final_learning_rate" not in chosen:
        return f"would raise the learning rate to {final:g}"
    # Half, to leave room for the rest of the run.
    if _replay_bytes(config) > max(_replay_bytes(plain), free_memory() / 2):
        return "would take most of the free memory for its replay"
    return None


def _without(settings: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key != name}


def _works(settings: dict[str, Any]) -> Config | None:
    try:
        config = Config.of(settings)
        AGENTS[config.driver.agent](config, game_spec(config.env))
    except JaxrlError:
        return None
    return config


def _replay_bytes(config: Config) -> int:
    return config[ReplayConfig].replay_size * math.prod(game_spec(config.env).frame_shape)
