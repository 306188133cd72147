"""A simulation: how busy the training loop would keep a GPU and a host of 16 cores.

    python -m benchmarks.simulated_gpu

The loop, its threads, the games' records and JAX's dispatch are real. The device and the emulator
are stand-ins that sleep (see stand_ins.py), so this is no measurement of a GPU.
"""

import functools
import importlib.util
import sys
import tempfile
import time
from typing import Any
from unittest import mock

from benchmarks.common import apart, note, parser, positive, publish, table
from benchmarks.stand_ins import Cores, Emulator, Gpu, sleep_on_time
from jaxrl.devices.programs import Programs
from jaxrl.train import train

# The ring's size changes no cost that is modelled, and the first updates need no waiting for.
_PRESETS = {"pqn": {}, "ppo-gpu": {}, "dqn-gpu": {"replay_size": 20_000, "warmup": 0}}
_UNIT, _FLOOR = 65_536, 0.8


def simulate(preset: str, teraflops: float, cores: int, units: int) -> dict[str, Any]:
    """Steps a second of the loop, and of each stand-in if it never waited. One unit is untimed."""
    sleep_on_time()
    gpu, host, marks = Gpu(teraflops), Cores(cores), []

    def mark(_: Any) -> None:
        marks.append((time.perf_counter(), host.busy, gpu.stream.busy))

    with (
        mock.patch("envpool.make", functools.partial(Emulator, host)),
        mock.patch("jaxrl.training.launch.Programs", lambda c: gpu.take_over(Programs(c))),
        tempfile.TemporaryDirectory() as out,
    ):
        settings = _PRESETS[preset] | {"steps": _UNIT * (units + 1), "log_every": _UNIT}
        settings |= {"device": "cpu", "cpu_tuning": False, "save_replay": False, "game": "Pong"}
        train(preset, out=out, quiet=True, callbacks=[mark], keep_awake=False, **settings)
    loop, emulator, device = (
        _UNIT * units / (end - start) for start, end in zip(marks[0], marks[-1], strict=True)
    )
    rates = {"emulator": round(emulator), "device": round(device), "loop": round(loop)}
    return rates | {"share": round(loop / min(emulator, device), 3)}


def main() -> None:
    """The command line."""
    flags = parser(__doc__)
    flags.add_argument("--teraflops", type=positive, nargs="+", default=[15, 60], help="sustained")
    flags.add_argument("--cores", type=positive, default=16, help="of the emulator")
    flags.add_argument("--units", type=positive, default=4, help=f"of {_UNIT:,} steps, to time")
    options = flags.parse_args()
    if not importlib.util.find_spec("envpool"):
        sys.exit('it stands in for EnvPool, which is missing: pip install ".[envpool]"')
    result = {}
    for preset in _PRESETS:
        for teraflops in options.teraflops:
            name = f"{preset}, {teraflops} TFLOP/s"
            result[name] = apart(simulate, preset, teraflops, options.cores, options.units)
            note(f"{name}: {result[name]}")
    header = ["simulated steps a second", "emulator", "device", "loop", "share of the slower"]
    rows = [[name, *row.values()] for name, row in result.items()]
    publish("simulated_gpu", options, result, [table(header, rows)], {})
    if min(row["share"] for row in result.values()) < _FLOOR:
        sys.exit(f"the loop falls below {_FLOOR:.0%} of the slower stand-in")


if __name__ == "__main__":
    main()
