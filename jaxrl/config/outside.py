"""Taking in a part from outside the package, once its settings are known to work as flags."""

import dataclasses
import re
import typing
from typing import Any

from jaxrl.config.experiment import fields
from jaxrl.errors import JaxrlError
from jaxrl.registry import Part, Registry
from jaxrl.settings import Section, is_readable

# The commands' own flags and keywords, and what their logs and tables call their columns.
_TAKEN = {
    *("out", "config", "resume", "quiet", "callbacks", "help", "help_all", "version", "folder"),
    *("coordinator", "num_hosts", "host_index", "slurm"),
    *("games", "seeds", "vary", "jobs", "task_index", "report", "score", "run", "variant"),
}


def admit(registry: Registry, name: str, part: type[Part], origin: str) -> None:
    """Add a part to its registry. One that is refused leaves the registry as it was."""
    if missing := sorted(getattr(part, "__abstractmethods__", ())):
        raise JaxrlError(f"{part.__name__} has yet to define {', '.join(missing)}")
    if not isinstance(part.sections, tuple | list):
        raise JaxrlError(f"{part.__name__}.sections is a tuple, as in sections = (MySettings,)")
    for section in part.sections:
        _check_section(section)
    earlier = name in registry.origins and (registry[name], registry.origins[name])
    registry.add(name, part, origin)
    try:
        fields()
    except JaxrlError:
        if earlier:
            registry.add(name, *earlier)
        else:
            registry.remove(name)
        raise


def _check_section(section: Any) -> None:
    if not (isinstance(section, type) and issubclass(section, Section)):
        raise JaxrlError(f"a part's settings are a subclass of Section, not {section!r}")
    title = section.__name__
    if "__dataclass_fields__" not in vars(section):
        raise JaxrlError(f"{title} needs @dataclasses.dataclass(frozen=True) above it")
    # Under `from __future__ import annotations` the types are text.
    kinds = typing.get_type_hints(section)
    for field in dataclasses.fields(section):
        field.type, name = kinds[field.name], field.name
        if "help" not in field.metadata:
            raise JaxrlError(f'declare {title}.{name} as setting(default, "what it does")')
        if name in _TAKEN or not re.fullmatch(r"(?!no_)[a-z][a-z0-9_]*", name):
            raise JaxrlError(f"{title}.{name} cannot be a flag: choose another name")
        if not is_readable(field.type):
            raise JaxrlError(
                f"{title}.{name} must be a bool, int, float, str or Literal, a tuple[X, ...] of "
                "numbers or text, or X | None"
            )
    section()  # the defaults must be within their own limits
