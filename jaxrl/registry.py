"""Parts by name, to which code outside the package can add its own."""

import importlib
import os
import re
from typing import Generic, TypeVar

from jaxrl.errors import JaxrlError, unknown

T = TypeVar("T")


class Registry(dict[str, T], Generic[T]):
    """The choices of one flag. An unknown name first imports the modules in JAXRL_PLUGINS.

    A run folder holds only the name, so opening one never chooses what is imported here.
    """

    def __init__(self, flag: str, built_in: dict[str, T]) -> None:
        super().__init__(built_in)
        self._flag, self._built_in = flag, set(built_in)

    def add(self, name: str, part: T) -> None:
        """Name a part. A later one replaces an earlier, as when a notebook's cell is run again."""
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
            raise JaxrlError(f"a name for {self._flag} has a-z, 0-9, _ and -, unlike {name!r}")
        if name in self._built_in:
            raise JaxrlError(f"{self._flag} {name} is built in: choose another name")
        self[name] = part

    def __missing__(self, name: str) -> T:
        for module in os.environ.get("JAXRL_PLUGINS", "").replace(",", " ").split():
            try:
                importlib.import_module(module)
            except (ImportError, TypeError) as error:
                raise JaxrlError(f"cannot import {module} of JAXRL_PLUGINS: {error}") from error
        if name in self:
            return self[name]
        advice = "If it is your own, name its module in JAXRL_PLUGINS."
        raise JaxrlError(f"{unknown(self._flag, name, self)} {advice}")
