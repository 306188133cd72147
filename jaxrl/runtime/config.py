"""A whole experiment's settings, and their one flat namespace."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jaxrl.agents.config import AgentConfig
from jaxrl.errors import unknown
from jaxrl.settings import Section, setting

RECENT_GAMES = 20
# What evaluation and videos may change: these leave the frames and actions as they were.
PLAY_SETTINGS: tuple[str, ...]
PLAY_SETTINGS = ("sticky", "noops", "max_game_steps", "emulator", "threads", "eval_epsilon")
PLAY_SETTINGS += ("device",)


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
    eval_games: int = setting(10, "games in each of those", least=1, most=10**6)
    eval_epsilon: float = setting(
        0.001, "chance of a random action in evaluation and videos", least=0, most=1
    )
    video_every: int = setting(0, "steps between videos; 0 is never", least=0)
    profile_steps: int = setting(
        0, "steps after the first update to trace with JAX's profiler", least=0, most=10**5
    )
    keep_awake: bool = setting(True, "spin idle cores while a virtual machine's host delays them")


@dataclass(frozen=True)
class Config(AgentConfig):
    """Every setting of a run."""

    run: RunConfig

    @staticmethod
    def of(settings: Mapping[str, Any]) -> "Config":
        """The config with these settings, by name, and the defaults for the rest."""
        for name in settings:
            check_name(name)
        parts: dict[str, Any] = {
            part: section(**{k: v for k, v in settings.items() if _OWNERS[k] == part})
            for part, section in SECTIONS.items()
        }
        return Config(**parts)

    def settings(self) -> dict[str, Any]:
        """Every setting by name."""
        return {name: getattr(getattr(self, part), name) for name, part in _OWNERS.items()}

    def uses(self, name: str) -> bool:
        """Whether this run's agent reads a setting."""
        part, agent = _OWNERS[name], self.driver.agent
        if name in ("burn_in", "sequence_length", "sequence_period", "priority_mix"):
            return agent == "r2d2"
        if part in ("memory", "schedule", "exploration", "td"):
            return agent != "actor-critic" or name in ("discount", "n_step")
        return part != "policy" or agent == "actor-critic"

    def replace(self, **changes: Any) -> "Config":
        """This config with some settings changed."""
        return Config.of(self.settings() | changes)


def check_name(name: str) -> None:
    """Refuse a name that is no setting."""
    if name not in _OWNERS:
        raise unknown("setting", name, _OWNERS)


SECTIONS: dict[str, Any] = {"run": RunConfig} | {f.name: f.type for f in dataclasses.fields(Config)}
_OWNERS = {f.name: part for part, cls in SECTIONS.items() for f in dataclasses.fields(cls)}
