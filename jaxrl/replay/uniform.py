"""Uniform replay."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.replay import ring as rings
from jaxrl.replay.ring import Ring, Row
from jaxrl.replay.sampler import Batch, Layout, Sampler


class Uniform(Sampler):
    """Every stored transition is equally likely. The memory is one `Ring`."""

    def init(self, example: Row) -> Ring:
        return rings.empty(example, self.slots)

    def add(self, memory: Ring, row: Row) -> Ring:
        return rings.add(memory, row)

    def ready(self, memory: Ring, rows: int) -> jax.Array:
        return self._filled(memory, rows)

    def sample(
        self, memory: Ring, key: jax.Array, steps: Any = 0, games: Any = 0
    ) -> tuple[Batch, None]:
        lane, slot = draw(memory, key, self.batch_size, self.layout)
        return self._gather(memory, lane, slot, steps), None


def draw(ring: Ring, key: jax.Array, size: int, layout: Layout) -> tuple[jax.Array, jax.Array]:
    """The lanes and slots, each [size], of uniformly drawn transitions.

    A game's last frame starts no transition. Spare candidates replace those, so that the
    cost does not depend on the ring's size and no loss needs a mask.
    """
    start, count = rings.usable(ring, layout.stack, layout.n_step)
    ends = jnp.cumsum(count)
    index = jax.random.randint(key, (2 * size + 128,), 0, ends[-1])
    lane = jnp.searchsorted(ends, index, side="right", method="compare_all")
    slot = (start[lane] + index - (ends - count)[lane]) % ring.slots
    good = rings.read(ring, lane, slot + 1).follows
    chosen = jnp.flatnonzero(good, size=size)[jnp.arange(size) % jnp.maximum(good.sum(), 1)]
    return lane[chosen], slot[chosen]
