"""What the commands share: flags made from settings, and errors without tracebacks."""

import argparse
import dataclasses
import io
import os
import re
import sys
import typing
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Literal, NoReturn

from jaxrl.agents.q.config import QConfig
from jaxrl.config.experiment import PLAY_SETTINGS, SHARED, sections
from jaxrl.devices.compile_cache import keep_compiled_programs
from jaxrl.errors import Advice, JaxrlError, unknown, warn
from jaxrl.replay.config import ReplayConfig
from jaxrl.settings import Name, Section, flag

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

    def add_settings(
        self, kinds: Iterable[type[Section]], wanted: Callable[[str], bool], several: bool = False
    ) -> None:
        """A flag for each wanted setting. Values stay text until the config parses them.

        With `several`, a flag that takes one value takes one or more.
        """
        for section in kinds:
            title, _, rest = str(section.__doc__).partition(".")
            group = self.add_argument_group(title, rest.strip() or None)
            for field in dataclasses.fields(section):
                if wanted(field.name):
                    options = _options(field.type, field.metadata["choices"])
                    if several and "action" not in options:
                        options.setdefault("nargs", "+")
                    help = field.metadata["help"].replace("%", "%%")
                    group.add_argument(flag(field.name), help=help, **options)

    def add_run_settings(
        self, argv: Sequence[str] | None, without: Collection[str], several: bool = False
    ) -> None:
        """Flags for all settings. `--help` leaves out the parts' own, which need JAX imported."""
        self.add_argument("--help-all", action="help", help="also list the flags of every part")
        self.epilog = "Agents, heads, targets and samplers have flags of their own: see --help-all."
        brief = {"-h", "--help"}.intersection(sys.argv[1:] if argv is None else argv)
        kinds = (*SHARED, QConfig, ReplayConfig) if brief else sections()
        self.add_settings(kinds, lambda name: name not in without, several)

    def add_play_arguments(self, games: int) -> None:
        """The arguments of a command that plays a run's agent."""
        self.add_argument("folder", metavar="DIR", help="the run folder")
        self.add_argument("--games", metavar="N", help=f"games to play; {games} by default")
        self.add_argument("--seed", metavar="N", help="picks the games; 0 by default")
        self.add_argument("--weights", metavar="latest|best", help="latest by default")
        self.add_settings(SHARED, lambda name: name in PLAY_SETTINGS)

    def read_play_arguments(self, argv: Sequence[str] | None) -> dict[str, Any]:
        """As `read`. A command that is asked for the CPU then leaves any accelerator unopened."""
        arguments = self.read(argv)
        if argv is None and arguments.get("device") == "cpu":
            from jaxrl.devices.placement import keep_to_cpu

            keep_to_cpu()
        return arguments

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
        _show(error, str(error))
        return 2
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        _show(error, f"{error.strerror or error}{where}")
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        _discard_unwritten()
    return 0


def _show(error: Exception, cause: str) -> None:
    advice = [note for note in getattr(error, "__notes__", ()) if isinstance(note, Advice)]
    warn("\n".join([f"error: {cause}", *advice]))


def _discard_unwritten() -> None:
    """Python would try again as it exits, and make a finished command's status 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _respell(word: str) -> str:
    name, equals, value = word.partition("=")
    return name.replace("_", "-") + equals + value if word.startswith("--") else word


def _options(kind: Any, choices: Collection[str]) -> dict[str, Any]:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if choices or origin is Literal:
        return {"metavar": "|".join(choices or arguments)}
    if origin is tuple:
        return {"nargs": "*", "metavar": _PLACEHOLDERS[arguments[0]]}
    return {"metavar": f"{_PLACEHOLDERS[arguments[0]]}|none" if arguments else _PLACEHOLDERS[kind]}
