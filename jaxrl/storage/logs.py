"""games.csv, metrics.jsonl and evaluations.jsonl: writing, rewinding and reading."""

import csv
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxrl.errors import JaxrlError
from jaxrl.storage.files import AppendOnly, sync
from jaxrl.storage.folder import RunFolder

Row = dict[str, Any]

_GAME_COLUMNS = (
    *("step", "frames", "seconds", "env", "score", "length"),
    *("perceived_score", "positive_score", "debiased_score"),
)


class Logs:
    """The open logs. A checkpoint records their lengths, and a resume cuts them back to those."""

    def __init__(
        self, folder: RunFolder, lines: dict[str, int], warn: Callable[[str], None]
    ) -> None:
        paths = {
            "games": folder.games,
            "metrics": folder.metrics,
            "evaluations": folder.evaluations,
        }
        self._lines = {}
        for log, path in paths.items():
            wanted = lines.get(log, 0)
            self._lines[log] = _rewind(path, wanted)
            if self._lines[log] < wanted:
                warn(f"{path} has lost {wanted - self._lines[log]} lines since it was written.")
        self._files = {log: AppendOnly(path) for log, path in paths.items()}
        if not self._lines["games"]:
            self._append("games", ",".join(_GAME_COLUMNS))

    def write(self, log: str, row: Row) -> None:
        """Add a row to "games", "metrics" or "evaluations"."""
        if log == "games":
            self._append(log, ",".join(f"{row[column]:.15g}" for column in _GAME_COLUMNS))
        else:
            self._append(log, json.dumps(row))

    def commit(self) -> dict[str, int]:
        """Force the logs to the disk, and give their lengths in lines."""
        for file in self._files.values():
            sync(file.path)
        return dict(self._lines)

    def close(self) -> None:
        """Release the files."""
        for file in self._files.values():
            file.close()

    def _append(self, log: str, line: str) -> None:
        self._files[log].append(f"{line}\n".encode())
        self._lines[log] += 1


def read_log(path: Path) -> list[Row]:
    """The whole rows of a log, which may still be growing."""
    try:
        lines = [line.decode("utf-8-sig") for line in _whole_lines(path) if line.strip()]
        if path.suffix == ".csv":
            rows = [{k: float(v) for k, v in row.items()} for row in csv.DictReader(lines)]
        else:
            rows = [json.loads(line) for line in lines]
        if not all({"step", "frames", "seconds"} <= row.keys() for row in rows):
            raise ValueError("a row lacks step, frames or seconds")
    except (ValueError, TypeError, AttributeError, csv.Error) as error:
        raise JaxrlError(f"{path} is damaged: {error}") from error
    return rows


def _whole_lines(path: Path) -> list[bytes]:
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def _rewind(path: Path, lines: int) -> int:
    kept = _whole_lines(path)[:lines]
    with path.open("ab") as file:
        file.truncate(sum(len(line) + 1 for line in kept))
    return len(kept)
