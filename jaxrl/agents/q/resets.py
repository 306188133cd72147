"""Periodic resets (Nikishin et al. 2022): the network starts again, and learns from its replay."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.networks.network import Tree
from jaxrl.settings import Section, setting


@dataclass(frozen=True)
class ResetConfig(Section):
    """Periodic resets. End the run well after the last one."""

    resets: int = setting(0, "times that the network is reset", least=0, most=10**6)
    reset_period: int = setting(100_000, "steps between resets of the network", least=1)
    reset_keep: float = setting(
        0.5, "the share of its weights that a convolution keeps at a reset", least=0, most=1
    )

    def made(self, steps: int) -> int:
        """On the host: the resets up to this step."""
        return min(steps // self.reset_period, self.resets)

    def since_last(self, steps: Any) -> jax.Array:
        """The steps since the last reset, or since the start."""
        period = float(self.reset_period)
        return steps - period * jnp.minimum(steps // period, self.resets)


def shrink_and_perturb(params: Tree, fresh: Tree, keep: float) -> Tree:
    """θ ← keep · θ + (1 − keep) · θ_fresh in the layers before `--dense`, and θ_fresh after."""

    def blend(path: Any, old: jax.Array, new: jax.Array) -> jax.Array:
        early = path[0].key == "torso" and not path[1].key.startswith(("dense", "layer_norm"))
        return keep * old + (1 - keep) * new if early else new

    return jax.tree.map_with_path(blend, params, fresh)
