"""Whether a run fits in memory, known before any of it is allocated."""

import math
from typing import Any

import jax
import psutil

from jaxrl.devices.memory_limit import memory_limit
from jaxrl.devices.programs import Programs
from jaxrl.errors import JaxrlError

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
    sizes = programs.sizes
    pixels = sizes.batch_states * config.env.stack * math.prod(programs.spec.frame_shape)
    # Virtual CPU devices share the host's memory; an accelerator has its own.
    local = programs.placement.local
    sharing = len(local) if local[0].platform == "cpu" else 1
    share = sharing / config.driver.devices
    actor = _BYTES_PER_BATCH_PIXEL * tree_bytes(programs.actor_shape)
    parts = {
        (f"the {sizes.memory}", sizes.memory_flag): share * tree_bytes(programs.memory_shape),
        ("the network", "--dense, --lstm or --convs"): 2
        * sharing
        * tree_bytes(programs.learner_shape),
        ("a batch", sizes.batch_flag): share * _BYTES_PER_BATCH_PIXEL * pixels,
        ("the actor", "--num-envs"): share * actor,
    }
    if sum(parts.values()) > (free := min(map(free_bytes, local))):
        (part, flag), size = max(parts.items(), key=lambda item: item[1])
        raise JaxrlError(
            f"{part} needs {format_bytes(size)} and the whole run "
            f"{format_bytes(sum(parts.values()))}, but only {format_bytes(free)} of memory is "
            f"free: lower {flag}"
        )


def free_bytes(device: Any = None) -> int:
    """The accelerator's free memory, or on CPU the machine's, within any container limit."""
    stats = (device or jax.local_devices()[0]).memory_stats() or {}
    if "bytes_limit" in stats:
        return stats["bytes_limit"] - stats.get("bytes_in_use", 0)
    return min(
        psutil.virtual_memory().available, memory_limit() - psutil.Process().memory_info().rss
    )
