"""The runs behind each table of docs/results.md. Seed 0 is for tuning; the others report."""

from typing import NamedTuple


class Experiment(NamedTuple):
    """Arguments of `python -m jaxrl.train` by run name, and what to measure."""

    runs: dict[str, str]
    goal: float | None = None
    evaluate: bool = False
    minutes: float | None = None
    draw: bool = True
    separate_axes: bool = False


_SEEDS = (1, 2, 3)
_GAMES = ("KungFuMaster", "CrazyClimber", "Breakout")
_SCALES = {"squash": "rescale", "popart": "popart", "spectral": "spectral"}
_TO_15 = "--seed 1 --stop-at-score 15"

EXPERIMENTS = {
    "pong": Experiment({f"seed{s}": f"--seed {s} --stop-at-score 18" for s in _SEEDS}, goal=18),
    "pong-default": Experiment({"seed0": "--seed 0"}, goal=18, evaluate=True, draw=False),
    "pong-variants": Experiment(
        {
            **{name: f"--scale {scale} {_TO_15}" for name, scale in _SCALES.items()},
            "balanced": f"--replay balanced {_TO_15}",
        },
        goal=15,
    ),
    "dqn-fast": Experiment(
        {game: f"--game {game} --steps 200k --seed 1" for game in _GAMES}, separate_axes=True
    ),
    "catch": Experiment(
        {f"{name}-seed{s}": f"catch-{name} --seed {s}" for name in _SCALES for s in _SEEDS}
    ),
    "catch-tuning": Experiment(
        {
            f"{name}-rate{rate}": f"catch-{name} --learning-rate {rate}"
            for name in _SCALES
            for rate in ("1e-4", "3e-4", "1e-3")
        },
        draw=False,
    ),
    "pong-balanced": Experiment({"seed1": "pong-balanced --seed 1"}, minutes=45),
}
