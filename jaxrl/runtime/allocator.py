"""Keeping XLA's scratch memory between updates, on a CPU under glibc.

XLA allocates an update's scratch anew on every call. Above 32 MB glibc takes that from the system
and hands it back each time, and the page faults can cost a third of the update.
"""

import contextlib
import ctypes
import importlib.util
import platform
from collections.abc import Iterator

import jax

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8  # from malloc.h
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def use_one_heap(device: str) -> None:
    """Only the main heap can hold a large block. Call this before JAX starts its threads."""
    accelerated = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    if _GLIBC and (device == "cpu" or not accelerated):
        _GLIBC.mallopt(_ARENA_MAX, 1)


@contextlib.contextmanager
def keeping_scratch() -> Iterator[None]:
    """Memory that is freed within this block stays with the process until the block ends."""
    if not _GLIBC or jax.default_backend() != "cpu":
        yield
        return
    _GLIBC.mallopt(_MMAP_MAX, 0)
    _GLIBC.mallopt(_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # Where glibc's own adjustment, which any `mallopt` turns off, would have ended.
        _GLIBC.mallopt(_MMAP_MAX, 2**16)
        _GLIBC.mallopt(_MMAP_THRESHOLD, 2**25)
        _GLIBC.mallopt(_TRIM_THRESHOLD, 2**26)
        _GLIBC.malloc_trim(0)
