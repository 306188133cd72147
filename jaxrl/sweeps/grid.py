"""From lists of games, seeds and values to a sweep's cells."""

import dataclasses
import itertools
import math
import re
import typing
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl.config.experiment import Config, fields, section_of
from jaxrl.config.files import read_settings
from jaxrl.config.presets import NEW_RUNS, PRESETS
from jaxrl.envs.names import rom_title
from jaxrl.envs.protocols import SUITES, with_protocol
from jaxrl.errors import JaxrlError
from jaxrl.reports.statistics import reference_scores
from jaxrl.settings import Options, flag
from jaxrl.storage.weights import open_trained
from jaxrl.sweeps.cell import Cell, spell
from jaxrl.training.configure import configure, overrides

_MOST_RUNS = 100_000


class Grid:
    """What one command asks for. `settings` and `vary` include the preset, game and seed."""

    def __init__(
        self, file: Path | None, settings: Mapping[str, Any], vary: Mapping[str, Any]
    ) -> None:
        self._file = with_protocol(read_settings(file)) if file else {}
        self._lists = _lists(settings, vary)
        self._schedules: dict[str, dict[str, int]] = {}
        game, seed = self._file.pop("game", None), self._file.pop("seed", 0)
        self._games = _games(self._lists.pop("game", [] if game is None else [game]))
        self._seeds = _seeds(self._lists.pop("seed", [seed]))
        if not {"preset", "init_from"} & {*self._lists, *self._file}:
            raise JaxrlError("name the preset to sweep, such as dqn-fast (see --help)")
        runs = math.prod(map(len, [*self._lists.values(), self._games, self._seeds]))
        if runs > _MOST_RUNS:
            raise JaxrlError(f"that is {runs:,} runs, and a sweep has at most {_MOST_RUNS:,}")

    def cells(self, recorded: Sequence[Cell]) -> list[Cell]:
        """Variants, then games, then seeds. They must agree with the sweep's `recorded` cells."""
        varied = self._varied(recorded)
        known, cells = {cell.name: cell for cell in self.resized(recorded)}, {}
        lists = [self._lists[name] for name in varied]
        for *values, game, seed in itertools.product(*lists, self._games, self._seeds):
            choices = game | dict(zip(varied, values, strict=True)) | {"seed": seed}
            config = self._configure(choices, varied)
            if "__main__" in config.plugins():
                raise JaxrlError(
                    "a sweep's runs are other processes, which must import your parts and "
                    "factories: define them at the top level of a module, not in this script"
                )
            cell = Cell({name: config.value(name) for name in [*choices, "game"]}, varied, config)
            _check_same(known.setdefault(cell.name, cell), config)
            cells[cell.name] = cell
        new = cells.keys() - {cell.name for cell in recorded}
        for source in {cells[name].config.run.init_from for name in new}:
            if source is not None:
                open_trained(Path(source), own_game=False)
        return list(cells.values())

    def resized(self, recorded: Sequence[Cell]) -> list[Cell]:
        """The sweep's `recorded` cells at this command's length. Any other change is refused."""
        varied = self._varied(recorded)
        began = recorded[0].config.settings() if recorded else NEW_RUNS
        self._first_release = not any(began[name] for name in NEW_RUNS)
        if "steps" not in varied:  # an extended run keeps its schedules, and so do any new ones
            for config in (cell.config for cell in recorded):
                names = PRESETS[config.run.preset].following(config.run.steps)
                self._schedules[config.run.preset] = {name: config.value(name) for name in names}
        # A forgotten --steps must not carry a sweep on to its preset's length.
        asked = "steps" in self._lists or "steps" in self._file
        cells = []
        for cell in recorded:
            config = self._configure(cell.choices, varied)
            if asked and config.run.steps != cell.config.run.steps:
                changes = {"steps": config.run.steps}
                if config.optimization.final_learning_rate == 0:  # as for any resume
                    changes["learning_rate_steps"] = config.optimization.learning_rate_steps
                cell = dataclasses.replace(cell, config=cell.config.replace(**changes))
            _check_same(cell, config)
            cells.append(cell)
        return cells

    def _varied(self, recorded: Sequence[Cell]) -> tuple[str, ...]:
        varied = tuple(sorted(name for name, values in self._lists.items() if len(values) > 1))
        if not recorded:
            return varied
        before = recorded[0].varied
        for name in varied:
            if name not in before:
                raise JaxrlError(f"this sweep began with one {flag(name)}: change --out to vary it")
        for name in before:
            if name not in self._lists:
                raise JaxrlError(f"this sweep varies {flag(name)}: give it values, or change --out")
        return before

    def _configure(self, choices: dict[str, Any], varied: tuple[str, ...]) -> Config:
        fixed = {name: values[0] for name, values in self._lists.items() if name not in varied}
        flags = with_protocol(fixed | {name: choices[name] for name in varied})
        flags = self._file | choices | flags
        config = configure(None, None, flags, first_release=self._first_release)
        kept = self._schedules.get(config.run.preset, {})
        return config.replace(**{name: kept[name] for name in kept if name not in flags})


def _check_same(cell: Cell, config: Config) -> None:
    before = cell.config.value
    for name, value in config.settings().items():
        # Spinning changes no result, and a sweep of format 1 may record it without having asked.
        if value != before(name) and name != "keep_awake":
            raise JaxrlError(
                f"the sweep's run {cell.name} has {flag(name)} {spell(before(name))}, and cannot "
                f"also have {spell(value)}: use another --out for that"
            )


def _lists(settings: Mapping[str, Any], vary: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Every given setting's values: one if it is fixed."""
    lists = {}
    for typed, given in [*settings.items(), *vary.items()]:
        name = typed.replace("-", "_")
        section_of(name)
        if name in lists:
            raise JaxrlError(f"{flag(name)} is given twice: keep one")
        kind, values = fields()[name][1].type, list(given) if _is_list(given) else [given]
        if typing.get_origin(kind) is tuple:
            if name in settings and not any(map(_is_list, values)):
                values = [values]
        elif kind not in (str, str | None, Options) or name in ("game", "preset"):
            values = [part for value in values for part in _split(name, value)]
        if not values:
            raise JaxrlError(f"{flag(name)} needs at least one value")
        lists[name] = values
    return lists


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _split(name: str, value: Any) -> list[Any]:
    if not isinstance(value, str):
        return [value]
    if re.search(r"\d,0\d\d(,|$)", value):
        raise JaxrlError(f"{flag(name)} {value}: commas separate values, so write 1000 or 1k")
    return [part.strip() for part in value.split(",") if part.strip()]


def game_names(typed: str | Iterable[str]) -> list[str]:
    """The games that `--games` stands for."""
    return [game["game"] for game in _games(_lists({"game": typed}, {})["game"])]


def _games(typed: list[Any]) -> list[dict[str, Any]]:
    """Each game's name and what its id brings. With none, the preset chooses."""
    games: list[dict[str, Any]] = []
    suites = SUITES | {"atari57": [rom_title(rom) for rom in reference_scores()]}
    for name in typed:
        if suite := suites.get(re.sub("[-_]", "", str(name).lower())):
            games += [{"game": game} for game in suite]
        else:
            games.append(overrides(None, {"game": name}))
    return games or [{}]


def _seeds(typed: list[Any]) -> list[Any]:
    seeds: list[Any] = []
    for seed in typed:
        if span := re.fullmatch(r"(\d{1,10})-(\d{1,10})", str(seed)):
            first, last = map(int, span.groups())
            if not 0 <= last - first < _MOST_RUNS:
                raise JaxrlError(f"--seeds {seed} must rise, and by less than {_MOST_RUNS:,}")
            seeds += range(first, last + 1)
        else:
            seeds.append(seed)
    return seeds
