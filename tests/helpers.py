"""Small stand-ins and shortcuts that many tests share."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from jaxrl.envs.config import EnvConfig
from jaxrl.envs.games import Games
from jaxrl.envs.pool import Raw
from jaxrl.envs.serial import SerialPool
from jaxrl.envs.step import Spec
from jaxrl.runtime.arrays import read_arrays
from jaxrl.runtime.snapshots import Snapshots

ROOT = Path(__file__).parent.parent

# Shrinks any preset to a run of a second or two, compilation aside.
TINY = {
    "num_envs": 4,
    "steps": 400,
    "warmup": 100,
    "warmup_games": 0,
    "replay_size": 240,
    "batch_size": 8,
    "convs": "4@8/4",
    "mlp": 16,
    "dense": 16,
    "target_period": 60,
    "log_every": 100,
    "save_every": 200,
}


class Scripted:
    """An environment that plays the same list of `Raw` answers in every game."""

    spec = Spec((), np.dtype(np.float32), 2)
    replayable = True

    def __init__(self, script):
        self.script = script

    def start(self, game):
        self.t = 0
        return self.script[0]

    def act(self, action):
        self.t += 1
        return self.script[self.t]

    def close(self):
        pass


def scripted_games(*scripts, **settings):
    pool = SerialPool([Scripted(script) for script in scripts])
    return Games(pool, EnvConfig(**settings), list(range(len(scripts))))


def game_of(rewards, lives=None, over=True):
    """A script with frames 0, 1, ... that pays `rewards`."""
    lives = lives or [0] * (len(rewards) + 1)
    paid = [0, *rewards]
    return [Raw(t, r, over and t == len(rewards), lives=lives[t]) for t, r in enumerate(paid)]


def flags(**settings):
    words = []
    for name, value in settings.items():
        name = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        else:
            words.append(f"--{name}={value}")
    return words


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def games_of(folder):
    with (folder / "games.csv").open() as file:
        return [{k: float(v) for k, v in row.items()} for row in csv.DictReader(file)]


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def timeless(rows):
    return [{k: v for k, v in row.items() if k != "seconds"} for row in rows]


def newest(path):
    return Snapshots(path).all()[0]


def weights_of(folder, which="latest"):
    return read_arrays(newest(folder / "weights") / which)


def assert_same_arrays(one, other):
    assert one.keys() == other.keys()
    assert one
    for name in one:
        assert one[name].tobytes() == other[name].tobytes(), name


def assert_same_run(one, other):
    """Bit for bit: logs apart from `seconds`, weights, and the whole last checkpoint."""
    assert games_of(one)
    assert timeless(games_of(one)) == timeless(games_of(other))
    assert timeless(lines_of(one / "metrics.jsonl")) == timeless(lines_of(other / "metrics.jsonl"))
    assert_same_arrays(weights_of(one), weights_of(other))
    for part in ("agent", "replay", "games"):
        assert_same_arrays(*(read_arrays(newest(f / "checkpoints") / part) for f in (one, other)))


def contents(folder):
    """Every file's bytes, to show that nothing was touched."""
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}
