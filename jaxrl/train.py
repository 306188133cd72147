"""Train an agent. Flags beat the config file, and the file beats the preset."""

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxrl.cli import Parser, run_command
from jaxrl.config.experiment import Config
from jaxrl.config.presets import PRESETS
from jaxrl.devices.cluster import take_cluster
from jaxrl.errors import JaxrlError
from jaxrl.training.result import Result

__all__ = ["Result", "resume", "train"]

PathLike = str | os.PathLike[str]


def train(
    preset: str | None = None,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Do what `python -m jaxrl.train` does, and return the result.

    Args:
        preset: by default `pong` for Pong and `dqn-fast` for any other game.
        out: the run folder; by default a new one under `runs/`.
        config: a TOML file of settings.
        quiet: show warnings only.
        settings: any flag, with underscores: `game="Breakout", steps="1M", dueling=True`.
            That includes `coordinator`, `num_hosts`, `host_index` and `slurm`.

    Raises:
        JaxrlError: for bad input, before any long work, and for a loss that is not finite.
        KeyboardInterrupt: after Ctrl-C, once the run is saved. SIGTERM gives `SystemExit`.
    """
    return _train(time.monotonic(), preset, out, config, quiet, settings)


def resume(
    folder: PathLike, *, config: PathLike | None = None, quiet: bool = False, **settings: Any
) -> Result:
    """Continue a run from its newest checkpoint. Arguments and errors are as for `train`.

    Only `steps`, `stop_at_score`, `threads`, `device`, `cpu_tuning` and what the run records can be
    changed.
    """
    return _resume(time.monotonic(), folder, config, quiet, settings)


# JAX and the emulators are imported inside these, so that --help and most refusals are quick.


def _train(
    started: float,
    preset: str | None,
    out: PathLike | None,
    file: PathLike | None,
    quiet: bool,
    settings: dict[str, Any],
    own_process: bool = False,
) -> Result:
    from jaxrl.training.configure import configure

    cluster = take_cluster(settings)
    config = configure(preset, _path(file), settings, cluster.hosts)
    if own_process:
        _tune_process(config)

    from jaxrl.training.launch import Caller, start_run

    return start_run(config, _path(out), cluster, Caller(quiet, started, own_process))


def _resume(
    started: float,
    path: PathLike,
    file: PathLike | None,
    quiet: bool,
    settings: dict[str, Any],
    own_process: bool = False,
) -> Result:
    from jaxrl.storage.folder import RunFolder
    from jaxrl.training.configure import overrides

    folder, cluster = RunFolder(Path(path)), take_cluster(settings)
    changes = overrides(_path(file), settings)
    if changes.get("emulator") == "auto":
        del changes["emulator"]  # the run has already chosen
    # Each command asks for spinning anew: a folder may record it from when it was the default.
    config = folder.read_config().replace(**{"keep_awake": False} | changes)
    if own_process:
        _tune_process(config)

    from jaxrl.training.launch import Caller, resume_run

    return resume_run(folder, config, cluster, Caller(quiet, started, own_process))


def _tune_process(config: Config) -> None:
    """What outlives the run, and so is done for the command and never for a caller in Python."""
    from jaxrl.devices.allocator import keep_freed_memory
    from jaxrl.devices.placement import keep_to_cpu

    if config.driver.device == "cpu":
        keep_to_cpu()
    if config.network.cpu_tuning:
        keep_freed_memory(config.driver.device)


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def _parser(argv: Sequence[str] | None = ()) -> Parser:
    presets = "".join(f"\n  {name:16}{preset.summary}" for name, preset in PRESETS.items())
    counts = "Counts may be written 1e6, 1_000_000, 1M or 250k, and lists with commas."
    parser = Parser("train", f"{__doc__}\n{counts}\n\npresets:{presets}")
    parser.usage = "%(prog)s [PRESET] [--game G] [--steps N] [--seed S] [--out DIR] [...]"
    parser.add_argument("preset", nargs="?", metavar="PRESET", help="one of those above")
    parser.add_argument("--out", metavar="DIR", help="the run folder; by default under runs/")
    parser.add_argument("--config", metavar="FILE.toml", help="settings, named as the flags are")
    parser.add_argument("--resume", metavar="DIR", help="continue this run, to --steps if given")
    parser.add_argument("--quiet", action="store_true", help="show warnings only")
    hosts = parser.add_argument_group("Several hosts", "Run the same command on each.")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="where host 0 listens")
    hosts.add_argument("--num-hosts", metavar="N", help="how many take part")
    hosts.add_argument("--host-index", metavar="I", help="which this is, from 0")
    hosts.add_argument("--slurm", action="store_true", help="take those three from srun")
    parser.add_run_settings(argv, without={"preset"})
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """The command line."""
    # The interpreter has done nothing but compute so far, so this is when the command began.
    own_process = argv is None
    started = time.monotonic() - (time.process_time() if own_process else 0)

    def command() -> Result:
        settings = _parser(argv).read(argv)
        preset, out, file, folder = (
            settings.pop(name, None) for name in ("preset", "out", "config", "resume")
        )
        quiet = settings.pop("quiet", False)
        if folder is None:
            return _train(started, preset, out, file, quiet, settings, own_process)
        if out is not None and Path(out).resolve() != Path(folder).resolve():
            raise JaxrlError("--resume continues in its own folder: drop --out, or copy it first")
        settings |= {"preset": preset} if preset else {}
        return _resume(started, folder, file, quiet, settings, own_process)

    return run_command(command)


if __name__ == "__main__":
    sys.exit(main())
