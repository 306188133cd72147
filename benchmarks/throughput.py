"""Whole training beside Stable-Baselines3, R2D2's learner beside PyTorch, and the time to start.

    pip install ".[envpool,benchmarks]"
    python -m benchmarks.throughput

It takes 20 to 35 minutes on two cores, which must be otherwise idle. docs/speed.md has the method.
"""

import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

if not __package__:  # run as a file
    sys.path[0] = str(Path(__file__).parent.parent)

from benchmarks import peer_sb3, workloads
from benchmarks.common import apart, note, parser, positive, publish, table
from benchmarks.workloads import WORKLOADS, Trial
from jaxrl.cores import usable_cores
from jaxrl.storage.rows import read_log

_PARTS = (*WORKLOADS, "r2d2", "start")
_UPDATES = 5


def tune_peer(name: str) -> dict[str, Any]:
    """The peer's fastest setting, found by changing one thing at a time."""
    units, count = max(WORKLOADS[name].units // 3, 1), len(usable_cores())
    best = {"envs": 8 if name == "ppo" else 16, "threads": count, "processes": False}
    changes = [{"processes": True}, *([{"threads": count // 2}] if count > 1 else [])]
    if name == "dqn":  # in A2C and PPO the count is part of the recipe
        changes += [{"envs": 4}, {"envs": 32}]
    tried = []
    for change in [{}, *changes]:
        rate = apart(peer_sb3.time_training, name, units, **best | change).rate
        note(f"{name}: Stable-Baselines3 with {best | change} makes {rate:,.0f} steps a second")
        tried.append(best | change | {"rate": round(rate, 1)})
        if tried[-1] is max(tried, key=lambda setting: setting["rate"]):
            best |= change
    return {"best": best, "tried": tried}


def alternate(ours: Callable[[], Trial], peer: Callable[[], Trial], repeats: int) -> list[tuple]:
    """Pairs of our trial and the peer's. Who goes first changes with every pair."""
    pairs = []
    for repeat in range(repeats):
        pairs.append((peer(), ours())[::-1] if repeat % 2 else (ours(), peer()))
        note(f"  jaxrl {pairs[-1][0].rate:,.1f}, peer {pairs[-1][1].rate:,.1f} a second")
    return pairs


def compare(pairs: list[tuple[Trial, Trial]]) -> dict[str, Any]:
    """The median of the pairs' ratios, their range, and each side's medians."""
    ratios = [ours.rate / peer.rate for ours, peer in pairs]
    result: dict[str, Any] = {
        "ratio": round(statistics.median(ratios), 2),
        "spread": [round(min(ratios), 2), round(max(ratios), 2)],
    }
    for side, trials in zip(("jaxrl", "peer"), zip(*pairs, strict=True), strict=True):
        result[side] = {
            "rate": round(statistics.median(trial.rate for trial in trials), 1),
            "rates": [round(trial.rate, 1) for trial in trials],
            "peak_gb": round(max(trial.peak_gb for trial in trials), 2),
            # The first trial compiles, and the others find its programs in the cache.
            "first_start_seconds": round(trials[0].start_seconds, 1),
            "last_start_seconds": round(trials[-1].start_seconds, 1),
        }
    return result


def time_workload(name: str, repeats: int) -> dict[str, Any]:
    """One of DQN, A2C and PPO."""
    work, tuning = WORKLOADS[name], tune_peer(name)
    pairs = alternate(
        lambda: apart(workloads.time_training, name, work.settings, work.unit, work.units),
        lambda: apart(peer_sb3.time_training, name, work.units, **tuning["best"]),
        repeats,
    )
    result, (flops, steps) = compare(pairs), apart(workloads.machine_rates)
    limit = 1 / (1 / steps + work.flop_per_step / flops)
    times = {phase: sum(ours.times[phase] for ours, _ in pairs) for phase in pairs[0][0].times}
    return result | {
        "limit": {"rate": round(limit), "gflops": round(flops / 1e9), "emulator": round(steps)},
        "share_of_limit": round(result["jaxrl"]["rate"] / limit, 2),
        "time_shares": {phase: round(t / sum(times.values()), 2) for phase, t in times.items()},
        "peer_settings": tuning,
    }


def time_r2d2(repeats: int) -> dict[str, Any]:
    """The learner alone, in sequences a second."""
    note("r2d2:")
    pairs = alternate(
        lambda: apart(workloads.time_learner, _UPDATES),
        lambda: apart(_time_torch, len(usable_cores())),
        repeats,
    )
    return compare(pairs)


def _time_torch(threads: int) -> Trial:
    from benchmarks.peer_r2d2 import time_learner  # only this process loads PyTorch

    return time_learner(_UPDATES, threads)


def time_start(repeats: int) -> dict[str, Any]:
    """Seconds from the default command to its first logged step, and to its first update."""
    runs = [_start_once() for _ in range(repeats + 1)]
    warm = {mark: statistics.median(run[mark] for run in runs[1:]) for mark in runs[0]}
    return {"cold": runs[0], "warm": warm}


def _start_once() -> dict[str, float]:
    marks: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as out:
        command = ["-m", "jaxrl.train", "--out", out, "--log-every", "1", "--quiet"]
        started = time.perf_counter()
        with subprocess.Popen([sys.executable, *command]) as process:
            while "first_update" not in marks:
                if process.poll() is not None:
                    sys.exit("the default command ended before its first update")
                time.sleep(0.1)
                if rows := read_log(Path(out) / "metrics.jsonl"):
                    mark = "first_update" if rows[-1]["updates"] else "first_step"
                    marks.setdefault(mark, round(time.perf_counter() - started, 1))
            process.kill()
    return marks


def tables(result: dict[str, Any]) -> list[str]:
    """The speeds, and the starts."""
    header = ["", "jaxrl", "peer", "ratio", "range", "share of limit", "peak GB", "start, s"]
    rows = []
    for name, row in result.items():
        if name != "start":
            ours, peer = row["jaxrl"], row["peer"]
            speeds = ours["rate"], peer["rate"], row["ratio"], "{} to {}".format(*row["spread"])
            memory = f"{ours['peak_gb']}; peer {peer['peak_gb']}"
            start = f"{ours['first_start_seconds']} compiling, {ours['last_start_seconds']} cached"
            start += f"; peer {peer['last_start_seconds']}"
            rows.append([name, *speeds, row.get("share_of_limit"), memory, start])
    starts = [[cache, *marks.values()] for cache, marks in result.get("start", {}).items()]
    both = (header, rows), (["cache", "seconds to first step", "to first update"], starts)
    return [table(*part) for part in both if part[1]]


def main() -> None:
    """The command line."""
    flags = parser(__doc__)
    flags.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    flags.add_argument("--repeats", type=positive, default=5, help="pairs of trials")
    options = flags.parse_args()
    peers = all(map(importlib.util.find_spec, ("stable_baselines3", "cv2")))
    if set(options.only) != {"start"} and not peers:
        sys.exit('the peers are missing: pip install ".[benchmarks]" in the jaxrl clone')

    others, result = {"r2d2": time_r2d2, "start": time_start}, {}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        for name in options.only:
            timer = others.get(name, lambda repeats, name=name: time_workload(name, repeats))
            result[name] = timer(options.repeats)
    panels = {
        f"{name}: {'sequences' if name == 'r2d2' else 'steps'} a second": {
            "jaxrl": row["jaxrl"]["rate"],
            "PyTorch" if name == "r2d2" else "Stable-Baselines3": row["peer"]["rate"],
        }
        | ({"limit": row["limit"]["rate"]} if "limit" in row else {})
        for name, row in result.items()
        if name != "start"
    }
    publish("throughput", options, result, tables(result), panels)


if __name__ == "__main__":
    main()
