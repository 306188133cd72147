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
    if (reason := _obstacle(preset, chosen)) is not None:
        return reason if _obstacle(other, chosen) is None else None
    config, plain = Config.of(preset | chosen), _valid(other | chosen)
    if plain is None:
        return None
    if config.driver.agent != Config.of(preset).driver.agent:
        return f"it is not tuned for --agent {config.driver.agent}"
    for name in chosen:
        if plain.uses(name) and not config.uses(name):
            return f"it makes no use of {flag(name)}"
        if (later := _OVERRULED.get(name)) and later not in chosen and preset.get(later):
            return f"its {flag(later)} would overrule {flag(name)}"
    final = config.optimization.final_learning_rate or 0
    if final > config.optimization.learning_rate and "final_learning_rate" not in chosen:
        return f"its learning rate would rise to {final:g}"
    # Half, to leave room for the rest of the run.
    if _replay_bytes(config) > max(_replay_bytes(plain), free_memory() / 2):
        return "its replay would take most of the free memory"
    return None


def _valid(settings: dict[str, Any]) -> Config | None:
    try:
        return Config.of(settings)
    except JaxrlError:
        return None


def _obstacle(preset: dict[str, Any], chosen: dict[str, Any]) -> str | None:
    try:
        config = Config.of(preset | chosen)
        AGENTS[config.driver.agent](config, game_spec(config.env))
    except JaxrlError as error:
        return str(error)
    network, side = config.network, min(config.env.size)
    if network.padding == "valid" and network.torso == "standard":
        for layer in network.convolutions():
            side = -(-((side - layer.kernel) // layer.stride + 1) // layer.pool)
            if side < 1:
                return "the frames are too small for its convolutions"
    return None


def _replay_bytes(config: Config) -> int:
    return config[ReplayConfig].replay_size * math.prod(game_spec(config.env).frame_shape)
