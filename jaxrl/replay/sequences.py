"""R2D2's replay: overlapping sequences over the one ring, with stored LSTM states.

A sequence starts at every `sequence_period`-th slot of a lane and runs on across games, so
every step is trained on, however short its game.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.errors import JaxrlError
from jaxrl.losses import sequence_priorities
from jaxrl.replay import ring as rings
from jaxrl.replay import sum_tree
from jaxrl.replay.config import ReplayConfig
from jaxrl.replay.prioritized import Memory, Prioritized, Ticket
from jaxrl.replay.ring import Row, Stretch
from jaxrl.replay.sampler import Layout, Window, read_window
from jaxrl.shards import ALONE, Shards


class SequenceBatch(NamedTuple):
    """B sequences of burn-in, then T trained steps, then n that only bootstrap."""

    stretch: Stretch
    core: jax.Array
    """[B, ...], the state that the actor held before the first frame."""
    window: Window
    """What followed each of the T · B trained states."""
    weights: jax.Array
    """[B], importance weights."""


class Sequences(Prioritized):
    """Each added row's `extras` is the LSTM state before its frame. Uniform replay is α = 0."""

    def __init__(
        self, config: ReplayConfig, lanes: int, layout: Layout, shards: Shards = ALONE
    ) -> None:
        self.span = config.burn_in + config.sequence_length + layout.n_step
        # Rows before a sequence that it reads: for its first stack, and the previous action.
        self._history = max(layout.stack - 1, 1)
        period = config.sequence_period
        least = period * ((self.span + self._history) // period + 3) * lanes * shards.count
        if config.replay_size < least:
            raise JaxrlError(
                f"--replay-size must be at least {least:,} for {lanes * shards.count} "
                f"environments and sequences of {self.span} steps"
            )
        super().__init__(config, lanes, layout, shards)
        self.slots -= self.slots % period
        self._period = period
        if config.replay == "uniform":
            self._exponent = 0.0

    def init(self, example: Row) -> Memory:
        memory = super().init(example._replace(extras=()))
        lanes, *shape = example.extras.shape
        cores = jnp.zeros((lanes, self.slots // self._period, *shape))
        # Blank rows fill the first burn-in, so that a run's very first steps are trained on too.
        ring = memory.ring._replace(head=memory.ring.head + self.config.burn_in)
        return memory._replace(ring=ring, cores=cores)

    def add(self, memory: Memory, row: Row) -> Memory:
        slot, period = memory.ring.head, self._period
        lane = jnp.arange(len(slot))
        # A resume without replay starts in mid-game, and nothing leads up to its first row.
        opening = (memory.ring.laps == 0) & (slot == self.config.burn_in)
        stored = row._replace(first=row.first | opening, follows=row.follows & ~opening, extras=())
        ring = rings.add(memory.ring, stored)
        place = jnp.where(slot % period == 0, slot // period, self.slots)  # or past the end
        cores = memory.cores.at[lane, place].set(row.extras, mode="drop", unique_indices=True)

        # This row overwrites what one sequence needs, and may complete another.
        starts = jnp.stack([slot + self._history, slot + 1 - self.span])
        changes = (starts % period == 0) & ((starts >= 0) | (memory.ring.laps > 0))
        weights = jnp.array([[0.0], [1.0]]) * memory.largest**self._exponent
        index = self._index(lane, starts)
        weights = jnp.where(changes, weights, sum_tree.get(memory.tree, index))
        tree = sum_tree.put(memory.tree, index.ravel(), weights.ravel())
        return Memory(ring, tree, memory.largest, cores)

    def ready(self, memory: Memory, rows: int) -> jax.Array:
        ring = memory.ring
        written = (ring.head - self.config.burn_in).sum()
        enough = (written >= min(rows, ring.rows.action.size)) | (ring.laps > 0).all()
        return enough & (memory.tree[-1].sum() > 0)

    def sample(self, memory: Memory, key: jax.Array, elapsed: jax.Array) -> tuple[Any, Any]:
        ticket, weights = self._draw(memory, key, elapsed)
        ring, lane, slot, config = memory.ring, ticket.lane, ticket.slot, self.config
        trained = slot + config.burn_in + jnp.arange(config.sequence_length)[:, None]
        lanes = jnp.tile(lane, config.sequence_length)
        window = read_window(ring, lanes, trained.ravel(), self.layout.horizon)
        stretch = rings.stretch(ring, lane, slot, self.span, self.layout.stack)
        batch = SequenceBatch(stretch, memory.cores[lane, slot // self._period], window, weights)
        return batch, (ticket, window.real[:, 0].reshape(trained.shape))

    def update(self, memory: Memory, ticket: tuple[Ticket, jax.Array], errors: jax.Array) -> Memory:
        place, real = ticket
        priorities = sequence_priorities(errors.reshape(real.shape), self.config.priority_mix, real)
        return super().update(memory, place, priorities)
