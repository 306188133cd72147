"""Each replayed picture moves a few pixels and changes its brightness (Kostrikov et al. 2021)."""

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
    """Augmenting replayed pictures."""

    shift: int = setting(0, "most pixels by which a replayed picture moves", least=0, most=100)
    intensity_noise: float = setting(
        0.0, "deviation of a random factor on each replayed picture", least=0, below=0.5
    )

    @property
    def chosen(self) -> str:
        """The flag that asks for augmentation, if any does."""
        return "--shift" if self.shift else "--intensity-noise" * bool(self.intensity_noise)


class Shifts(Part):
    """The settings and the check of `augment`."""

    sections = (ShiftConfig,)

    @classmethod
    def check(cls, config: Any) -> None:
        if (chosen := config[ShiftConfig].chosen) and config.network.has_background:
            raise JaxrlError(
                f"{chosen} takes a picture off the background that --pixels "
                f"{config.network.pixels} subtracts: use --pixels centered or scaled"
            )


def augment(stacks: jax.Array, key: jax.Array, most: int, noise: float) -> jax.Array:
    """Shift each of [B, stack, H, W, ...], and multiply it by 1 + noise · clip(N(0, 1), ±2).

    With noise the result is float32, and is not clipped to a byte's range.
    """
    if most:
        stacks = random_shifts(stacks, key, most)
    if not noise:
        return stacks
    draws = jax.random.normal(jax.random.fold_in(key, 1), (len(stacks),) + (1,) * (stacks.ndim - 1))
    return stacks * (1 + noise * jnp.clip(draws, -2, 2))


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
