"""Q-networks and actor-critic networks, feed-forward or recurrent, as pure functions of weights.

They work under `jit`, `grad`, `vmap` and `scan`. A time axis comes first, as in `[T, B, ...]`,
and a wrong shape raises `ValueError`.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = ["PolicyNetwork", "QNetwork"]

if TYPE_CHECKING:
    from jaxrl.networks.models import PolicyNetwork, QNetwork
else:
    # Imported on first use, because `--help` reads this package's settings and must load no JAX.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("jaxrl.networks.models"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
