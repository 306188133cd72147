"""Uniform, prioritized and sequence replay, as pure functions over one ring of single frames.

A memory is a pytree on the device, and works under `jit` and `scan`. Donate it to any jitted
function that returns it, or each call copies it. A wrong shape raises `ValueError`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxrl.registry import Registry

__all__ = [
    "PrioritizedReplay",
    "SequenceReplay",
    "Sequences",
    "Transitions",
    "UniformReplay",
    "stack_frames",
]

SAMPLERS = Registry[Any](
    "--replay",
    {
        "uniform": "jaxrl.replay.uniform:Uniform",
        "prioritized": "jaxrl.replay.prioritized:Prioritized",
        "balanced": "jaxrl.replay.balanced:Balanced",
    },
)

if TYPE_CHECKING:
    from jaxrl.replay.batches import Sequences, Transitions
    from jaxrl.replay.buffers import PrioritizedReplay, SequenceReplay, UniformReplay
    from jaxrl.replay.stacking import stack_frames
else:
    # Imported on first use, because `--help` reads this package's settings and must load no JAX.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "stacking" if name == "stack_frames" else "buffers"
        return getattr(importlib.import_module(f"jaxrl.replay.{module}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
