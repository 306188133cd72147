"""Keeping a virtual machine's cores awake while its host is slow to wake them.

A core with nothing to run goes back to the host, and XLA's threads sleep between tasks of a
millisecond. A busy host takes as long again to return it, which Linux counts as *stolen* time. So
while time is being stolen, each core gets a thread that spins, at a priority below all other work.
"""

import contextlib
import ctypes
import math
import os
import signal
import threading
from collections.abc import Callable, Iterator

import psutil

from jaxrl.cores import cpu_quota, usable_cores

# One core is never waited for, and most of a large machine's would spin for nothing.
_CORES = range(2, 9)
# Spinning has a cost of its own, of about this share of the time.
_WORTH_SPINNING = 0.06
_PROBE_SECONDS, _SPIN_SECONDS, _REST_SECONDS = 0.4, 10.0, 120.0


@contextlib.contextmanager
def keeping_awake() -> Iterator[None]:
    """Within this block the cores spin whenever that helps, unless their time is rationed."""
    cores, stop = usable_cores(), threading.Event()
    if not psutil.LINUX or len(cores) not in _CORES or cpu_quota() < math.inf:
        yield
        return

    def stolen(seconds: float) -> float | None:
        share = stolen_since(cores)
        return None if stop.wait(seconds) else share()

    def watch() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # spinners inherit this
        with contextlib.suppress(OSError):  # not allowed here
            _regulate(stolen, lambda: spinning(cores))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stop.set()
        watcher.join()


def stolen_since(cores: list[int]) -> Callable[[], float]:
    """A function that gives the share of these cores' time that the host has kept from now on."""

    def totals() -> tuple[float, float]:
        times = [each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in cores]
        return sum(getattr(each, "steal", 0) for each in times), sum(map(sum, times))

    def share() -> float:
        stolen, total = (now - then for now, then in zip(totals(), start, strict=True))
        return stolen / total if total > 0 else 0.0

    start = totals()
    return share


def _regulate(
    stolen: Callable[[float], float | None],
    spin: Callable[[], contextlib.AbstractContextManager],
) -> None:
    """`stolen(seconds)` waits and gives the share stolen meanwhile, or None when it is all over."""
    while (asleep := stolen(_PROBE_SECONDS)) is not None:
        if asleep > _WORTH_SPINNING:
            with spin():
                awake = stolen(_SPIN_SECONDS)
            # A host that takes as much from a busy core is throttling it, and charges for spinning.
            if awake is not None and awake > max(asleep, 2 * _WORTH_SPINNING):
                stolen(_REST_SECONDS)


@contextlib.contextmanager
def spinning(cores: list[int]) -> Iterator[None]:
    """Each spinner is a C thread that waits for a spin lock, so none ever holds Python's lock."""
    libc, lowest = ctypes.CDLL(None), ctypes.byref(ctypes.c_int(0))
    with contextlib.ExitStack() as undo:
        for core in cores:
            lock, thread = ctypes.byref(ctypes.c_int()), ctypes.c_void_p()
            libc.pthread_spin_init(lock, 0)
            libc.pthread_spin_lock(lock)
            os.sched_setaffinity(0, [core])  # a new thread inherits this
            fault = libc.pthread_create(ctypes.byref(thread), None, libc.pthread_spin_lock, lock)
            os.sched_setaffinity(0, cores)
            if not fault:
                undo.callback(_release, libc, thread, lock)
                fault = libc.pthread_setschedparam(thread, os.SCHED_IDLE, lowest)
            if fault:
                raise OSError(fault, os.strerror(fault))
        yield


def _release(libc: ctypes.CDLL, thread: ctypes.c_void_p, lock: object) -> None:
    libc.pthread_spin_unlock(lock)
    libc.pthread_join(thread, None)
