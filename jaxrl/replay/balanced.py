"""Win/lose-balanced replay: a ring per outcome, so that rare wins outlive common losses.

A rally is the steps up to an ending of the return, and is won if its last reward is positive.
It waits in a third ring until then. One that a time-out or a seam cuts short has no outcome
and is dropped.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.errors import JaxrlError
from jaxrl.replay import ring as rings
from jaxrl.replay.ring import Ring, Row
from jaxrl.replay.sampler import Batch, Sampler
from jaxrl.replay.uniform import draw
from jaxrl.settings import Section, setting


@dataclass(frozen=True)
class BalancedConfig(Section):
    """Balanced replay."""

    min_wins: int = setting(
        1000,
        "batches hold only lost rallies (the steps up to a point) until more than this many "
        "winning steps are stored",
        least=0,
        most=2e9,
    )
    longest_rally: int = setting(
        1000, "the most steps before a point that balanced replay keeps", least=1, most=10**6
    )


class Memory(NamedTuple):
    """The three rings, and the transitions [lanes] of each rally in play."""

    won: Ring
    lost: Ring
    playing: Ring
    length: jax.Array


class Balanced(Sampler):
    """Half of a batch comes from each outcome, once there are enough wins."""

    sections = (BalancedConfig,)
    ring_count = 2

    @classmethod
    def check(cls, config: Any) -> None:
        super().check(config)
        if not config.env.point_ends_return:
            raise JaxrlError("--replay balanced labels rallies, so it needs --point-ends-return")

    def init(self, example: Row) -> Memory:
        won, lost = (rings.empty(example, self.slots) for _ in range(2))
        playing = rings.empty(
            example, self.config[BalancedConfig].longest_rally + self.layout.stack
        )
        return Memory(won, lost, playing, jnp.zeros_like(playing.head))

    def add(self, memory: Memory, row: Row) -> Memory:
        playing = rings.add(memory.playing, row)
        length = jnp.where(
            row.follows,
            jnp.minimum(memory.length + 1, self.config[BalancedConfig].longest_rally),
            0,
        )
        ended = row.terminal & row.follows
        # A rally moves with the rows that its first stack needs, which start no transition.
        rows = jnp.where(ended, length + self.layout.stack, 0)
        lane, won = jnp.arange(len(rows)), row.reward > 0

        def move(done: jax.Array, outcomes: tuple[Ring, Ring]) -> tuple[Ring, Ring]:
            left = rows - done
            old = rings.read(playing, lane, playing.head - left)
            old = old._replace(follows=left <= length)
            wins, losses = outcomes
            return rings.add(wins, old, (left > 0) & won), rings.add(losses, old, (left > 0) & ~won)

        config: Any = self.config  # an agent's, which replay may not import
        if config.network.cpu_tuning:
            wins, losses = jax.lax.fori_loop(0, rows.max(), move, (memory.won, memory.lost))
        else:  # more arithmetic, but an accelerator's host would wait for that loop's length
            left = rows[:, None] - jnp.arange(playing.slots)
            old = rings.read(playing, lane[:, None], playing.head[:, None] - left)
            old = old._replace(follows=left <= length[:, None])
            wins = rings.extend(memory.won, old, rows * won)
            losses = rings.extend(memory.lost, old, rows * ~won)
        return Memory(wins, losses, playing, jnp.where(ended, 0, length))

    def ready(self, memory: Memory, rows: int) -> jax.Array:
        stored = memory.won.size.sum() + memory.lost.size.sum()
        usable = self._has_transition(memory.won) | self._has_transition(memory.lost)
        return usable & (stored >= min(rows, memory.won.rows.action.size))

    def sample(
        self, memory: Memory, key: jax.Array, steps: Any = 0, games: Any = 0
    ) -> tuple[Batch, None]:
        size, layout = self.batch_size, self.layout
        batches, counts = [], []
        for ring, subkey in zip((memory.won, memory.lost), jax.random.split(key), strict=True):
            lane, slot = draw(ring, subkey, size, layout)
            batches.append(self._gather(ring, lane, slot, steps))
            # A ring that yields no real transition counts as empty.
            count = rings.usable(ring, layout.stack, layout.n_step)[1].sum()
            counts.append(jnp.where(batches[-1].window.real[0, 0], count, 0))
        wins, losses = counts
        full = (memory.won.laps > 0).all()
        enough = (wins > self.config[BalancedConfig].min_wins // self.shards.count) | (
            full & (wins > 0)
        )
        won = jnp.arange(size) < jnp.where(losses == 0, size, jnp.where(enough, size // 2, 0))
        batch = jax.tree.map(
            lambda a, b: jnp.where(won.reshape(-1, *(1,) * (a.ndim - 1)), a, b), *batches
        )
        return batch._replace(window=batch.window._replace(won=won)), None
