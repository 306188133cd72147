"""Atari games, Gymnasium environments and toy tasks, many at once, behind one step record.

Games step on the host, in NumPy. A `Step` is a pytree, so it goes straight into a jitted function
and into `jaxrl.replay`.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = ["Outcome", "Spec", "Step", "VectorGames"]

if TYPE_CHECKING:
    from jaxrl.envs.step import Outcome, Spec, Step
    from jaxrl.envs.vector import VectorGames
else:
    # Imported on first use, because `--help` reads this package's settings and must load no NumPy.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("jaxrl.envs.vector"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
