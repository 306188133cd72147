"""A round of updates as one program, with its metrics as one array."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Table:
    """The metrics of U updates. Each array that leaves a device has its cost, so there is one."""

    values: Any
    """[U, M], each update's metrics end to end."""
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = dataclasses.field(metadata={"static": True})

    def rows(self) -> Iterator[dict[str, np.ndarray]]:
        """On the host: each update's metrics by name."""
        ends = np.cumsum([math.prod(shape) for _, shape in self.shapes])
        columns = np.split(self.values, ends[:-1], axis=1)
        for row in zip(*columns, strict=True):
            yield {
                name: x.reshape(shape) for (name, shape), x in zip(self.shapes, row, strict=True)
            }


def scan_updates(learn: Callable, count: int, learner: Any, memory: Any, clock: Any) -> tuple:
    """The learner, the memory and a `Table`, after `count` calls of an agent's `learn`."""

    def update(states: tuple[Any, Any], _: None) -> tuple[tuple[Any, Any], Table]:
        learner, memory, metrics, _ = learn(*states, clock)
        names = sorted(metrics)
        values = jnp.concatenate([jnp.ravel(metrics[name]).astype("float32") for name in names])
        return (learner, memory), Table(values, tuple((n, jnp.shape(metrics[n])) for n in names))

    (learner, memory), table = jax.lax.scan(update, (learner, memory), length=count)
    return learner, memory, table
