"""What the benchmarks share: where results go, and a record of the machine."""

import importlib.metadata
import json
import os
import platform
import re
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


def machine() -> dict[str, Any]:
    """The processor, the cores that this process may use, and the main libraries' versions."""
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    versions = {d.name: d.version for d in importlib.metadata.distributions()}
    return {
        "cpu": (model[1] if model else platform.processor()) + " (AVX-512)" * ("avx512f" in text),
        "cores": len(cores()),
        "python": platform.python_version(),
        **{name: versions.get(name) for name in ("jax", "envpool", "ale-py")},
    }


def cores() -> list[int]:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def write_result(path: Path, result: dict[str, Any]) -> None:
    """One key to a line, which keeps curves small and diffs readable."""
    lines = [
        f" {json.dumps(k)}: {json.dumps(v)}" for k, v in (result | {"machine": machine()}).items()
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
