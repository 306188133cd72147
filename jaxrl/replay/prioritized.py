"""Prioritized replay (Schaul et al. 2016): P ∝ (|δ| + ε)^α."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxrl.losses import importance_weights
from jaxrl.replay import ring as rings
from jaxrl.replay import sum_tree
from jaxrl.replay.ring import Ring, Row
from jaxrl.replay.sampler import Batch, Layout, Sampler
from jaxrl.settings import Section, Sections, setting
from jaxrl.shards import ALONE, Shards

# Keeps every transition drawable: a weight of zero means "not a transition".
_LEAST_PRIORITY = 1e-6


@dataclass(frozen=True)
class PriorityConfig(Section):
    """Prioritized replay."""

    priority_exponent: float = setting(
        0.6, "α: a transition is drawn in proportion to its error to this power", least=0, most=1
    )
    importance_exponent: float = setting(
        0.4, "β, how fully the loss corrects for prioritized draws, at the start", least=0, most=1
    )
    importance_steps: int = setting(
        10_000_000, "steps over which β rises to 1; 0 keeps it fixed", least=0
    )
    importance_games: int = setting(
        0, "games over which β rises to 1; 0 leaves it to --importance-steps", least=0
    )


class Memory(NamedTuple):
    """The ring, priority^α for each of its items, and the largest priority seen."""

    ring: Ring
    tree: sum_tree.SumTree
    largest: jax.Array
    cores: Any = ()
    """Where the items are sequences, the LSTM's state at the start of each."""


class Indices(NamedTuple):
    """Where a batch came from, and on which lap each of its rows was written."""

    lane: jax.Array
    slot: jax.Array
    lap: jax.Array


class Prioritized(Sampler):
    """A new transition enters at the largest priority so far."""

    sections: tuple[type[Section], ...] = (PriorityConfig,)

    def __init__(
        self, config: Sections, lanes: int, layout: Layout, shards: Shards = ALONE
    ) -> None:
        super().__init__(config, lanes, layout, shards)
        self._exponent = config[PriorityConfig].priority_exponent
        self._period = 1
        """Slots between one item and the next."""

    def init(self, example: Row) -> Memory:
        tree = sum_tree.empty(len(example.action) * self.slots // self._period)
        return Memory(rings.empty(example, self.slots), tree, jnp.ones((), jnp.float32))

    def add(self, memory: Memory, row: Row) -> Memory:
        ring = rings.add(memory.ring, row)
        lane = jnp.arange(len(ring.head))
        # Slots leave each lane's usable run as their stacks are overwritten, and one joins.
        start, count = rings.usable(ring, self.layout.stack, self.layout.n_step)
        joining = start + count - 1
        real = (count > 0) & rings.read(ring, lane, joining + 1).follows
        weight = jnp.where(real, memory.largest**self._exponent, 0.0)
        leaving = jnp.where(ring.laps > 0, start - 1 - jnp.arange(self.layout.stack)[:, None], -1)
        slots = jnp.concatenate([leaving, joining[None]])
        weights = jnp.zeros(slots.shape).at[-1].set(weight)
        tree = sum_tree.put(memory.tree, self._index(lane, slots).ravel(), weights.ravel())
        return Memory(ring, tree, memory.largest)

    def ready(self, memory: Memory, rows: int) -> jax.Array:
        return self._filled(memory.ring, rows)

    def sample(
        self, memory: Memory, key: jax.Array, steps: Any = 0, games: Any = 0
    ) -> tuple[Batch, Any]:
        indices, weights = self._draw(memory, key, steps, games)
        batch = self._gather(memory.ring, indices.lane, indices.slot, steps)
        return batch._replace(weights=weights), indices

    def update(self, memory: Memory, indices: Any, errors: jax.Array) -> Memory:
        chex.assert_equal_shape([errors, *indices])
        index = self._index(indices.lane, indices.slot)
        old = sum_tree.get(memory.tree, index)
        current = (old > 0) & (_lap(memory.ring, indices.lane, indices.slot) == indices.lap)
        priorities = errors + _LEAST_PRIORITY
        tree = sum_tree.put(memory.tree, index, jnp.where(current, priorities**self._exponent, old))
        largest = jnp.maximum(memory.largest, self.shards.max(priorities.max()))
        return memory._replace(tree=tree, largest=largest)

    def _draw(
        self, memory: Memory, key: jax.Array, steps: Any, games: Any
    ) -> tuple[Indices, jax.Array]:
        """Items in proportion to their weights, and their importance weights [B]."""
        config = self.config[PriorityConfig]
        uniforms = jax.random.uniform(key, (len(memory.tree), self.batch_size))
        index = sum_tree.find(memory.tree, uniforms)
        lane, slot = jnp.divmod(index * self._period, self.slots)
        length = float(config.importance_games or config.importance_steps)
        elapsed = games if config.importance_games else steps
        risen = jnp.minimum(elapsed / length, 1) if length else 0
        beta = config.importance_exponent + (1 - config.importance_exponent) * risen
        # Every shard draws equally many, so an item's chance is its share of its own shard.
        chances = sum_tree.get(memory.tree, index) / memory.tree[-1].sum()
        rarest = self.shards.min(chances.min())
        weights = importance_weights(jnp.append(chances, rarest), beta)[:-1]
        return Indices(lane, slot, _lap(memory.ring, lane, slot)), weights

    def _index(self, lane: jax.Array, slot: jax.Array) -> jax.Array:
        return (lane * self.slots + slot % self.slots) // self._period


def _lap(ring: Ring, lane: jax.Array, slot: jax.Array) -> jax.Array:
    return ring.laps[lane] - (slot >= ring.head[lane])
