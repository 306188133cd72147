"""The schedules of ε, the chance of a random action."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp

from jaxrl.agents.interface import Clock
from jaxrl.agents.schedules import linear, per_game
from jaxrl.settings import Section, setting


@dataclass(frozen=True)
class ExplorationConfig(Section):
    """ε-greedy exploration."""

    epsilon_schedule: Literal["decay", "exponential", "ladder", "sine"] = setting(
        "decay",
        "ε falls, nears its final value exponentially, differs by environment, or swings with the "
        "games played",
    )
    epsilon_start: float = setting(
        1.0, "ε, the chance of a random action, at first", least=0, most=1
    )
    epsilon_final: float = setting(
        0.01, "ε, the chance of a random action, in the end", least=0, most=1
    )
    epsilon_steps: int = setting(
        1_000_000, "steps over which ε falls linearly; exponential: its time constant", least=1
    )
    epsilon_delay: int = setting(0, "steps before ε begins to fall", least=0)
    epsilon_until: int | None = setting(None, "the step from which ε is 0; none is never", least=0)
    epsilon_decay: float | None = setting(
        None,
        "multiplies ε after each game past --warmup-games; none is a linear fall",
        above=0,
        most=1,
    )
    ladder_exponent: float = setting(
        7.0, "ladder: α, where environment j of K has ε = start^(1 + α j / (K − 1))", least=0
    )
    sine_games: float = setting(
        10.0, "sine: s in ε = abs(start · exp(−g / f) sin(g / s)), after g games", above=0
    )
    sine_fade: float = setting(
        400.0, "sine: f in ε = abs(start · exp(−g / f) sin(g / s)), after g games", above=0
    )


def epsilon(config: ExplorationConfig, clock: Clock, warmup_games: int, rungs: Any) -> jax.Array:
    """The chance of a random action: a scalar, or [E] for `rungs` [E] from 0 to 1 on the ladder."""
    value = _scheduled(config, clock, warmup_games, rungs)
    if config.epsilon_until is None:
        return value
    return jnp.where(clock.steps < float(config.epsilon_until), value, 0.0)


def _scheduled(config: ExplorationConfig, clock: Clock, warmup_games: int, rungs: Any) -> jax.Array:
    start, final = config.epsilon_start, config.epsilon_final
    if config.epsilon_schedule == "ladder":
        return start ** (1 + config.ladder_exponent * rungs)
    if config.epsilon_schedule == "sine":
        wave = jnp.exp(-clock.games / config.sine_fade) * jnp.sin(clock.games / config.sine_games)
        return jnp.maximum(jnp.abs(start * wave), final)
    steps = jnp.maximum(clock.steps - float(config.epsilon_delay), 0.0)
    if config.epsilon_schedule == "exponential":
        return final + (start - final) * jnp.exp(-steps / float(config.epsilon_steps))
    if config.epsilon_decay is None:
        return linear(start, final, config.epsilon_steps, steps)
    return per_game(start, final, config.epsilon_decay, clock.games - float(warmup_games))
