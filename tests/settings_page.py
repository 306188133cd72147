"""Writes docs/settings.md from the settings themselves. `make docs` runs it."""

import dataclasses
import typing
from pathlib import Path

from jaxrl.config.experiment import sections
from jaxrl.config.presets import NEW_RUNS
from jaxrl.settings import flag, show

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
_OPENING = """# Settings

Each is a flag of `python -m jaxrl.train`, a key of a config file and a keyword of `train`: see
[how to give them](training.md#settings). A preset changes many of these defaults, and a run's
`config.toml` has the values that it used. `make docs` writes this page from the code.
"""


def _row(field):
    limits = [f"{word} {show(limit)}" for word, limit in field.metadata["limits"].items()]
    if typing.get_origin(field.type) is typing.Literal:
        limits = typing.get_args(field.type)
    limits = limits or field.metadata["choices"]
    meaning = field.metadata["help"].replace("|", r"\|")
    default = show(field.default)
    if field.name in NEW_RUNS:
        default = f"{show(NEW_RUNS[field.name])} ({default} in a run that was saved without it)"
    return f"| `{flag(field.name)}` | {default} | {'; '.join(limits)} | {meaning} |"


def render():
    lines = [_OPENING]
    for section, owner in sections(outside=False).items():
        title, _, rest = section.__doc__.partition(".")
        about = (f"For `{owner}`." * bool(owner) + rest).strip()
        lines += [f"## {title}\n", *([f"{about}\n"] if about else [])]
        lines += ["| Flag | Default | Values | Meaning |", "|---|---|---|---|"]
        lines += [*(_row(f) for f in dataclasses.fields(section) if f.name != "preset"), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
