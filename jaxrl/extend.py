"""Add a head, a target, a sampler, an agent, a value scale or a torso from outside the package."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from jaxrl.agents import AGENTS
from jaxrl.agents.own.replay import ReplayAgent
from jaxrl.agents.own.rollout import RolloutAgent
from jaxrl.agents.q.heads import HEADS
from jaxrl.agents.q.heads.head import Head, Loss
from jaxrl.agents.q.targets import TARGETS
from jaxrl.agents.q.targets.target import Target
from jaxrl.agents.scales import SCALES, Scale
from jaxrl.config.outside import admit
from jaxrl.errors import JaxrlError
from jaxrl.networks.torso import TORSOS
from jaxrl.replay import SAMPLERS
from jaxrl.replay.scored import Scored as Sampler
from jaxrl.settings import Section, setting

__all__ = [
    "Head",
    "Loss",
    "ReplayAgent",
    "RolloutAgent",
    "Sampler",
    "Scale",
    "Section",
    "Target",
    "register_agent",
    "register_head",
    "register_sampler",
    "register_scale",
    "register_target",
    "register_torso",
    "setting",
]


def register_head(name: str, head: type[Head]) -> None:
    """Offer a subclass of `Head` to DQN and R2D2, as `--head name`."""
    _check_kind(head, "a head", Head=Head)
    admit(HEADS, name, head, _caller())


def register_target(name: str, target: type[Target]) -> None:
    """Offer a subclass of `Target` to DQN and R2D2, as `--target name`."""
    _check_kind(target, "a target", Target=Target)
    admit(TARGETS, name, target, _caller())


def register_sampler(name: str, sampler: type[Sampler]) -> None:
    """Offer a subclass of `Sampler` to DQN and to any `ReplayAgent`, as `--replay name`."""
    _check_kind(sampler, "a sampler", Sampler=Sampler)
    admit(SAMPLERS, name, sampler, _caller())


def register_agent(name: str, agent: type[ReplayAgent | RolloutAgent]) -> None:
    """Offer a subclass of `ReplayAgent` or `RolloutAgent` as `--agent name`."""
    _check_kind(agent, "an agent", ReplayAgent=ReplayAgent, RolloutAgent=RolloutAgent)
    admit(AGENTS, name, agent, _caller())


def register_scale(name: str, scale: type[Scale]) -> None:
    """Offer a subclass of `Scale` to DQN and R2D2, as `--scale name`."""
    _check_kind(scale, "a value scale", Scale=Scale)
    SCALES.add(name, scale, _caller())


def register_torso(name: str, module: Callable[..., Any]) -> None:
    """Offer a Flax Linen module to the built-in agents, as `--torso name`, in place of `--convs`.

    It is built as `module(name=...)`, and maps floats [B, stack, *frame] to features [B, ...].
    Pictures come scaled as `--pixels` says. `--dense`, any LSTM and the heads follow it.
    """
    if not isinstance(module, type) and not hasattr(module, "func"):
        raise JaxrlError(f"a torso is a Flax module's class, or a partial of one, not {module!r}")
    TORSOS.add(name, module, _caller())


def _check_kind(part: Any, words: str, **bases: type) -> None:
    if not (isinstance(part, type) and issubclass(part, tuple(bases.values()))):
        names = " or ".join(f"jaxrl.extend.{name}" for name in bases)
        raise JaxrlError(f"{words} is a subclass of {names}, not {part!r}")


def _caller() -> str:
    """The module that another process must import to get the same part."""
    running = (each.frame for each in inspect.stack(context=0) if each.function == "<module>")
    name = next((frame.f_globals.get("__name__", "") for frame in running), "")
    return name if getattr(sys.modules.get(name), "__spec__", None) else "__main__"
