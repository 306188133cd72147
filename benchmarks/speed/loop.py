"""The training loop's own time for a step, on the path that an accelerator takes.

    python -m benchmarks loop [OTHER_CHECKOUT]

The emulator answers at once with frames that it already has, and so does every program of the
agent's. What is left is the loop's own work: the games' records, packing and counting. A second
figure adds JAX's calls, with their real arguments and programs that compute nothing. With
`--overlap` there is none, since the programs would still move half of the actor's frames. Another
checkout of jaxrl is timed in turns with this one.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.common import checkout, note, parser, positive, publish, table

_HERE = Path(__file__).parents[2]
# No update reads the replay, so its size changes nothing.
_REPLAY = {"warmup": 0, "replay_size": 50_000}
CASES = {
    "dqn, 8 environments": ("dqn", _REPLAY),
    "ppo, 8": ("ppo", {}),
    "atari, 16": ("atari", _REPLAY),
    "dqn-gpu, 256 in halves": ("dqn-gpu", _REPLAY),
    "ppo-gpu, 256 in halves": ("ppo-gpu", {}),
    "dqn-gpu, 256 at once": ("dqn-gpu", _REPLAY | {"overlap": False}),
}
# As in Pong: a reward on one step in 40, and games of about 1,000 steps.
_REWARD_CHANCE, _END_CHANCE, _SCRIPT_STEPS = 1 / 40, 1 / 1000, 1009
_UNIT_STEPS, _UNITS = 256, 12


class InstantPool:
    """In place of EnvPool's pool. Its rewards and endings come from a script."""

    def __init__(self, _: str, num_envs: int, img_height: int, img_width: int, **__: Any) -> None:
        luck = np.random.default_rng(0).random((_SCRIPT_STEPS, num_envs))
        self._rewards = (luck < _REWARD_CHANCE).astype(np.float32)
        self._endings = (luck < _END_CHANCE).astype(np.int32)
        self._frames = np.zeros((num_envs, 1, img_height, img_width), np.uint8)
        self._lives, self._ram = np.zeros(num_envs, np.int32), np.zeros((num_envs, 128), np.uint8)
        self._step = self._count = 0

    def send(self, actions: np.ndarray, ids: np.ndarray) -> None:
        """Nothing."""
        self._count, self._step = len(ids), (self._step + 1) % _SCRIPT_STEPS

    def recv(self) -> tuple:
        """The next line of the script."""
        count, step = self._count, self._step
        return self._answer(count, self._rewards[step, :count], self._endings[step, :count])

    def reset(self, ids: np.ndarray) -> tuple:
        """First frames."""
        return self._answer(len(ids), self._lives[: len(ids)], self._lives[: len(ids)])

    def _answer(self, count: int, rewards: np.ndarray, endings: np.ndarray) -> tuple:
        info = {"reward": rewards, "terminated": endings}
        return self._frames[:count], info | {"lives": self._lives[:count], "ram": self._ram[:count]}


@contextlib.contextmanager
def hollow(agent: type) -> Iterator[None]:
    """The agent's functions return their states as they are, and zeros for all else."""
    import jax

    def emptied(name: str, *states: int) -> Any:
        real = getattr(agent, name)

        def function(self: Any, *arguments: Any) -> Any:
            results = jax.eval_shape(lambda: real(self, *arguments))
            rest = jax.tree.map(jax.numpy.zeros_like, results[len(states) :])
            return *(arguments[i] for i in states), *rest

        return function

    with mock.patch.multiple(
        agent,
        explore=emptied("explore", 1),
        learn=emptied("learn", 0, 1),
        observe=lambda _, memory, *__: memory,
        prepare=lambda _, learner, memory, __: (learner, memory),
        update_target=lambda _, learner: learner,
        ready=lambda *_: jax.numpy.bool(True),
    ):
        yield


class Instant:
    """A jitted, lowered or compiled program that runs once, and then repeats its results."""

    def __init__(self, program: Any) -> None:
        self._program, self._results = program, None

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._program, name)
        return (lambda *given: Instant(found(*given))) if name in ("lower", "compile") else found

    def __call__(self, *arguments: Any) -> Any:
        if self._results is None:
            self._results = self._program(*arguments)
        return self._results


def instant_programs() -> Any:
    """In this block, each function that is jitted to donate its arguments is `Instant`."""
    import jax

    real = jax.jit

    def jit(*arguments: Any, donate_argnums: Any = (), **options: Any) -> Any:
        jitted = real(*arguments, **options)
        return jitted if donate_argnums == () else Instant(jitted)

    return mock.patch("jax.jit", jit)


@contextlib.contextmanager
def as_on_a_gpu() -> Iterator[None]:
    """Runs make every choice as if their device, which stays the CPU, were a GPU."""
    from jaxrl.devices.placement import Placement

    init = Placement.__init__

    def pretending(placement: Placement, config: Any) -> None:
        init(placement, config)
        placement.platform = "gpu"

    with mock.patch.object(Placement, "__init__", pretending):
        yield


def microseconds(case: str, calls: bool) -> float:
    """The median over stretches of 256 steps, in whichever jaxrl is first on the path."""
    import jax

    from jaxrl.agents import AGENTS
    from jaxrl.train import train
    from jaxrl.training.configure import configure

    # A program that does nothing is not worth handing to another thread.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    preset, settings = CASES[case]
    config, marks = configure(preset, None, settings), []
    unit = _UNIT_STEPS * config.env.num_envs
    settings = settings | {"steps": unit * _UNITS, "log_every": unit, "save_every": 0}
    settings |= {"game": "Pong", "device": "cpu", "save_replay": False, "tensorboard": False}
    settings["callbacks"] = [lambda _: marks.append(time.perf_counter())]
    with (
        mock.patch("envpool.make", InstantPool),
        hollow(AGENTS[config.driver.agent]),
        contextlib.nullcontext() if calls else instant_programs(),
        as_on_a_gpu(),
        tempfile.TemporaryDirectory() as out,
    ):
        train(preset, out=out, quiet=True, **settings)
    return 1e6 * statistics.median(np.diff(marks[1:])) / _UNIT_STEPS


def _time(case: str, folder: Path) -> list[float]:
    # That checkout's jaxrl, with this one's benchmarks.
    code = (
        "import sys, jaxrl; sys.path.insert(0, sys.argv[1]); "
        "from benchmarks.speed.loop import microseconds; "
        "kinds = [False] if 'halves' in sys.argv[2] else [False, True]; "
        "print([float(microseconds(sys.argv[2], calls)) for calls in kinds])"
    )
    command = [sys.executable, "-c", code, str(_HERE.resolve()), case]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return json.loads(subprocess.check_output(command, cwd=folder, env=environment))


def main() -> None:
    """The command line."""
    flags = parser(__doc__)
    flags.add_argument(
        "checkout", nargs="?", type=checkout, help="of another commit, to compare with"
    )
    flags.add_argument("--turns", type=positive, default=3, help="for each checkout")
    options = flags.parse_args()
    checkouts = {"this": _HERE}
    if options.checkout:
        checkouts["other"] = options.checkout
    result = {}
    for case in CASES:
        turns = [[_time(case, each) for each in checkouts.values()] for _ in range(options.turns)]
        for kind, times in zip(("alone", "with calls"), np.median(turns, axis=0).T, strict=False):
            row = dict(zip(checkouts, times.round().tolist(), strict=True))
            row |= {"ratio": round(float(times[0] / times[1]), 2)} if options.checkout else {}
            result[f"{case}, {kind}"] = row
            note(f"{case}, {kind}: {row}")
    rows = [[name, *row.values()] for name, row in result.items()]
    publish("loop", options, result, [table(["µs a step", *row], rows)], {})


if __name__ == "__main__":
    main()
