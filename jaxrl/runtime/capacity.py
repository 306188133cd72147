"""Whether a run fits in memory, known before any of it is allocated."""

import contextlib
import math
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxrl.errors import JaxrlError
from jaxrl.runtime.programs import Programs

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Two stacks per transition, as floats, and about as much again for activations.
_BYTES_PER_BATCH_PIXEL = 16


def tree_bytes(tree: Any) -> int:
    """The size of a tree of arrays or shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def format_bytes(size: float) -> str:
    """A size in decimal units."""
    return f"{size / 1e9:,.2f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def check_fits(programs: Programs) -> None:
    """Refuse a run that needs more than the device has, naming its largest part."""
    config = programs.config
    pixels = config.memory.batch_size * config.env.stack * math.prod(programs.spec.frame_shape)
    parts = {
        ("the replay", "--replay-size"): tree_bytes(programs.memory_shape),
        ("the network", "--dense or --convs"): 2 * tree_bytes(programs.learner_shape),
        ("a batch", "--batch-size"): _BYTES_PER_BATCH_PIXEL * pixels,
        ("the actor", "--num-envs"): _BYTES_PER_BATCH_PIXEL * tree_bytes(programs.actor_shape),
    }
    if sum(parts.values()) > (free := free_bytes()):
        (part, flag), size = max(parts.items(), key=lambda item: item[1])
        raise JaxrlError(
            f"{part} needs {format_bytes(size)} and the whole run "
            f"{format_bytes(sum(parts.values()))}, but only {format_bytes(free)} of memory is "
            f"free: lower {flag}"
        )


def free_bytes() -> int:
    """The accelerator's free memory, or on CPU the machine's, within any container limit."""
    stats = jax.local_devices()[0].memory_stats() or {}
    if "bytes_limit" in stats:
        return stats["bytes_limit"] - stats.get("bytes_in_use", 0)
    free = psutil.virtual_memory().available
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int(Path(path).read_text()) - psutil.Process().memory_info().rss)
    return free
