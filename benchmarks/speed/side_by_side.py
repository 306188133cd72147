"""Steps a second of whole training runs that differ in one thing.

    python -m benchmarks side_by_side tuning
    python -m benchmarks side_by_side release OTHER_CHECKOUT

`tuning` takes each piece of CPU tuning away, and `release` runs another commit's code. A machine's
speed drifts by more than these differ, so the runs are all started and then take turns of a second,
each stopped while another runs. The cores must be otherwise idle.
"""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.common import checkout, note, parser, positive, publish, table
from jaxrl.storage.logs import read_log

_HERE = Path(__file__).parents[2]
_TURN_SECONDS, _POLL_SECONDS = 1.0, 0.05
# Each logs after whole rounds of learning, which starts at once.
_PRESETS = {
    "pong": "--warmup 400 --log-every 320",
    "atari": "--warmup 400 --log-every 320",
    "dqn-fast": "--warmup 400 --log-every 320",
    "r2d2-fast": "--warmup 800 --log-every 320",
    "dqn": "--warmup 64 --replay-size 50k --log-every 64",
    "ppo": "--log-every 1024",
    "a2c": "--log-every 160",
    "a3c": "--log-every 320",
}


class Variant(NamedTuple):
    """One way to run a preset."""

    flags: str = ""
    checkout: Path = _HERE
    from_python: bool = False
    cores: Sequence[int] = ()
    """Those that it may use; by default all."""


_TUNING = {
    "the command": Variant(),
    "from Python": Variant(from_python=True),
    "--no-cpu-tuning": Variant("--no-cpu-tuning"),
}


class Trainer:
    """A run that can be paused, with the time for which it had run at each line of its log."""

    def __init__(self, arguments: str, variant: Variant, out: Path) -> None:
        words = shlex.split(f"{arguments} {variant.flags} --quiet")
        if "--probe-every" in (variant.checkout / "docs/settings.md").read_text("utf-8"):
            words.append("--probe-every=0")  # which would be compiled during the timed turns
        call = ["-c", "import sys; from jaxrl.train import main; main(sys.argv[1:])"]
        start = call if variant.from_python else ["-m", "jaxrl.train"]
        command = [sys.executable, *start, *words, "--save-every=0", f"--out={out}"]
        uncached = {"JAX_ENABLE_COMPILATION_CACHE": "false"}  # as `train()` is by default
        env = os.environ | uncached if variant.from_python else None
        self.process = psutil.Popen(
            command, cwd=variant.checkout, env=env, stdin=subprocess.DEVNULL
        )
        self.process.suspend()
        if variant.cores:
            self.process.cpu_affinity(list(variant.cores))
        self.marks: dict[int, float] = {}
        self._log, self._seconds = out / "metrics.jsonl", 0.0

    def take_turn(self) -> None:
        """Run for a turn, and note the lines that come after learning has started."""
        self.process.resume()
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < _TURN_SECONDS:
            if self.process.poll() is not None:
                sys.exit(f"failed: {self.process.args}")
            if (rows := read_log(self._log)) and rows[-1]["updates"]:
                self.marks.setdefault(rows[-1]["step"], self._seconds + elapsed)
            time.sleep(_POLL_SECONDS)
        self.process.suspend()
        self._seconds += time.perf_counter() - start


def rate(marks: dict[int, float]) -> float:
    """Steps a second, from the second mark on: the first may come before all is compiled."""
    _, (first, began), *_, (last, ended) = marks.items()
    return round((last - first) / (ended - began), 1)


def on_pong(preset: str) -> str:
    """The arguments under which a preset is timed."""
    return f"{preset} {_PRESETS[preset]} --game Pong"


def compare(arguments: str, variants: Mapping[Any, Variant], turns: int) -> dict[Any, float]:
    """Each variant's steps a second. Its flags follow the command's `arguments`."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        trainers = {}
        for index, (name, variant) in enumerate(variants.items()):
            trainers[name] = trainer = Trainer(arguments, variant, Path(scratch) / str(index))
            stack.callback(trainer.process.wait)
            stack.callback(trainer.process.kill)
            while len(trainer.marks) < 2:
                trainer.take_turn()
        # Those that started first have been stopped for long, and are slow as they wake.
        for trainer in [*trainers.values()] * 2:
            trainer.take_turn()
            trainer.marks = dict([*trainer.marks.items()][-1:])
        while turns > 0 or min(len(each.marks) for each in trainers.values()) < 3:
            turns -= 1
            for trainer in trainers.values():
                trainer.take_turn()
        return {name: rate(trainer.marks) for name, trainer in trainers.items()}


def main() -> None:
    """The command line."""
    flags = parser(__doc__)
    flags.add_argument("what", choices=("tuning", "release"))
    flags.add_argument("checkout", nargs="?", type=checkout, help="of the release")
    flags.add_argument("--only", nargs="+", choices=_PRESETS, default=list(_PRESETS))
    flags.add_argument("--turns", type=positive, default=30, help="seconds for each run")
    options, variants = flags.parse_args(), _TUNING
    if options.what == "release":
        if not options.checkout:
            flags.error("release needs the folder of another checkout of jaxrl")
        variants = {"this": Variant(), "release": Variant(checkout=options.checkout)}
    result = {}
    for preset in options.only:
        # A run that has compiled is slower than one that finds its programs in the cache.
        compare(on_pong(preset), variants, turns=0)
        result[preset] = compare(on_pong(preset), variants, options.turns)
        note(f"{preset}: {result[preset]}")
    rows = [[preset, *rates.values()] for preset, rates in result.items()]
    publish(options.what, options, result, [table(["steps a second", *variants], rows)], {})


if __name__ == "__main__":
    main()
