"""A whole experiment's settings, and their one flat namespace."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jaxrl.agents import AGENTS
from jaxrl.agents.config import (
    AgentConfig,
    DriverConfig,
    OptimizerConfig,
    ReturnConfig,
    ScaleConfig,
)
from jaxrl.agents.q.heads import HEADS
from jaxrl.agents.q.targets import TARGETS
from jaxrl.envs.config import EnvConfig
from jaxrl.errors import JaxrlError, unknown
from jaxrl.networks.config import NetworkConfig
from jaxrl.registry import Part
from jaxrl.replay import SAMPLERS
from jaxrl.settings import Section, check_divides, setting

RECENT_GAMES = 20
# What evaluation and videos may change: these leave the frames and actions as they were.
PLAY_SETTINGS: tuple[str, ...]
PLAY_SETTINGS = ("sticky", "noops", "max_game_steps", "emulator", "threads", "eval_epsilon")
PLAY_SETTINGS += ("protocol", "device", "cpu_tuning")


@dataclass(frozen=True)
class RunConfig(Section):
    """The run: its length, and what it records."""

    preset: str = setting("dqn", "the recipe that the other settings started from")
    steps: int = setting(1_000_000, "agent decisions, over all environments", least=1, most=1e15)
    seed: int = setting(0, "fixes the games, the weights and every draw", least=0, below=2**32)
    stop_at_score: float | None = setting(
        None, f"stop once the last {RECENT_GAMES} games average this"
    )
    init_from: str | None = setting(None, "a run folder whose latest weights to start from")
    save_every: int = setting(
        100_000, "steps between checkpoints; 0 saves only at the end", least=0
    )
    save_replay: bool = setting(True, "keep replay in checkpoints, as an exact resume needs")
    log_every: int = setting(5000, "steps between lines of metrics.jsonl", least=1)
    tensorboard: bool = setting(True, "also write the logs for TensorBoard")
    eval_every: int = setting(0, "steps between evaluations; 0 is never", least=0)
    eval_games: int = setting(10, "games in each of those", least=1, most=10**6, needs="eval_every")
    eval_epsilon: float = setting(
        0.001, "chance of a random action in evaluation and videos", least=0, most=1
    )
    video_every: int = setting(0, "steps between videos; 0 is never", least=0)
    profile_steps: int = setting(
        0, "steps after the first update to trace with JAX's profiler", least=0, most=10**5
    )
    keep_awake: bool = setting(False, "spin idle cores while a virtual machine's host delays them")


SHARED: tuple[type[Section], ...] = (RunConfig, DriverConfig, EnvConfig, NetworkConfig)
SHARED += (ReturnConfig, ScaleConfig, OptimizerConfig)
"""The sections that every run reads."""
_REGISTRIES = (AGENTS, HEADS, TARGETS, SAMPLERS)


@dataclass(frozen=True)
class Config(AgentConfig):
    """Every setting of a run, those of the parts that it does not use included."""

    def __post_init__(self) -> None:
        driver, envs = self.driver, self.env.num_envs
        check_divides(driver.workers or 1, "--workers", envs, "--num-envs")
        check_divides(driver.devices, "--devices", envs, "--num-envs")
        for part in self._parts():
            part.check(self)

    @functools.cached_property
    def run(self) -> RunConfig:
        return self[RunConfig]

    @staticmethod
    def of(settings: Mapping[str, Any]) -> "Config":
        """The config with these settings, by name, and the defaults for the rest."""
        given: dict[type[Section], dict[str, Any]] = {section: {} for section in sections()}
        for name, value in settings.items():
            given[section_of(name)][name] = value
        return Config(tuple(section(**values) for section, values in given.items()))

    def settings(self) -> dict[str, Any]:
        """Every setting by name."""
        return {name: value for section in self.sections for name, value in vars(section).items()}

    def uses(self, name: str) -> bool:
        """Whether a setting is shared, or belongs to one of this run's parts."""
        section = section_of(name)
        return section in SHARED or any(section in part.sections for part in self._parts())

    def replace(self, **changes: Any) -> "Config":
        """This config with some settings changed."""
        return Config.of(self.settings() | changes)

    def _parts(self) -> list[type[Part]]:
        agent = AGENTS[self.driver.agent]
        return [agent, *agent.parts(self)]


@functools.cache
def sections() -> dict[type[Section], str]:
    """Every section, and the choices that put it to use, as in "--head quantile or iqn".

    This imports all the parts, and with them JAX.
    """
    found, defaults = dict.fromkeys(SHARED, ""), AgentConfig()
    for registry in _REGISTRIES:
        names: dict[type[Section], list[str]] = {}
        for name, chosen in registry.items():
            for part in (chosen, *chosen.parts(defaults)):
                for section in part.sections:
                    names.setdefault(section, []).append(name)
        found |= {key: f"{registry.flag} {' or '.join(each)}" for key, each in names.items()}
    return found


@functools.cache
def fields() -> dict[str, tuple[type[Section], dataclasses.Field]]:
    """Each setting's section and declaration, by name."""
    found: dict[str, tuple[type[Section], dataclasses.Field]] = {}
    for section in sections():
        for field in dataclasses.fields(section):
            if (other := found.setdefault(field.name, (section, field))[0]) is not section:
                raise JaxrlError(
                    f"{other.__name__} and {section.__name__} both declare {field.name}: rename one"
                )
    return found


def section_of(name: str) -> type[Section]:
    """The section that declares a setting. Any other name is refused."""
    if name not in fields():
        raise unknown("setting", name, fields())
    return fields()[name][0]
