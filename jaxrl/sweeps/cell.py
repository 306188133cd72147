"""One run of a sweep."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from jaxrl.config.experiment import Config
from jaxrl.registry import plugins

_LONGEST_NAME = 120


@dataclass(frozen=True)
class Cell:
    """A game, a seed and a value of each varied setting."""

    choices: dict[str, Any]
    """Those by name, with any setting that the game's id brings."""
    varied: tuple[str, ...]
    config: Config

    @property
    def values(self) -> dict[str, Any]:
        """The varied settings, parsed."""
        return {name: self.config.value(name) for name in self.varied}

    @property
    def variant(self) -> str:
        """What this cell shares with the other games and seeds that it is averaged with."""
        return " ".join(assignments(self.values)) or self.config.run.preset

    @property
    def name(self) -> str:
        """Its folder's name, which stays the same as the sweep grows."""
        text = "-".join([self.config.env.game, *assignments(self.values)])
        return f"{_safe(text)}-seed{self.config.run.seed}"


def assignments(values: dict[str, Any]) -> list[str]:
    """Each as `name=value`."""
    return [f"{name}={spell(value)}" for name, value in values.items()]


def _safe(text: str) -> str:
    safe = re.sub(r"[^\w.,=@+-]+|^\W", "_", text, flags=re.ASCII)[:_LONGEST_NAME]
    if safe != text:  # different values must not come to share a folder
        safe += f"-{zlib.crc32(text.encode(errors='backslashreplace')):08x}"
    return safe


def plugin_variable(cells: Iterable[Cell]) -> dict[str, str]:
    """For a child process: this one may have imported the plugins without being told to."""
    modules = [*plugins(), *(module for cell in cells for module in cell.config.plugins())]
    return {"JAXRL_PLUGINS": ",".join(dict.fromkeys(modules))}


def spell(value: Any) -> str:
    """A setting's value as it is typed."""
    if isinstance(value, tuple):
        return ",".join(map(spell, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
