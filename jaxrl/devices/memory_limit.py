"""The host's memory, as far as a container, a job scheduler or `ulimit` allows it. No JAX."""

import psutil

from jaxrl.cores import control_groups, read_numbers


def memory_limit() -> int:
    """Bytes in all, used or not."""
    names = ("memory.max", "memory.limit_in_bytes")
    files = [folder / name for folder in control_groups("memory") for name in names]
    return min([psutil.virtual_memory().total, *(n for file in files for n in read_numbers(file))])


def free_memory() -> int:
    """Bytes that this process can still take."""
    process = psutil.Process()
    used = process.memory_info()
    free = [psutil.virtual_memory().available, memory_limit() - used.rss]
    if psutil.LINUX:  # ulimit -v and -d count what is mapped, used or not
        for kind, mapped in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free.append(limit - mapped)
    return max(min(free), 0)
