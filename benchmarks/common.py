"""What the benchmarks share: their flags, taking turns, and recording a result with its machine."""

import argparse
import concurrent.futures
import importlib.metadata
import json
import multiprocessing
import platform
import random
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxrl.cores import usable_cores

RESULTS = Path(__file__).parent / "results"

_LIBRARIES = ("jax", "envpool", "ale-py", "gymnasium", "torch", "stable_baselines3")


def machine() -> dict[str, Any]:
    """The processor, the cores that this process may use, and the main libraries' versions."""
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    versions = {d.name: d.version for d in importlib.metadata.distributions()}
    return {
        "cpu": (model[1] if model else platform.processor()) + " (AVX-512)" * ("avx512f" in text),
        "cores": len(usable_cores()),
        "python": platform.python_version(),
        **{name: versions.get(name) for name in _LIBRARIES},
    }


def parser(doc: str | None) -> argparse.ArgumentParser:
    """With the flags that every benchmark has."""
    made = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    made.add_argument("--json", action="store_true", help="print JSON in place of tables")
    made.add_argument("--results", type=_folder, default=RESULTS, help="for figures and plots")
    return made


def _folder(text: str) -> Path:
    try:
        Path(text).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot make {text}: {error.strerror}") from error
    return Path(text)


def positive(text: str) -> int:
    """A flag's whole number of at least 1."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def checkout(text: str) -> Path:
    """A flag's folder that holds another commit of jaxrl."""
    if not Path(text, "jaxrl", "train.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a checkout of jaxrl")
    return Path(text).resolve()


def note(text: str) -> None:
    """Progress, kept out of the table and the JSON."""
    print(text, file=sys.stderr, flush=True)


def apart(function: Callable, *arguments: Any, **keywords: Any) -> Any:
    """Call it in a new process, so that no threads or memory are left over for the next."""
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(function, *arguments, **keywords).result()


def take_turns(jobs: Mapping[Any, Callable[[], Any]], rounds: int) -> dict[Any, float]:
    """Each job's median milliseconds. Turns are shuffled, so that drift and caches favour none."""
    seconds: dict[Any, list[float]] = {name: [] for name in jobs}
    dice = random.Random(0)
    for _ in range(rounds + 1):  # the first compiles
        for name in dice.sample(list(jobs), len(jobs)):
            start = time.perf_counter()
            jobs[name]()
            seconds[name].append(time.perf_counter() - start)
    return {name: round(1e3 * statistics.median(times[1:]), 3) for name, times in seconds.items()}


def table(header: Iterable[Any], rows: Iterable[Iterable[Any]]) -> str:
    """In Markdown."""

    def cell(value: Any) -> str:
        return "-" if value is None else value if isinstance(value, str) else f"{value:,}"

    first, *rest = [f"| {' | '.join(map(cell, row))} |" for row in (header, *rows)]
    return "\n".join([first, "|---" * (first.count("|") - 1) + "|", *rest])


def draw_bars(path: Path, panels: Mapping[str, Mapping[str, float]]) -> None:
    """A panel of labelled bars under each title, two to a row."""
    from matplotlib.figure import Figure

    columns, longest = min(len(panels), 2), max(map(len, panels.values()))
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(5.5 * columns, rows * (0.9 + 0.28 * longest)), layout="constrained")
    for index, (title, bars) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, index)
        drawn = axes.barh(list(bars), list(bars.values()))
        axes.bar_label(drawn, [f"{v:,.0f}" if v >= 100 else f"{v:.3g}" for v in bars.values()])
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.set_title(title, fontsize=10)
    figure.savefig(path, dpi=80)


def write_result(path: Path, result: dict[str, Any]) -> str:
    """One key to a line, which keeps curves small and diffs readable. Returns the JSON."""
    lines = [
        f" {json.dumps(k)}: {json.dumps(v)}" for k, v in (result | {"machine": machine()}).items()
    ]
    text = "{\n" + ",\n".join(lines) + "\n}"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")
    return text


def publish(
    name: str,
    options: argparse.Namespace,
    result: dict[str, Any],
    tables: Iterable[str],
    panels: Mapping[str, Mapping[str, float]],
) -> None:
    """Write NAME.json and NAME.png, and print the tables or the JSON."""
    text = write_result(options.results / f"{name}.json", result)
    if panels:
        draw_bars(options.results / f"{name}.png", panels)
    about = ", ".join(f"{key} {value}" for key, value in machine().items() if value)
    print(text if options.json else "\n\n".join([*tables, about]))
