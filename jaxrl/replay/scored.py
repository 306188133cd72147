"""The base of a sampler from outside the package."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.errors import JaxrlError
from jaxrl.replay import ring as rings
from jaxrl.replay.ring import Ring, Row
from jaxrl.replay.sampler import Batch, Sampler
from jaxrl.replay.uniform import draw


class Candidates(NamedTuple):
    """N stored transitions, drawn uniformly."""

    ages: jax.Array
    """[N], the steps that its environment has taken since."""
    rewards: jax.Array
    """[N], of its first step, before any clipping."""
    terminal: jax.Array
    """[N], that step ended the return."""
    errors: jax.Array
    """[N], the head's |δ| or loss when it was last replayed, or 0."""
    replays: jax.Array
    """[N], the updates that it has been in."""


class Memory(NamedTuple):
    """The ring, and two numbers for each of its rows, [lanes, slots]."""

    ring: Ring
    errors: jax.Array
    replays: jax.Array


class Scored(Sampler):
    """A sampler of your own: write `weights`, and `importance` if the loss should correct for them.

    Each update draws `oversample` batches uniformly, and resamples one from them by their weights.
    As that number grows, P(i) tends to w_i / Σ_j w_j. The replay's size adds no cost.
    """

    oversample = 32

    def weights(self, candidates: Candidates, steps: jax.Array) -> jax.Array:
        """w [N], not negative, after the run's `steps`. If all are 0, all are equal."""
        return jnp.ones(candidates.ages.shape)

    def importance(self, chances: jax.Array, steps: jax.Array) -> jax.Array:
        """The weights [B] of the chosen ones' losses. `chances` [B] are 1 under uniform replay."""
        return jnp.ones_like(chances)

    def init(self, example: Row) -> Memory:
        shape = (len(example.action), self.slots)
        return Memory(rings.empty(example, self.slots), jnp.zeros(shape), jnp.zeros(shape, int))

    def add(self, memory: Memory, row: Row) -> Memory:
        ring, errors, replays = memory
        fresh = jnp.arange(len(ring.head)), ring.head
        return Memory(rings.add(ring, row), errors.at[fresh].set(0), replays.at[fresh].set(0))

    def ready(self, memory: Memory, rows: int) -> jax.Array:
        return self._filled(memory.ring, rows)

    def sample(
        self, memory: Memory, key: jax.Array, steps: Any = 0, games: Any = 0
    ) -> tuple[Batch, Any]:
        (ring, errors, replays), (key, choice_key) = memory, jax.random.split(key)
        lane, slot = draw(ring, key, self.oversample * self.batch_size, self.layout)
        after, ages = rings.read(ring, lane, slot + 1), (ring.head[lane] - 1 - slot) % self.slots
        seen = errors[lane, slot], replays[lane, slot]
        weights = self.weights(Candidates(ages, after.reward, after.terminal, *seen), steps)
        if jnp.shape(weights) != lane.shape:
            name = type(self).__name__
            raise JaxrlError(f"{name}.weights must return one weight for each candidate")
        weights = jnp.where(weights.any(), weights, 1).astype(jnp.float32)
        chosen = jax.random.choice(choice_key, len(lane), (self.batch_size,), p=weights)
        lane, slot, chances = lane[chosen], slot[chosen], weights[chosen] / weights.mean()
        batch = self._gather(ring, lane, slot, steps)
        return batch._replace(weights=self.importance(chances, steps)), (lane, slot)

    def update(self, memory: Memory, indices: Any, errors: jax.Array) -> Memory:
        # A transition that was drawn twice must get one value, whichever write lands last.
        kept = memory.errors.at[indices].set(0).at[indices].max(errors)
        return Memory(
            memory.ring, kept, memory.replays.at[indices].set(memory.replays[indices] + 1)
        )
