"""Schedules and periods, in steps or games, so that the number of environments moves none."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.agents.agent import Clock, Plan
from jaxrl.agents.config import ExplorationConfig, UpdateConfig


def linear(start: float, final: float, length: int, steps: jax.Array) -> jax.Array:
    """From `start` to `final` over `length` steps, and exactly `final` from then on."""
    return final + (start - final) * jnp.maximum(1 - steps / float(length), 0.0)


def per_game(start: float, final: float, decay: float, games: jax.Array) -> jax.Array:
    """max(start · decay^games, final), and `start` while `games` is negative."""
    return jnp.maximum(start * decay ** jnp.maximum(games, 0.0), final)


def epsilon(config: ExplorationConfig, clock: Clock, warmup_games: int, rungs: Any) -> jax.Array:
    """The chance of a random action: a scalar, or [E] for `rungs` [E] from 0 to 1 on the ladder."""
    start, final = config.epsilon_start, config.epsilon_final
    if config.epsilon_schedule == "ladder":
        return start ** (1 + config.ladder_exponent * rungs)
    if config.epsilon_schedule == "sine":
        wave = jnp.exp(-clock.games / config.sine_fade) * jnp.sin(clock.games / config.sine_games)
        return jnp.maximum(jnp.abs(start * wave), final)
    if config.epsilon_decay is None:
        return linear(start, final, config.epsilon_steps, clock.steps)
    return per_game(start, final, config.epsilon_decay, clock.games - float(warmup_games))


def plan(config: UpdateConfig, before: Clock, after: Clock) -> Plan:
    """Count the periods that ended. The target's period runs whether or not learning does."""
    start, end = getattr(before, config.period_unit), getattr(after, config.period_unit)
    warm = after.steps >= config.warmup and after.games >= config.warmup_games
    periods = end // config.update_period - start // config.update_period
    return Plan(
        updates=periods * config.updates if warm else 0,
        repeats=config.max_repeats > 1,
        refresh=end // config.target_period > start // config.target_period,
    )
