"""How many of a sweep's runs go on each GPU, which one Atari run cannot keep busy."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxrl.devices import nvidia
from jaxrl.errors import JaxrlError, warn
from jaxrl.sweeps.cell import Cell
from jaxrl.sweeps.probe import Findings

_MOST_RUNS, _LEAST_CORES = 4, 2
_USED_FRACTION = 0.95
# Allowances for each process: CUDA's own memory, outside JAX's pool, and scratch within it.
_CUDA_BYTES, _SCRATCH_BYTES = 600_000_000, 1_000_000_000


class Sharing(NamedTuple):
    """The runs on each GPU, and the share of its memory in each one's pool."""

    runs: int = 1
    fraction: float = 0.0


def share_gpus(
    cells: Sequence[Cell], findings: Findings, cores: int, jobs: int, asked: int | None
) -> Sharing:
    """As `asked`, or as many as have room. A run on several GPUs shares none."""
    drivers = {cell.name: cell.config.driver for cell in cells}
    names = [name for name, own in drivers.items() if own.device != "cpu" and own.devices == 1]
    if findings.platform != "gpu" or not names:
        if asked is not None:
            warn("This sweep makes no use of --runs-per-gpu: none of its runs is on a single GPU.")
        return Sharing()
    # With few runs, each gets a larger pool.
    most = min(asked or _MOST_RUNS, -(-min(len(names), jobs) // findings.devices))
    if most == 1 or not (findings.card or asked):
        return Sharing()
    if any(card.exclusive for card in nvidia.cards()):
        if asked:
            raise JaxrlError(
                f"--runs-per-gpu {asked}: a GPU here is in an exclusive compute mode, which admits "
                "one process"
            )
        return Sharing()

    def split(runs: int) -> Sharing:
        outside = _CUDA_BYTES / findings.card if findings.card else 0
        return Sharing(runs, nvidia.pool_fraction(_USED_FRACTION) / runs - outside)

    name = max(names, key=findings.footprint.__getitem__)
    size = findings.footprint[name]
    if not asked:
        most = min(most, cores // (_LEAST_CORES * findings.devices))
        roomy = (split(runs) for runs in range(most, 1, -1))
        need = size + _SCRATCH_BYTES
        return next((each for each in roomy if need <= each.fraction * findings.card), Sharing())
    if size > (pool := split(most).fraction * findings.card):
        raise JaxrlError(
            f"--runs-per-gpu {asked} leaves a run {max(pool, 0) / 1e9:,.2f} GB of the GPU's "
            f"{findings.card / 1e9:,.2f} GB, but {name} needs {size / 1e9:,.2f} GB: lower it"
        )
    return split(most)
