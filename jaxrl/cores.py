"""The processor cores that this process may use, and how its thread pools sit on them.

A pool's tasks here last a fraction of a millisecond. Linux may wake two of its threads on one core,
or let the first displace the thread that has yet to wake the second, and the task is over before
that is put right. So each gets a core of its own, and waits its turn there.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cores() -> list[int]:
    """Their numbers, within any affinity mask."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


@contextlib.contextmanager
def patient(thread: int = 0) -> Iterator[None]:
    """A thread, by default this one, displaces no other as it wakes. Those it starts stay so."""
    with contextlib.ExitStack() as undo:
        with contextlib.suppress(AttributeError, OSError):  # not Linux, or not allowed
            if os.sched_getscheduler(thread) == os.SCHED_OTHER:
                os.sched_setscheduler(thread, os.SCHED_BATCH, os.sched_param(0))
                undo.callback(os.sched_setscheduler, thread, os.SCHED_OTHER, os.sched_param(0))
        yield


@contextlib.contextmanager
def seated(name: str) -> Iterator[None]:
    """If as many threads have this name as there are cores, each is `patient` on one of them."""
    cores, threads = usable_cores(), _threads_named(name)
    with contextlib.ExitStack() as undo:
        if len(threads) == len(cores):
            for thread, core in zip(threads, cores, strict=True):
                undo.enter_context(patient(thread))
                with contextlib.suppress(OSError):
                    before = os.sched_getaffinity(thread)
                    os.sched_setaffinity(thread, [core])
                    undo.callback(os.sched_setaffinity, thread, before)
        yield


def _threads_named(name: str) -> list[int]:
    found = []
    for file in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # a thread that has just ended
            if file.read_bytes().strip() == name.encode():
                found.append(int(file.parent.name))
    return found
