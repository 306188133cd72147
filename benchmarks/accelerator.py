"""Check each agent on this machine's accelerator against its CPU, and time it.

    python -m benchmarks.accelerator

For each preset and precision it trains on Pong for some seconds, saves, resumes, and compares
the trained network's outputs on the accelerator with those on the CPU.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.common import RESULTS, write_result
from jaxrl.envs.make import make_games
from jaxrl.playing.policy import load_player
from jaxrl.storage.rows import read_log
from jaxrl.train import resume, train

_REPLAY = {"replay_size": 50_000, "warmup": 2000}
_CASES: dict[str, dict[str, Any]] = {
    "dqn": _REPLAY | {"num_envs": 64, "batch_size": 512, "update_period": 64},
    "dqn-spectral": _REPLAY | {"replay": "prioritized", "dueling": True, "noisy": True},
    "r2d2": _REPLAY | {"num_envs": 32, "update_period": 1280},
    "a2c": {},
    "ppo": {"num_envs": 32},
    "a3c": {},
}
# Of the largest output. An accelerator's float32 products are themselves rounded.
_TOLERANCE = {"float32": 0.02, "bfloat16": 0.1}
_LAST_START_SECONDS = 360


def measure(preset: str, precision: str, steps: int, devices: int, folder: Path) -> dict[str, Any]:
    """Train, resume, and compare with the CPU. The speed is that of the resumed run's last half."""
    settings = _CASES[preset] | {"game": "Pong", "precision": precision, "devices": devices}
    train(preset, out=folder, quiet=True, steps=steps // 2, log_every=steps // 8, **settings)
    resume(folder, quiet=True, steps=steps)
    before, *_, last = read_log(folder / "metrics.jsonl")[-3:]

    player, _ = load_player(folder, "latest", {})
    programs, outputs = player.programs, []
    with make_games(programs.config.env, [1, 2]) as games:
        inputs = player.weights, programs.init_actor(jax.random.PRNGKey(0), 2), games.reset()
    for device in (jax.devices()[0], jax.devices("cpu")[0]):
        decision = programs.exploit(*jax.device_put(inputs, device), np.float32(0))[1]
        outputs.append(np.asarray(decision.preferences))
    error = float(np.abs(outputs[0] - outputs[1]).max() / np.abs(outputs[1]).max())
    speed = (last["step"] - before["step"]) / (last["seconds"] - before["seconds"])
    return {
        "steps_per_second": round(speed),
        "updates": last["updates"],
        "error": error,
        "passed": last["updates"] > 0 and error < _TOLERANCE[precision],
    }


def main() -> None:
    """The command line."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--presets", nargs="+", choices=_CASES, default=list(_CASES))
    parser.add_argument("--steps", type=int, default=16_384)
    parser.add_argument("--allow-cpu", action="store_true", help="to try the script itself")
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args()
    device, started = jax.devices()[0], time.monotonic()
    if device.platform == "cpu" and not options.allow_cpu:
        sys.exit('JAX sees no accelerator: pip install ".[cuda]" or ".[tpu]"')

    cases = [(preset, precision, 1) for precision in _TOLERANCE for preset in options.presets]
    if jax.device_count() > 1:
        cases += [(preset, "float32", 2) for preset in options.presets if preset != "a3c"]
    results: dict[str, Any] = {}
    for preset, precision, devices in cases:
        name = f"{preset}, {precision}, {devices} device(s)"
        if time.monotonic() - started > _LAST_START_SECONDS:
            print(f"{name}: not run, for lack of time")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            results[name] = measure(preset, precision, options.steps, devices, Path(scratch))
        print(f"{name}: {results[name]}", flush=True)
    write_result(options.results / "accelerator.json", {"device": device.device_kind} | results)
    sys.exit(not all(result["passed"] for result in results.values()))


if __name__ == "__main__":
    main()
