"""R2D2's replay: overlapping sequences over the one ring, with stored LSTM states.

A sequence starts at every `sequence_period`-th slot of a lane and runs on across games, so
every step is trained on, however short its game.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.errors import JaxrlError
from jaxrl.losses import sequence_priorities
from jaxrl.replay import SAMPLERS, sum_tree
from jaxrl.replay import ring as rings
from jaxrl.replay.config import ReplayConfig
from jaxrl.replay.prioritized import Indices, Memory, Prioritized, PriorityConfig
from jaxrl.replay.ring import Row, Trajectory
from jaxrl.replay.sampler import Layout, Window, read_window
from jaxrl.replay.shifts import augment
from jaxrl.settings import Section, Sections, setting
from jaxrl.shards import ALONE, Shards


@dataclass(frozen=True)
class SequenceConfig(Section):
    """R2D2's sequences."""

    burn_in: int = setting(
        40, "steps at a sequence's start that only warm the LSTM up", least=0, most=10**4
    )
    sequence_length: int = setting(
        80, "steps of a sequence that are trained on, after --burn-in", least=2, most=10**4
    )
    sequence_period: int = setting(40, "an environment's steps between sequences' starts", least=1)
    priority_mix: float = setting(
        0.9, "η, the largest error's share of a priority", least=0, most=1
    )

    def check(self) -> None:
        if self.sequence_period > self.sequence_length:
            raise JaxrlError(
                f"--sequence-period {self.sequence_period} must be at most --sequence-length "
                f"{self.sequence_length}, or some steps are never trained on"
            )


class SequenceBatch(NamedTuple):
    """B sequences of burn-in, then T trained steps, then n that only bootstrap."""

    trajectory: Trajectory
    core: Any
    """[B, ...], the state that the actor held before the first frame."""
    window: Window
    """What followed each of the T · B trained states."""
    weights: jax.Array
    """[B], importance weights."""

    def shifted(self, key: jax.Array, most: int, noise: float = 0) -> "SequenceBatch":
        """With each sequence's pictures augmented at random, all alike."""
        stacks = jax.vmap(lambda step: augment(step, key, most, noise))(self.trajectory.stacks)
        return self._replace(trajectory=self.trajectory._replace(stacks=stacks))


class Sequences(Prioritized):
    """Each added row's `extras` is the LSTM state before its frame. Uniform replay is α = 0."""

    sections = (PriorityConfig, SequenceConfig)

    def __init__(
        self, config: Sections, lanes: int, layout: Layout, shards: Shards = ALONE
    ) -> None:
        self.settings = settings = config[SequenceConfig]
        self.span = settings.burn_in + settings.sequence_length + layout.n_step
        # Rows before a sequence that it reads: for its first stack, and the previous action.
        self._history = max(layout.stack - 1, 1)
        period = settings.sequence_period
        least = period * ((self.span + self._history) // period + 3) * lanes * shards.count
        if config[ReplayConfig].replay_size < least:
            raise JaxrlError(
                f"--replay-size must be at least {least:,} for {lanes * shards.count} "
                f"environments and sequences of {self.span} steps"
            )
        super().__init__(config, lanes, layout, shards)
        self.slots -= self.slots % period
        self._period = period
        if config[ReplayConfig].replay == "uniform":
            self._exponent = 0.0

    @classmethod
    def check(cls, config: Any) -> None:
        super().check(config)
        replay = config[ReplayConfig].replay
        if replay not in ("uniform", "prioritized"):
            SAMPLERS[replay]  # a misspelt name gets its own message
            raise JaxrlError(
                f"r2d2 replays sequences, which run on across rallies and games, so it cannot use "
                f"--replay {replay}: choose uniform or prioritized"
            )

    def init(self, example: Row) -> Memory:
        memory = super().init(example._replace(extras=()))
        places = self.slots // self._period
        cores = jax.tree.map(
            lambda x: jnp.zeros((len(x), places, *x.shape[1:]), x.dtype), example.extras
        )
        # Blank rows fill the first burn-in, so that a run's very first steps are trained on too.
        ring = memory.ring._replace(head=memory.ring.head + self.settings.burn_in)
        return memory._replace(ring=ring, cores=cores)

    def add(self, memory: Memory, row: Row) -> Memory:
        slot, period = memory.ring.head, self._period
        lane = jnp.arange(len(slot))
        # A resume without replay starts in mid-game, and nothing leads up to its first row.
        opening = (memory.ring.laps == 0) & (slot == self.settings.burn_in)
        stored = row._replace(first=row.first | opening, follows=row.follows & ~opening, extras=())
        ring = rings.add(memory.ring, stored)
        place = jnp.where(slot % period == 0, slot // period, self.slots)  # or past the end
        cores = jax.tree.map(
            lambda store, new: store.at[lane, place].set(new, mode="drop", unique_indices=True),
            memory.cores,
            row.extras,
        )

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
        written = (ring.head - self.settings.burn_in).sum()
        enough = (written >= min(rows, ring.rows.action.size)) | (ring.laps > 0).all()
        return enough & (memory.tree[-1].sum() > 0)

    def sample(
        self, memory: Memory, key: jax.Array, steps: Any = 0, games: Any = 0
    ) -> tuple[Any, Any]:
        indices, weights = self._draw(memory, key, steps, games)
        ring, lane, slot, config = memory.ring, indices.lane, indices.slot, self.settings
        trained = slot + config.burn_in + jnp.arange(config.sequence_length)[:, None]
        lanes = jnp.tile(lane, config.sequence_length)
        window = read_window(ring, lanes, trained.ravel(), self.layout, steps)
        trajectory = rings.trajectory(ring, lane, slot, self.span, self.layout.stack)
        core = jax.tree.map(lambda store: store[lane, slot // self._period], memory.cores)
        batch = SequenceBatch(trajectory, core, window, weights)
        return batch, (indices, window.real[:, 0].reshape(trained.shape))

    def update(
        self, memory: Memory, indices: tuple[Indices, jax.Array], errors: jax.Array
    ) -> Memory:
        place, real = indices
        priorities = sequence_priorities(
            errors.reshape(real.shape), self.settings.priority_mix, real
        )
        return super().update(memory, place, priorities)
