"""What the user is told: warnings, and the one error that commands show without a traceback."""

import difflib
import sys
from collections.abc import Iterable


class JaxrlError(ValueError):
    """A fault that the user can mend. The message names its cause."""


def warn(message: str) -> None:
    """Say something that the user must not miss, even when the run is quiet."""
    print(message, file=sys.stderr, flush=True)


def unknown(kind: str, name: str, known: Iterable[str]) -> JaxrlError:
    """The error for a name that is not among `known`, with the nearest match."""
    names = {candidate.lower(): candidate for candidate in known}
    few = len(names) <= 12
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5 if few else 0.0)
    hint = f" Did you mean {names[nearest[0]]!r}?" if nearest else ""
    choices = f" Choose from: {', '.join(names.values())}." if few else ""
    return JaxrlError(f"unknown {kind} {name!r}.{hint}{choices}")
