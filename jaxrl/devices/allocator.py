"""Keeping XLA's scratch memory between updates, on a CPU under glibc.

XLA allocates an update's scratch anew on every call. Above 32 MB glibc takes that from the system
and hands it back each time, and the page faults slow the update. What is set here cannot be undone,
so only a command may call it.
"""

import ctypes
import importlib.util
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from malloc.h


def keep_freed_memory(device: str) -> None:
    """Serve every block from one heap that never shrinks. Call this before JAX starts threads."""
    accelerated = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    if platform.libc_ver()[0] == "glibc" and (device == "cpu" or not accelerated):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_ARENA_MAX, 1)  # only the main heap can hold a large block
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, -1)
