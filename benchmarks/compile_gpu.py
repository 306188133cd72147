"""Compile each preset's programs for an H100, without one, and check what XLA made of them.

It needs Linux, Python 3.12 or later, and XLA's CUDA compiler, though none of CUDA's libraries. So
give it an environment of its own:

    pip install . jax==0.11.2
    pip install --no-deps jax-cuda13-pjrt==0.11.2 jax-cuda13-plugin==0.11.2
    pip install --no-deps nvidia-cuda-nvcc nvidia-nvvm
    python -m benchmarks.compile_gpu

It fails if a program of the loop would copy the agent's memory, or make the host wait. Nothing is
run, so kernels are not autotuned, and a real GPU's scratch may differ.
"""

import argparse
import itertools
import sys
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
from jax.experimental import topologies

from benchmarks import hlo
from benchmarks.common import note, table
from jaxrl.agents.interface import Clock
from jaxrl.devices.placement import SPLIT, keep_to_cpu
from jaxrl.devices.programs import Packet, Programs
from jaxrl.training.configure import configure

# Each case's preset, and its changes to that.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "dqn": ("dqn", {}),
    "dqn-gpu": ("dqn-gpu", {}),
    "dqn-gpu-bfloat16": ("dqn-gpu", {"precision": "bfloat16"}),
    "rainbow": ("rainbow", {}),
    "iqn": ("iqn", {}),
    "dqn-spectral": ("dqn-spectral", {}),
    "atari": ("atari", {}),
    "btr": ("btr", {}),
    "drq": ("drq", {}),
    "pong-balanced": ("pong-balanced", {}),
    "r2d2": ("r2d2", {}),
    "gravitar": ("gravitar", {}),
    "a2c": ("a2c", {}),
    "a2c-lstm": ("a2c-lstm", {}),
    "a3c": ("a3c", {}),
    "ppo": ("ppo", {}),
    "ppo-gpu": ("ppo-gpu", {}),
    "pqn": ("pqn", {}),
    "pqn-lstm": ("pqn", {"lstm": 512}),
}

_TARGET = Path(__file__).with_name("h100.txtpb")
# A GPU copies less than this in about the time that it takes to launch a kernel.
_LARGE_BYTES = 2**20
_PLANNED_STEPS = 4096


class Call(NamedTuple):
    """A jitted function, and the shapes of its arguments."""

    program: Any
    arguments: tuple
    keeps_copy: bool = False
    """Its job is to copy one half of the memory over the other."""


def acting_calls(programs: Programs) -> dict[str, Call]:
    """What the run's driver calls on each step."""
    driver, count = programs.config.driver, programs.config.env.num_envs
    weights, actor = programs.learner_shape.weights, programs.actor_shape
    memory, shapes = programs.memory_shape, programs.placement.shapes
    if driver.workers:
        share = count // driver.workers
        own = shapes(programs.init_actor.eval_shape(jax.ShapeDtypeStruct((2,), "uint32"), share))
        explore = Call(programs.explore, (weights, own, _packet(programs, share)))
        move = explore.arguments[2], shapes(programs.explore.eval_shape(*explore.arguments)[1])
        moves = [[part] * driver.workers for part in move]
        return {"explore": explore, "observe": Call(programs.observe, (memory, *moves))}
    if driver.overlap:
        half = _packet(programs, count // 2)
        even = shapes(programs.lead.eval_shape(weights, actor, half)[1], SPLIT)
        return {
            "lead": Call(programs.lead, (weights, actor, half)),
            "follow": Call(programs.follow, (weights, actor, memory, (half, half), even)),
        }
    return {"collect": Call(programs.collect, (weights, actor, memory, _packet(programs, count)))}


def learning_calls(programs: Programs) -> dict[str, Call]:
    """What the loop calls for the agent's plans."""
    config, learner, memory = programs.config, programs.learner_shape, programs.memory_shape
    clock = programs.placement.shapes(jax.ShapeDtypeStruct((2,), "float32"))
    # The run's end is past any warm-up. A game ends on every step, for agents that count games.
    last, count = config.run.steps // config.env.num_envs, config.env.num_envs
    clocks = (Clock(step * count, step) for step in range(last, last + _PLANNED_STEPS))
    plans = {programs.plan(*pair) for pair in itertools.pairwise(clocks)}
    calls = {}
    if any(plan.waits or plan.then_prepare for plan in plans):
        arguments = learner, memory, _packet(programs, count)
        # With `overlap` it keeps a copy of the rollout, to learn from meanwhile.
        calls["prepare"] = Call(programs.prepare, arguments, keeps_copy=config.driver.overlap)
    for plan in sorted(plan for plan in plans if plan.updates):
        if programs.scans and not plan.repeats:
            scanned = programs.round(plan.updates)
            calls[f"round of {plan.updates}"] = Call(scanned, (learner, memory, clock))
        else:
            calls["learn"] = Call(programs.learn, (learner, memory, clock))
    if not calls:
        raise ValueError(f"no update falls due in {_PLANNED_STEPS} steps")
    if config.uses("target_period"):
        calls["update_target"] = Call(programs.update_target, (learner,))
    if config.uses("resets") and config.value("resets"):
        calls["reset"] = Call(programs.reset, (learner,))
    return calls


def _packet(programs: Programs, count: int) -> Packet:
    packet = Packet.of(programs.spec.blank_step(count), Clock(0, 0))
    return programs.placement.shapes(packet, SPLIT)


def h100() -> Any:
    """A device that can be compiled for, and can run nothing."""
    text = _TARGET.read_text()
    topology = topologies.get_topology_desc(platform="cuda", target_config=text, topology="1x1x1")
    return topology.devices[0]


def programs_for(device: Any, preset: str, settings: dict[str, Any]) -> Programs:
    """As a run builds them where JAX finds this device, so with every choice that it would make."""
    config = configure(preset, None, settings)
    with mock.patch("jax.devices", return_value=[device]):
        return Programs(config)


def examine(call: Call, memory: Any, replay: bool) -> dict[str, Any]:
    """Compile a call, and give its sizes and its "faults".

    Only a `replay` is held to the size of the scratch. A rollout is smaller than its activations.
    """
    compiled = call.program.lower(*call.arguments).compile()
    text, sizes = compiled.as_text(), compiled.memory_analysis()
    faults = hlo.host_waits(text)
    if any(argument is memory for argument in call.arguments):
        arrays = jax.tree.leaves(memory.live if call.keeps_copy else memory)
        largest = max(map(_bytes, arrays))
        large = [x for x in arrays if _bytes(x) >= min(largest, _LARGE_BYTES)]
        faults += hlo.unaliased(text, large) + ([] if call.keeps_copy else hlo.copies(text, large))
        if replay and sizes.temp_size_in_bytes >= largest:
            faults.append("the scratch has room for a copy of the replay's frames")
    return {
        "aliased": sizes.alias_size_in_bytes,
        "scratch": sizes.temp_size_in_bytes,
        "loops": sum(each.operation == "while" for each in hlo.instructions(text)),
        "faults": faults,
    }


def _bytes(array: Any) -> int:
    return array.size * array.dtype.itemsize


def main() -> None:
    """The command line."""
    flags = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    flags.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    options = flags.parse_args()
    keep_to_cpu()
    try:
        device = h100()
    except (RuntimeError, NotImplementedError) as error:
        sys.exit(f"XLA's CUDA compiler did not load, and --help says how to install it: {error}")

    rows, faults = [], []
    for case in options.only:
        programs = programs_for(device, *CASES[case])
        memory, replay = programs.memory_shape, programs.sizes.memory == "replay"
        for name, call in (acting_calls(programs) | learning_calls(programs)).items():
            found = examine(call, memory, replay)
            note(f"{case}, {name}: {'; '.join(found['faults']) or 'sound'}")
            sizes = sum(map(_bytes, jax.tree.leaves(memory))), found["aliased"], found["scratch"]
            megabytes = [round(size / 1e6, 1) for size in sizes]
            rows.append([case, name, *megabytes, found["loops"], len(found["faults"])])
            faults += [f"{case}, {name}: {fault}" for fault in found["faults"]]
    header = ["case", "program", "memory, MB", "aliased", "scratch", "loops", "faults"]
    print(table(header, rows), "", *faults, sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
