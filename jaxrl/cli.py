"""What the commands share: flags made from settings, and errors without tracebacks."""

import argparse
import dataclasses
import io
import re
import sys
import typing
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, NoReturn

from jaxrl.errors import JaxrlError, unknown
from jaxrl.runtime.compile_cache import keep_compiled_programs
from jaxrl.runtime.config import PLAY_SETTINGS, SECTIONS
from jaxrl.settings import Name, flag

_PLACEHOLDERS = {int: "N", float: "X", str: "TEXT", Name: "NAME"}


class Parser(argparse.ArgumentParser):
    """Raises `JaxrlError`, and leaves out of its result any flag that was not given."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(
            prog=f"python -m jaxrl.{command}",
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        # Before Python 3.13, argparse takes -1e3 and -9k for flags.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise JaxrlError(f"{message} (see --help)")

    def add_settings(self, names: Collection[str], several: bool = False) -> None:
        """A flag for each of these settings. Values stay text until the config parses them.

        With `several`, a flag that takes one value takes one or more.
        """
        for section in SECTIONS.values():
            group = self.add_argument_group(section.__doc__.partition(".")[0])
            group.description = section.__doc__.partition(".")[2].strip() or None
            for field in dataclasses.fields(section):
                if field.name in names:
                    help = field.metadata["help"].replace("%", "%%")
                    options = _options(field.type)
                    if several and "action" not in options:
                        options.setdefault("nargs", "+")
                    group.add_argument(flag(field.name), help=help, **options)

    def add_play_arguments(self, games: int) -> None:
        """The arguments of a command that plays a run's agent."""
        self.add_argument("folder", metavar="DIR", help="the run folder")
        self.add_argument("--games", metavar="N", help=f"games to play; {games} by default")
        self.add_argument("--seed", metavar="N", help="picks the games; 0 by default")
        self.add_argument("--weights", metavar="latest|best", help="latest by default")
        self.add_settings(PLAY_SETTINGS)

    def read(self, argv: Sequence[str] | None) -> dict[str, Any]:
        """The arguments that were given, by name. `--a_b` is read as `--a-b`."""
        words = [_respell(word) for word in (sys.argv[1:] if argv is None else argv)]
        flags = [name for action in self._actions for name in action.option_strings]
        for word in words:
            if re.match("--.", word) and word.partition("=")[0] not in flags:
                raise unknown("flag", word.partition("=")[0], flags)
        return vars(self.parse_args(words))


def run_command(command: Callable[[], object]) -> int:
    """Run a command and give its exit status, showing a user's error as one message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console has Greek
    keep_compiled_programs()
    try:
        command()
    except JaxrlError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        print(f"error: {error.strerror or error}{where}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _respell(word: str) -> str:
    name, equals, value = word.partition("=")
    return name.replace("_", "-") + equals + value if word.startswith("--") else word


def _options(kind: Any) -> dict[str, Any]:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if origin is Literal:
        return {"metavar": "|".join(arguments)}
    if origin is tuple:
        return {"nargs": "*", "metavar": _PLACEHOLDERS[arguments[0]]}
    return {"metavar": f"{_PLACEHOLDERS[arguments[0]]}|none" if arguments else _PLACEHOLDERS[kind]}
