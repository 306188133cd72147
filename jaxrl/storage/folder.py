"""The run folder: its layout, its format version and its lock."""

import contextlib
import importlib.metadata
import json
import platform
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxrl.config.experiment import Config
from jaxrl.config.files import format_settings, read_settings
from jaxrl.errors import JaxrlError
from jaxrl.storage.files import write_text

FORMAT = 1

_LIBRARIES = ("jaxrl", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_EMULATORS = ("envpool", "ale-py", "gymnasium")


class RunFolder:
    """The paths in a run folder. Nothing in it records where it is, so it can be moved."""

    def __init__(self, path: Path) -> None:
        self.path = path = path.expanduser()
        self.manifest = path / "run.json"
        self.config = path / "config.toml"
        self.games = path / "games.csv"
        self.metrics = path / "metrics.jsonl"
        self.evaluations = path / "evaluations.jsonl"
        self.plot = path / "progress.png"
        self.checkpoints = path / "checkpoints"
        self.weights = path / "weights"
        self.tensorboard = path / "tensorboard"
        self.videos = path / "videos"
        self.profile = path / "profile"

    def read_config(self) -> Config:
        """The run's settings, once it is known to be a run that this release can open."""
        self._read_manifest()
        return Config.of(read_settings(self.config))

    def write_config(self, config: Config) -> None:
        """Record the settings."""
        write_text(self.config, format_settings(config))

    def check_unused(self, config: Config) -> None:
        """Refuse a folder in which a new run would overwrite anything."""
        if self.path.exists() and not self.path.is_dir():
            raise JaxrlError(f"--out {self.path} is a file, not a folder")
        if self.manifest.exists():
            raise JaxrlError(
                f"{self.path} already holds a run: continue it with --resume, or change --out"
            )
        for path in vars(self).values():
            if path == self.path or not path.exists():
                continue
            # A start that was killed before its manifest leaves just this file.
            if path != self.config or path.read_bytes() != format_settings(config).encode():
                raise JaxrlError(f"a new run would overwrite {path}: choose another --out")

    @contextlib.contextmanager
    def create(self, config: Config) -> Iterator[None]:
        """Start a run here, and hold its lock."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self.lock():
            self.check_unused(config)
            self.write_config(config)
            manifest = {"format": FORMAT, "versions": _versions()}
            write_text(self.manifest, json.dumps(manifest, indent=2) + "\n")
            yield

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other trainers out. The system frees the lock however this process ends."""
        try:
            held = filelock.FileLock(self.path / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise JaxrlError(f"another process is training in {self.path}") from None
        with held:
            yield

    def changed_libraries(self) -> list[str]:
        """The libraries whose versions differ from those that the run began with."""
        before = self._read_manifest().get("versions", {})
        return [
            f"{name} {before[name]} -> {version}"
            for name, version in _versions().items()
            if name != "python" and before.get(name, version) != version
        ]

    def _read_manifest(self) -> dict:
        if not self.manifest.is_file():
            problem = "has no run.json" if self.path.exists() else "does not exist"
            if inside := min(self.path.glob("*/run.json"), default=None):
                problem += f". Did you mean {inside.parent}?"
            raise JaxrlError(f"{self.path} is not a run folder: it {problem}")
        try:
            manifest = json.loads(self.manifest.read_bytes())
            newer = manifest["format"] > FORMAT
        except (ValueError, KeyError, TypeError) as error:
            raise JaxrlError(f"{self.manifest} is damaged: it gives no format") from error
        if newer:
            raise JaxrlError(
                f"{self.path} has format {manifest['format']}, which is newer than the "
                f"{FORMAT} that this jaxrl reads: upgrade jaxrl"
            )
        return manifest


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES + _EMULATORS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
