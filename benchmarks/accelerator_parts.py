"""The measurements that `accelerator` makes, each of which wants a process of its own.

    python -m benchmarks.accelerator_parts speed '{"preset": "pqn", "seconds": 10}'

The second argument holds the function's keywords. The result is printed as JSON.
"""

import contextlib
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxrl.config.experiment import Config
from jaxrl.devices.programs import Programs
from jaxrl.envs.make import make_games
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.snapshots import Snapshots
from jaxrl.train import resume, train
from jaxrl.training.checkpoints import read_checkpoint
from jaxrl.training.configure import configure
from jaxrl.training.display import Display
from jaxrl.training.state import fresh_state

# Of the gradient's length. An accelerator's float32 products are themselves rounded.
_TOLERANCE = {"float32": 0.05, "bfloat16": 0.3}
_UNSAVED = {"game": "Pong", "quiet": True, "save_every": 0, "save_replay": False}


def emulator(preset: str, seconds: float, **settings: Any) -> dict[str, Any]:
    """Steps a second with random actions, in two halves that never wait for each other."""
    env = configure(preset, None, {"game": "Pong"} | settings).env
    seeds = list(range(env.num_envs))

    def play(games: Any) -> float:
        dice, steps, start = np.random.default_rng(0), 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            steps += len(
                games.step(dice.integers(games.spec.num_actions, size=len(games.seeds)))[0]
            )
        return steps / elapsed

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(2) as threads:
        halves = [stack.enter_context(make_games(env, seeds[half::2])) for half in (0, 1)]
        for games in halves:
            games.reset()
        return {"rate": round(sum(threads.map(play, halves)))}


def speed(preset: str, seconds: float, **settings: Any) -> dict[str, Any]:
    """Steps a second of training, from the first line of metrics that has an update."""
    lines: list[dict[str, Any]] = []

    def enough(line: dict[str, Any]) -> bool:
        lines.extend([line] * bool(line["updates"]))
        return len(lines) > 1 and line["seconds"] - lines[0]["seconds"] >= seconds

    with tempfile.TemporaryDirectory() as out:
        result = train(preset, out=out, callbacks=[enough], **_UNSAVED | settings)
    steps, taken = (lines[-1][key] - lines[0][key] for key in ("step", "seconds"))
    return {"rate": round(steps / taken), "start_seconds": lines[0]["seconds"]} | result.times


def pong(preset: str, seconds: float, **settings: Any) -> dict[str, Any]:
    """Train until the last 20 games average 18, or for this long, compilation included."""
    limits = {"stop_at_score": 18, "callbacks": [lambda line: line["seconds"] >= seconds]}
    with tempfile.TemporaryDirectory() as out:
        result = train(preset, out=out, **_UNSAVED | limits | settings)
    return {"score": result.score, "steps": result.steps, "seconds": result.seconds}


def check(preset: str, steps: int, **settings: Any) -> dict[str, Any]:
    """Train and resume, and then make one update there and in float32 on the CPU."""
    with tempfile.TemporaryDirectory() as out:
        train(preset, game="Pong", out=out, quiet=True, steps=steps // 2, **settings)
        resume(out, quiet=True, steps=steps)
        folder = RunFolder(Path(out))
        config, path = folder.read_config(), Snapshots(folder.checkpoints).all()[0]
        found = _gradient(config, path)
        wanted = _gradient(config.replace(device="cpu", precision="float32"), path)
    error = float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))
    return {"error": round(error, 5), "passed": error < _TOLERANCE[config.network.precision]}


def _gradient(config: Config, checkpoint: Path) -> np.ndarray:
    """A new optimiser's moments after one update, which follow from its gradient alone."""
    programs = Programs(config)
    with programs.placement.as_default():
        saved = read_checkpoint(checkpoint, programs, Display(quiet=True))
        fresh = fresh_state(programs, saved.learner.weights)
        clock = programs.clock(saved.counters.clock)
        moments = programs.learn(fresh.learner, saved.memory, clock)[0].optimizer
    for games in filter(None, (saved.games, fresh.games)):
        games.close()
    return np.asarray(
        ravel_pytree([x for x in jax.device_get(jax.tree.leaves(moments)) if x.ndim])[0]
    )


if __name__ == "__main__":
    part = {each.__name__: each for each in (emulator, speed, pong, check)}[sys.argv[1]]
    print(json.dumps(part(**json.loads(sys.argv[2]))))
