"""Random shifts (Kostrikov et al. 2021): each replayed picture moves by a few pixels."""

from dataclasses import dataclass
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxrl.errors import JaxrlError
from jaxrl.registry import Part
from jaxrl.settings import Section, setting


@dataclass(frozen=True)
class ShiftConfig(Section):
    """Random shifts."""

    shift: int = setting(0, "most pixels by which a replayed picture moves", least=0, most=100)


class Shifts(Part):
    """The settings and the check of `random_shifts`."""

    sections = (ShiftConfig,)

    @classmethod
    def check(cls, config: Any) -> None:
        if config[ShiftConfig].shift and config.network.has_background:
            raise JaxrlError(
                f"--shift moves a picture off the background that --pixels {config.network.pixels} "
                "subtracts: use --pixels centered or scaled"
            )


def random_shifts(stacks: jax.Array, key: jax.Array, most: int) -> jax.Array:
    """Move each of [B, stack, H, W, ...] by up to `most` pixels each way, repeating its edges.

    The frames of one stack move together, so what moves within it keeps its speed.
    """
    chex.assert_rank(stacks, {4, 5})
    rest = stacks.ndim - 4
    padded = jnp.pad(stacks, [(0, 0)] * 2 + [(most, most)] * 2 + [(0, 0)] * rest, mode="edge")

    def cut(stack: jax.Array, corner: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice(stack, (0, *corner, *[0] * rest), stacks.shape[1:])

    return jax.vmap(cut)(padded, jax.random.randint(key, (len(stacks), 2), 0, 2 * most + 1))
