"""What every sampler does, and the batch of transitions that it draws."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxrl.errors import JaxrlError
from jaxrl.registry import Part
from jaxrl.replay import ring as rings
from jaxrl.replay.config import ReplayConfig
from jaxrl.replay.ring import Ring, Row
from jaxrl.replay.shifts import augment
from jaxrl.settings import Sections, check_divides
from jaxrl.shards import ALONE, Shards


class Window(NamedTuple):
    """What followed each of B states. Its arrays are [B, steps]."""

    rewards: jax.Array
    terminal: jax.Array
    real: jax.Array
    """True up to a time-out, a seam, the newest row or a scheduled n, and false from there on."""
    won: Any = None
    """[B], whether the state is from a won rally. Balanced replay alone knows."""
    discount: Any = None
    """γ, if a schedule sets it."""


class Batch(NamedTuple):
    """B transitions. Every array is [B, ...]."""

    stacks: jax.Array
    actions: jax.Array
    window: Window
    next_stacks: jax.Array
    """After n steps, or as many of them as are real."""
    weights: jax.Array
    """Importance weights."""
    previous_actions: jax.Array
    """[B, 2], those that led to the state and to the next, or −1 at a game's start.

    Valid only if `Layout.stack` is two or more, since the row before a stack may be overwritten.
    """

    def shifted(self, key: jax.Array, most: int, noise: float = 0) -> "Batch":
        """With each state's picture, and apart from it each next state's, augmented at random."""
        one, other = jax.random.split(key)
        return self._replace(
            stacks=augment(self.stacks, one, most, noise),
            next_stacks=augment(self.next_stacks, other, most, noise),
        )


class Layout(NamedTuple):
    """What the learner reads around each sampled state."""

    stack: int
    n_step: int
    horizon: int
    """The window's length, at least `n_step`."""
    shortened: Callable[[Any], Any] = lambda steps: None
    """From the run's steps to a smaller n that a schedule asks for, or None."""


def read_window(ring: Ring, lane: jax.Array, slot: jax.Array, layout: Layout, steps: Any) -> Window:
    """The `layout.horizon` steps after each of [B] slots, when the run has taken `steps`."""
    offsets = jnp.arange(1, layout.horizon + 1)
    after = rings.read(ring, lane[:, None], slot[:, None] + offsets)
    written = offsets <= ((ring.head[lane] - 1 - slot) % ring.slots)[:, None]
    if (n := layout.shortened(steps)) is not None:
        written &= offsets <= n
    real = jnp.cumprod(after.follows & written, axis=1).astype(bool)
    return Window(jnp.where(real, after.reward, 0.0), after.terminal & real, real)


class Sampler(Part, abc.ABC):
    """Pure functions over a memory, which is a pytree built of rings.

    With several shards, each has `lanes` environments and its share of the replay and the batch.
    """

    ring_count = 1
    """Rings that divide `replay_size`."""
    span = 1
    """States in one item of a batch."""

    def __init__(
        self, config: Sections, lanes: int, layout: Layout, shards: Shards = ALONE
    ) -> None:
        self.config, self.layout, self.shards = config, layout, shards
        replay = config[ReplayConfig]
        self.batch_size = replay.batch_size // shards.count
        lanes, parts = lanes * shards.count, self.ring_count
        self.slots = replay.replay_size // (lanes * parts)
        # Room for a stack, a window, and a choice of states in case one ends a game.
        least = 2 * (layout.stack + layout.n_step)
        if self.slots < least:
            raise JaxrlError(
                f"--replay-size must be at least {least * lanes * parts:,} for {lanes} "
                f"environments, a stack of {layout.stack} and {layout.n_step}-step returns"
            )

    @classmethod
    def check(cls, config: Any) -> None:
        check_divides(
            config.driver.devices, "--devices", config[ReplayConfig].batch_size, "--batch-size"
        )

    @abc.abstractmethod
    def init(self, example: Row) -> Any:
        """An empty memory for rows like `example`, whose fields are [lanes, ...]."""

    @abc.abstractmethod
    def add(self, memory: Any, row: Row) -> Any:
        """Store one row per environment."""

    @abc.abstractmethod
    def ready(self, memory: Any, rows: int) -> jax.Array:
        """Whether a transition can be drawn, and the memory holds `rows` rows or is full."""

    @abc.abstractmethod
    def sample(
        self, memory: Any, key: jax.Array, steps: Any = 0, games: Any = 0
    ) -> tuple[Batch, Any]:
        """A batch, and the indices that `update` needs. The run's progress drives β and n."""

    def update(self, memory: Any, indices: Any, errors: jax.Array) -> Any:
        """Take note of the head's errors [N], one for each trained state of a batch."""
        return memory

    def _gather(self, ring: Ring, lane: jax.Array, slot: jax.Array, steps: Any) -> Batch:
        chex.assert_equal_shape([lane, slot])
        depth, n = self.layout.stack, self.layout.n_step
        window = read_window(ring, lane, slot, self.layout, steps)
        ahead = slot + window.real[:, :n].sum(1)
        both = jnp.stack([slot, ahead], axis=1)
        here, before = (rings.read(ring, lane[:, None], both - back) for back in (0, 1))
        return Batch(
            stacks=rings.stacks(ring, lane, slot, depth),
            actions=rings.read(ring, lane, slot).action,
            window=window,
            next_stacks=rings.stacks(ring, lane, ahead, depth),
            weights=jnp.ones(len(lane)),
            previous_actions=jnp.where(here.first, -1, before.action),
        )

    def _filled(self, ring: Ring, rows: int) -> jax.Array:
        return (ring.size.sum() >= min(rows, ring.rows.action.size)) & self._has_transition(ring)

    def _has_transition(self, ring: Ring) -> jax.Array:
        start, count = rings.usable(ring, self.layout.stack, self.layout.n_step)
        # The offset of each row's predecessor among the usable slots.
        offsets = (jnp.arange(ring.slots) - 1 - start[:, None]) % ring.slots
        return (ring.rows.follows & (offsets < count[:, None])).any()
