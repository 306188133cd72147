"""Settings as a TOML file: flat keys, named as the flags are."""

import codecs
import dataclasses
import textwrap
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from jaxrl.config.experiment import Config, section_of
from jaxrl.errors import JaxrlError

_LARGEST = 1_000_000


def read_settings(path: Path) -> dict[str, Any]:
    """The settings in a file, whatever its line endings and byte-order mark."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise JaxrlError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > _LARGEST:
        raise JaxrlError(f"{path} is over 1 MB, which is too large for a config file")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        table = tomllib.loads("\n".join(_lines(data.decode("utf-16" if wide else "utf-8-sig"))))
    except (ValueError, RecursionError) as error:
        hint = ' Quote text and counts with a suffix, as in steps = "1M".'
        advice = "" if isinstance(error, UnicodeError) else hint
        raise JaxrlError(f"{path} is not valid TOML: {error}.{advice}") from error

    settings: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        try:
            if isinstance(value, dict) and name != "game_options":
                raise JaxrlError(f"settings are flat keys, so remove the [{key}] header")
            if name in settings:
                raise JaxrlError(f"{name} is set twice")
            section_of(name)
        except JaxrlError as error:
            raise JaxrlError(f"{path}: {error}") from None
        settings[name] = value
    return settings


def format_settings(config: Config) -> str:
    """A complete file that `read_settings` accepts. TOML has no null, so None is "none"."""
    blocks = []
    for section in config.sections:
        values = dataclasses.asdict(section)
        table = {name: "none" if value is None else value for name, value in values.items()}
        blocks.append(textwrap.indent(str(section.__doc__), "# ") + f"\n{tomli_w.dumps(table)}")
    return "\n".join(blocks)


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
