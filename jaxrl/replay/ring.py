"""The ring: one lane of single frames per environment, from which stacks are gathered.

Arrays are [lanes, slots, ...] and are always indexed by both axes: a million 84x84 frames
overflow a flat 32-bit index. Donate the ring to any jitted function that returns it.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp


class Row(NamedTuple):
    """A frame, how it was reached, and the action then taken."""

    frame: Any
    reward: Any
    """Perceived on arriving at this frame."""
    terminal: Any
    """The return ended on arriving at this frame."""
    first: Any
    """No earlier row belongs in this frame's stack."""
    follows: Any
    """The previous row's action led here. False at a *seam*: a new game, or a restart of one."""
    action: Any
    extras: Any = ()
    """Whatever else the agent keeps of its decision."""


class Trajectory(NamedTuple):
    """T consecutive steps of each of B lanes. Every array is [T, B, ...]."""

    stacks: jax.Array
    rows: Row
    previous_actions: jax.Array

    def cut(self, start: int, stop: int | None = None) -> "Trajectory":
        """These steps alone."""
        return jax.tree.map(lambda array: array[start:stop], self)


class Ring(NamedTuple):
    """Rows [lanes, slots, ...], with each lane's next slot and its count of completed laps."""

    rows: Row
    head: jax.Array
    laps: jax.Array

    @property
    def slots(self) -> int:
        """Rows that each lane can hold."""
        return self.rows.action.shape[1]

    @property
    def size(self) -> jax.Array:
        """[lanes], the rows held."""
        return jnp.where(self.laps > 0, self.slots, self.head)


def empty(example: Row, slots: int) -> Ring:
    """A ring for rows shaped like `example`, whose fields are [lanes, ...]."""
    rows = jax.tree.map(lambda x: jnp.zeros((len(x), slots, *x.shape[1:]), x.dtype), example)
    lanes = len(example.action)
    return Ring(rows, jnp.zeros(lanes, jnp.int32), jnp.zeros(lanes, jnp.int32))


def add(ring: Ring, row: Row, where: jax.Array | bool = True) -> Ring:
    """Append one row [lanes, ...] to each lane for which `where` is set."""
    chex.assert_tree_shape_prefix(row, ring.head.shape)
    lanes = jnp.arange(len(ring.head))
    slot = jnp.where(where, ring.head, ring.slots)  # past the end, and so dropped
    rows = jax.tree.map(
        lambda store, new: store.at[lanes, slot].set(new, mode="drop", unique_indices=True),
        ring.rows,
        row,
    )
    lap, head = jnp.divmod(ring.head + where, ring.slots)
    return Ring(rows, head, ring.laps + lap)


def extend(ring: Ring, rows: Row, count: jax.Array) -> Ring:
    """Append to each lane the first `count` [lanes] of its rows [lanes, K, ...]."""
    lanes, index = jnp.arange(len(ring.head))[:, None], jnp.arange(rows.action.shape[1])
    # Rows that later ones would overwrite are left out, so that no slot is written twice.
    kept = (index < count[:, None]) & (index >= count[:, None] - ring.slots)
    slot = jnp.where(kept, (ring.head[:, None] + index) % ring.slots, ring.slots)
    stored = jax.tree.map(
        lambda store, new: store.at[lanes, slot].set(new, mode="drop"), ring.rows, rows
    )
    laps, head = jnp.divmod(ring.head + count, ring.slots)
    return Ring(stored, head, ring.laps + laps)


def read(ring: Ring, lane: jax.Array, slot: jax.Array) -> Row:
    """The rows at `lane` and `slot`, which broadcast together. Slots wrap."""
    return jax.tree.map(lambda store: store[lane, slot % ring.slots], ring.rows)


def stacks(ring: Ring, lane: jax.Array, slot: jax.Array, depth: int) -> jax.Array:
    """[B, depth, ...], the stacks that end at [B] slots. A game's first frame fills its past."""
    chex.assert_rank([lane, slot], 1)
    window = slot[:, None] + jnp.arange(1 - depth, 1)
    first = read(ring, lane[:, None], window).first
    start = jnp.where(first, window, window[:, :1]).max(1, keepdims=True)
    return read(ring, lane[:, None], jnp.maximum(window, start)).frame


def trajectory(ring: Ring, lane: jax.Array, slot: jax.Array, length: int, depth: int) -> Trajectory:
    """The `length` steps from each of [B] slots on."""
    slots = slot + jnp.arange(length)[:, None]
    seen = stacks(ring, jnp.tile(lane, length), slots.ravel(), depth)
    seen = seen.reshape(*slots.shape, *seen.shape[1:])
    return Trajectory(seen, read(ring, lane, slots), read(ring, lane, slots - 1).action)


def usable(ring: Ring, depth: int, steps: int) -> tuple[jax.Array, jax.Array]:
    """Each lane's run of slots that have a whole stack behind them and `steps` rows ahead.

    Returns its first slot and its length, both [lanes].
    """
    wrapped = ring.laps > 0
    start = jnp.where(wrapped, ring.head + depth - 1, 0)
    return start, jnp.maximum(ring.size - steps - wrapped * (depth - 1), 0)
