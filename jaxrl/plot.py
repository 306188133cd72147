"""Plot the learning curves of one run, or of several overlaid. They may still be training."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxrl.cli import Parser, run_command
from jaxrl.errors import JaxrlError, unknown
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.plots import plot_runs

__all__ = ["plot"]

_AXES = ("steps", "frames", "time")


def plot(
    *folders: str | os.PathLike[str], x: str = "steps", out: str | os.PathLike[str] | None = None
) -> Path:
    """Do what `python -m jaxrl.plot` does, and return the picture's path.

    Args:
        folders: run folders.
        x: "steps", "frames" or "time".
        out: a .png, .svg or .pdf file, which is replaced. By default `progress.png` in a single
            run's folder, or `comparison.png` in the current one.
    """
    if not folders:
        raise JaxrlError("name at least one run folder to plot")
    if x not in _AXES:
        raise unknown("--x", x, _AXES)
    runs = [RunFolder(Path(folder)) for folder in folders]
    for run in runs:
        run.read_config()
    path = Path(out or (runs[0].plot if len(runs) == 1 else "comparison.png")).expanduser()
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise JaxrlError(f"--out must be a .png, .svg or .pdf file, not {path}")
    path.parent.mkdir(parents=True, exist_ok=True)
    plot_runs(runs, path, x)
    return path


def main(argv: Sequence[str] | None = None) -> int:
    """The command line."""

    def command() -> None:
        parser = Parser("plot", __doc__)
        parser.add_argument("folders", nargs="+", metavar="DIR", help="run folders")
        parser.add_argument("--x", metavar="|".join(_AXES), help="the x axis; steps by default")
        parser.add_argument("--out", metavar="FILE", help="a .png, .svg or .pdf file")
        arguments = parser.read(argv)
        print(plot(*arguments.pop("folders"), **arguments))

    return run_command(command)


if __name__ == "__main__":
    sys.exit(main())
