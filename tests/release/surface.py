"""The public surface as plain data. `python -m tests.release.surface` records it for a release."""

import dataclasses
import importlib
import inspect
import json
from pathlib import Path

from jaxrl.config.experiment import Config
from jaxrl.config.presets import PRESETS
from jaxrl.playing.policy import Policy
from jaxrl.training.configure import configure

RECORD = Path(__file__).with_name("surface.json")
COMMANDS = ("train", "evaluate", "watch", "plot", "sweep", "export")
LIBRARY = ("losses", "networks", "replay", "envs", "extend")
MODULES = ("jaxrl", *(f"jaxrl.{name}" for name in (*COMMANDS, *LIBRARY)))


def _arguments(function):
    """As they are written, less their annotations."""
    parameters = inspect.signature(function).parameters.values()
    return [f"{p.kind.name.lower()} {p.replace(annotation=p.empty)}" for p in parameters]


def _members(name, cls):
    for member, value in inspect.getmembers(cls):
        if not member.startswith("_") or (member == "__call__" and member in vars(cls)):
            yield f"{name}.{member}", _arguments(value) if inspect.isfunction(value) else []


def names():
    """Each function's, class's and method's arguments, by dotted name."""
    found = dict(_members("Policy", Policy))
    for module in map(importlib.import_module, MODULES):
        for short in module.__all__:
            name, item = f"{module.__name__}.{short}", getattr(module, short)
            is_error = inspect.isclass(item) and issubclass(item, Exception)
            found[name] = [] if is_error else _arguments(item)
            if inspect.isclass(item) and not dataclasses.is_dataclass(item):
                found |= dict(_members(name, item))
    return found


def flags():
    """Each command's flags."""
    from jaxrl.cli import Parser

    class Built(Exception):
        pass

    def stop(parser, *_):
        raise Built(sorted(flag for action in parser._actions for flag in action.option_strings))

    found, parse = {}, Parser.parse_args
    Parser.parse_args = stop
    try:
        for command in COMMANDS:
            try:
                importlib.import_module(f"jaxrl.{command}").main([])
            except Built as built:
                found[command] = built.args[0]
    finally:
        Parser.parse_args = parse
    return found


def surface():
    defaults = Config.of({}).settings()
    presets = {}
    for name in PRESETS:
        settings = configure(name, None, {"emulator": "ale"}).settings() | {"emulator": "auto"}
        presets[name] = {key: value for key, value in settings.items() if value != defaults[key]}
    whole = {"names": names(), "flags": flags(), "defaults": defaults, "presets": presets}
    return json.loads(json.dumps(whole))


if __name__ == "__main__":
    parts = [
        f'"{part}": {{\n' + ",\n".join(f' "{k}": {json.dumps(v)}' for k, v in items.items()) + "\n}"
        for part, items in surface().items()
    ]
    RECORD.write_text("{\n" + ",\n".join(parts) + "\n}\n")
