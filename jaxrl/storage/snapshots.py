"""A folder of numbered snapshots, each written whole or not at all, and checked when read."""

import errno
import json
import os
import re
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path

from jaxrl.errors import JaxrlError
from jaxrl.storage.files import sync

_KEEP = 2
_NAME = re.compile(r"(\d+)-step-\d+")
_CHECKSUMS = "checksums.json"


class Snapshots:
    """Keeps the newest snapshot, and the one before it in case that is damaged."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._damaged: set[Path] = set()

    def all(self) -> list[Path]:
        """The snapshots, newest first."""
        paths = self.path.iterdir() if self.path.is_dir() else []
        return sorted((p for p in paths if _NAME.fullmatch(p.name)), key=_number, reverse=True)

    def save(self, step: int, write: Callable[[Path], None]) -> None:
        """Have `write` fill a draft folder, then make that the newest snapshot."""
        older = self.all()
        final = self.path / f"{_number(older[0]) + 1 if older else 1:04}-step-{step}"
        draft = self.path / "draft"
        try:
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            write(draft)
            files = [path for path in sorted(draft.rglob("*")) if path.is_file()]
            checksums = {path.relative_to(draft).as_posix(): _checksum(path) for path in files}
            (draft / _CHECKSUMS).write_text(json.dumps(checksums, indent=0))
            for path in [*draft.rglob("*"), draft]:
                sync(path)
            draft.rename(final)
            sync(self.path)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            shutil.rmtree(draft, ignore_errors=True)
            kept = f" {older[0]} is untouched." if older else ""
            raise JaxrlError(f"cannot save in {self.path}: {_cause(error)}.{kept}") from error
        spared = [path for path in older if path not in self._damaged][: _KEEP - 1]
        for path in set(older) - set(spared):
            # Renamed first, so that a half-deleted snapshot is never mistaken for a damaged one.
            shutil.rmtree(path.rename(draft))

    def newest(self, warn: Callable[[str], None]) -> Path | None:
        """The newest intact snapshot, naming any damaged ones. None if there are none at all."""
        faults: list[str] = []
        for path in self.all():
            if (fault := _fault(path)) is None:
                for message in faults:
                    warn(f"{message}; using {path.name} instead.")
                return path
            self._damaged.add(path)
            faults.append(f"{path} is damaged ({fault})")
        if faults:
            raise JaxrlError(f"nothing intact to load: {'; '.join(faults)}")
        return None


def _number(path: Path) -> int:
    return int(path.name.split("-")[0])


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            value = zlib.crc32(block, value)
    return value


def _fault(snapshot: Path) -> str | None:
    try:
        checksums = json.loads((snapshot / _CHECKSUMS).read_bytes())
    except (OSError, ValueError):
        checksums = None
    if not checksums or not isinstance(checksums, dict):
        return f"{_CHECKSUMS} cannot be read"
    for name, checksum in checksums.items():
        if not (snapshot / name).is_file():
            return f"{name} is missing"
        if _checksum(snapshot / name) != checksum:
            return f"{name} has changed"
    return None


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    # TensorStore buries the system's reason in a long message.
    reasons = map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EIO))
    return next((text for text in reasons if text in str(error)), str(error).partition("\n")[0])
