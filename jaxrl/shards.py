"""The one mesh axis, as the pure functions see it. On one device nothing here does anything."""

from dataclasses import dataclass
from typing import Any

import jax
from jax.flatten_util import ravel_pytree

AXIS = "data"


@dataclass(frozen=True)
class Shards:
    """`count` devices, each with its own environments, memory and share of the batch."""

    count: int = 1

    @property
    def axis(self) -> str | None:
        """The axis's name under `jax.shard_map`, if there is one."""
        return AXIS if self.count > 1 else None

    def mean(self, tree: Any) -> Any:
        """Each array's mean over the shards."""
        if not self.axis:
            return tree
        # As one vector, because between hosts each collective costs milliseconds.
        vector, unravel = ravel_pytree(tree)
        return unravel(jax.lax.pmean(vector, AXIS))

    def max(self, array: jax.Array) -> jax.Array:
        """The largest over the shards."""
        return jax.lax.pmax(array, AXIS) if self.axis else array

    def min(self, array: jax.Array) -> jax.Array:
        """The smallest over the shards."""
        return jax.lax.pmin(array, AXIS) if self.axis else array

    def gather(self, tree: Any) -> Any:
        """Each [B, ...] as [count · B, ...], for statistics of the whole batch."""
        return jax.lax.all_gather(tree, AXIS, tiled=True) if self.axis else tree

    def own_key(self, key: jax.Array) -> jax.Array:
        """From a key that all shards hold, a different one for each."""
        return jax.random.fold_in(key, jax.lax.axis_index(AXIS)) if self.axis else key


ALONE = Shards()
