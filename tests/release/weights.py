"""What a few updates make of each agent. `python -m tests.release.weights` pins any new case."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from jaxrl.train import resume, train
from tests.helpers import AGENTS, ROOT, TINY, lines_of, weights_of

PINS = Path(__file__).with_name("weights")

# Rewards of 5 tell the value scales apart.
_CATCH = TINY | {"game": "Catch", "reward_scale": 5, "steps": 160}
_PONG = TINY | {"game": "Pong", "emulator": "ale", "steps": 320, "warmup": 280, "num_envs": 8}
_PONG |= {"convs": "4@8/4,4@3/2", "batch_size": 16, "replay_size": 480, "preset": "dqn-fast"}
# A foreground of almost exactly 0 would put new ReLUs on their kink, where rounding decides.
_PONG |= {"pixels": "centered"}
_RICH = {"dueling": True, "noisy": True, "double": True, "head_dense": 6, "frequencies": 4}
_SCALES = ("clip", "none", "rescale", "popart", "spectral")

_FIRST = (
    "dqn",
    "popart-prioritized-noisy",
    "spectral-balanced-batch-norm",
    "r2d2",
    "a2c",
    "ppo-lstm",
)
CASES = {name: _CATCH | AGENTS[name] for name in _FIRST}
CASES |= {f"dqn-{scale}": _CATCH | _RICH | {"scale": scale} for scale in _SCALES}
CASES |= {f"r2d2-{scale}": CASES["r2d2"] | _RICH | {"scale": scale} for scale in _SCALES}
CASES |= {f"a2c-{scale}": CASES["a2c"] | {"scale": scale} for scale in ("clip", "none")}
CASES |= {
    "spectral-monte-carlo": CASES["dqn-spectral"]
    | {"split_signs": True, "monte_carlo_max": 0.5, "monte_carlo_sigma": 1, "discount": 0.7},
    "limits": CASES["spectral-balanced-batch-norm"]
    | {"scale": "none", "won_discount": 0.5, "bootstrap_limit": 0.05, "reward_max": 2},
    "v-trace": CASES["a2c"] | {"actor_period": 52},
    "two-devices": CASES["popart-prioritized-noisy"] | {"devices": 2},
    "pictures-dqn": _PONG | {"previous_action": True},
    "pictures-batch-norm": _PONG | {"norm": "batch", "pixels": "centered"},
    "pictures-r2d2": _PONG | AGENTS["r2d2"] | {"lstm_skip": True, "batch_size": 4},
    "pictures-a2c": _PONG | AGENTS["a2c"] | {"pixels": "scaled", "norm": "none"},
}
FIXTURES = {f"resumed-{path.name}": path for path in sorted(ROOT.glob("tests/fixtures/format-1/*"))}


def outcome(name, out):
    """The weights and the last line of metrics, after a case or 60 more steps of a fixture."""
    if name in CASES:
        train(out=out, quiet=True, **CASES[name])
    else:
        shutil.copytree(FIXTURES[name], out)
        resume(out, quiet=True, steps=lines_of(out / "metrics.jsonl")[-1]["step"] + 60)
    last = lines_of(out / "metrics.jsonl")[-1]
    return weights_of(out) | {f"metrics.{k}": v for k, v in last.items() if k != "seconds"}


if __name__ == "__main__":
    PINS.mkdir(exist_ok=True)
    for case in [*CASES, *FIXTURES]:
        if not (PINS / f"{case}.npz").exists():
            with tempfile.TemporaryDirectory() as scratch:
                np.savez_compressed(PINS / f"{case}.npz", **outcome(case, Path(scratch) / "run"))
