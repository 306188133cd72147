"""Rewards in units of the smallest so far: unlike clipping, that keeps their ratios.

Games pay in ones, tens or hundreds. In these units one learning rate and one temperature suit all.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.settings import Section, setting
from jaxrl.shards import ALONE, Shards


@dataclass(frozen=True)
class RewardUnitsConfig(Section):
    """Rewards in units of the smallest."""

    reward_units: float | None = setting(
        None,
        "count rewards in units of the smallest so far, up to this many. Use it with --scale none",
        least=1,
    )

    def init(self) -> Any:
        """The unit before any reward, or () if none is kept."""
        return jnp.float32(jnp.inf) if self.reward_units else ()


def in_units(
    rewards: jax.Array, unit: jax.Array, most: float, shards: Shards = ALONE
) -> tuple[jax.Array, jax.Array]:
    """u ← min(u, |r| of every r ≠ 0), and r ← clip(r / u, −most, most). Gives r [...] and u."""
    smallest = jnp.min(jnp.abs(rewards), where=rewards != 0, initial=jnp.inf)
    unit = jnp.minimum(unit, shards.min(smallest))
    return jnp.clip(rewards / unit, -most, most), unit
