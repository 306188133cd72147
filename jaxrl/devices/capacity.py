"""Whether a run fits in memory, known before any of it is allocated."""

import math
from typing import Any

import jax
from jax.extend.core import subjaxprs

from jaxrl.devices.memory_limit import free_memory
from jaxrl.devices.programs import Programs
from jaxrl.errors import JaxrlError

# Four floats for each of a state's pixels or units, whichever are more: both states of a
# transition, and about as much again for the gradient.
_BYTES_PER_NUMBER = 16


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
    pixels = config.env.stack * math.prod(programs.spec.frame_shape)
    batch = _BYTES_PER_NUMBER * sizes.batch_states * max(pixels, _units(programs))
    # Virtual CPU devices share the host's memory; an accelerator has its own.
    local = programs.placement.local
    sharing = len(local) if local[0].platform == "cpu" else 1
    share = sharing / config.driver.devices
    actor = _BYTES_PER_NUMBER * tree_bytes(programs.actor_shape)
    parts = {
        (f"the {sizes.memory}", sizes.memory_flag): share * tree_bytes(programs.memory_shape),
        ("the network", "--dense, --lstm or --convs"): 2
        * sharing
        * tree_bytes(programs.learner_shape),
        ("a batch", sizes.batch_flag): share * batch,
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
    return free_memory()


def _units(programs: Programs) -> int:
    """The outputs of all dense layers and convolutions, for one state."""
    agent, key = programs.agent, jax.ShapeDtypeStruct((2,), "uint32")
    actor, step = programs.init_actor.eval_shape(key, 1), programs.spec.blank_step(1)
    traced = jax.make_jaxpr(agent.exploit)(programs.learner_shape.weights, actor, step, 0.0)

    def count(program: Any) -> int:
        products = ("dot_general", "conv_general_dilated")
        own = [
            step.outvars[0].aval.size for step in program.eqns if step.primitive.name in products
        ]
        return sum(own) + sum(map(count, subjaxprs(program)))

    return count(traced.jaxpr)
