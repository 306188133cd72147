"""One flat dictionary of arrays as an Orbax checkpoint. A failed save is one exception, no more."""

import asyncio
import logging
from pathlib import Path
from typing import Any

import absl.logging
import jax
import numpy as np
import orbax.checkpoint as ocp


def save(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """When this returns or raises, nothing is still being written."""
    handlers = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, _PatientHandler(deepcopy_host_arrays=False)),
        (jax.Array, ocp.type_handlers.get_type_handler(jax.Array)),  # Orbax warns without it
    )

    def from_elsewhere(record: logging.LogRecord) -> bool:
        return "orbax" not in Path(record.pathname).parts

    # Orbax's threads log a traceback of the error that is then raised here.
    logger = absl.logging.get_absl_logger()
    logger.addFilter(from_elsewhere)
    try:
        _checkpointer(type_handler_registry=handlers).save(path.absolute(), arrays)
    finally:
        logger.removeFilter(from_elsewhere)
    # Orbax needs this marker, but fills it with a path that has no place in a shared folder.
    (path / "commit_success.txt").write_text("")


def restore(path: Path) -> dict[str, np.ndarray]:
    """The arrays by name."""
    return {k: np.asarray(v) for k, v in _checkpointer().restore(path.absolute()).items()}


class _PatientHandler(ocp.type_handlers.NumpyHandler):
    """Lets every write end before it raises.

    Orbax abandons the others when one fails. They then print tracebacks at any later time, and
    recreate the folder that the caller has removed. Its public hook would need a thread for each
    array, which doubles the time of a save.
    """

    async def _background_serialize(self, values: Any, infos: Any, args: Any = None) -> None:
        write = super()._background_serialize
        writes = [write([v], [i], [a]) for v, i, a in zip(values, infos, args, strict=True)]
        for fault in await asyncio.gather(*writes, return_exceptions=True):
            if fault is not None:
                raise fault


def _checkpointer(**options: Any) -> ocp.Checkpointer:
    # Each host reads or writes by itself, and waits for no other.
    rank = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=rank, active_processes={rank})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, **options)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
