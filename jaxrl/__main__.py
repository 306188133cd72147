"""The `jaxrl` command: `jaxrl train ...` is `python -m jaxrl.train ...`, and so on."""

import sys

from jaxrl import __version__, evaluate, export, plot, sweep, train, watch
from jaxrl.errors import unknown

_COMMANDS = {
    "train": train,
    "evaluate": evaluate,
    "watch": watch,
    "plot": plot,
    "sweep": sweep,
    "export": export,
}


def main() -> int:
    """Hand the rest of the command line to the subcommand that its first word names."""
    name = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if name in ("-h", "--help"):
        print("usage: jaxrl COMMAND [...], or jaxrl COMMAND --help\n\ncommands:")
        for command, module in _COMMANDS.items():
            print(f"  {command:10}{module.__doc__}")
        return 0
    if name == "--version":
        print(f"jaxrl {__version__}")
        return 0
    if name not in _COMMANDS:
        print(f"error: {unknown('command', name, _COMMANDS)}", file=sys.stderr)
        return 2
    return _COMMANDS[name].main()


if __name__ == "__main__":
    sys.exit(main())
