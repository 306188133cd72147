"""What training asks of the operating system while it lasts. None of it changes a result."""

import contextlib
from collections.abc import Iterator

import jax

from jaxrl.cores import seated
from jaxrl.runtime.allocator import keeping_scratch
from jaxrl.runtime.awake import keeping_awake


@contextlib.contextmanager
def tuned(keep_awake: bool = True) -> Iterator[None]:
    """XLA's threads have a core each, and on a CPU keep their scratch and their cores."""
    awake = jax.default_backend() == "cpu" and keep_awake  # which also starts XLA's threads
    # An accelerator leaves XLA's CPU threads idle, so seating them does no harm.
    with (
        seated("tf_XLAEigen"),
        keeping_scratch(),
        keeping_awake() if awake else contextlib.nullcontext(),
    ):
        yield
