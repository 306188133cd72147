"""Add a value scale or a network's torso from outside the package."""

from collections.abc import Callable
from typing import Any

from jaxrl.agents.scales import SCALES, Scale
from jaxrl.errors import JaxrlError
from jaxrl.networks.torso import TORSOS

__all__ = ["Scale", "register_scale", "register_torso"]


def register_scale(name: str, scale: type[Scale]) -> None:
    """Offer a subclass of `Scale` to DQN and R2D2, as `--scale name`."""
    if not (isinstance(scale, type) and issubclass(scale, Scale)):
        raise JaxrlError(f"a value scale is a subclass of jaxrl.extend.Scale, not {scale!r}")
    SCALES.add(name, scale)


def register_torso(name: str, module: Callable[..., Any]) -> None:
    """Offer a Flax Linen module to every agent, as `--torso name`, in place of `--convs`.

    It is built as `module(name=...)`, and maps floats [B, stack, *frame] to features [B, ...].
    Pictures come scaled as `--pixels` says. `--dense`, any LSTM and the heads follow it.
    """
    if not isinstance(module, type) and not hasattr(module, "func"):
        raise JaxrlError(f"a torso is a Flax module's class, or a partial of one, not {module!r}")
    TORSOS.add(name, module)
