"""Schedules, in steps or games, so that the number of environments moves none."""

import jax
import jax.numpy as jnp


def linear(start: float, final: float, length: int, steps: jax.Array) -> jax.Array:
    """From `start` to `final` over `length` steps, and exactly `final` from then on."""
    return final + (start - final) * jnp.maximum(1 - steps / float(length), 0.0)


def per_game(start: float, final: float, decay: float, games: jax.Array) -> jax.Array:
    """max(start · decay^games, final), and `start` while `games` is negative."""
    return jnp.maximum(start * decay ** jnp.maximum(games, 0.0), final)
