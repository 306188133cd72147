"""Where a run's time goes: a stopwatch for its phases, and JAX's profiler for the detail."""

import collections
import time
from pathlib import Path

import jax

PHASES = ("emulator", "acting", "learning", "other")


class Stopwatch:
    """Splits the time from `start` on. A phase gets the time for which the loop waited on it."""

    def __init__(self) -> None:
        self.running = False
        self._seconds = collections.defaultdict[str, float](float)
        self._last = time.perf_counter()

    def start(self) -> None:
        """Count from here."""
        self.running, self._last = True, time.perf_counter()

    def lap(self, phase: str) -> None:
        """Give `phase` the time since the last lap."""
        now = time.perf_counter()
        if self.running:
            self._seconds[phase] += now - self._last
        self._last = now

    def times(self) -> dict[str, float]:
        """Seconds by phase."""
        return {phase: round(self._seconds[phase], 3) for phase in PHASES}


class Trace:
    """A profile of `steps` steps, for Perfetto or TensorBoard."""

    def __init__(self, folder: Path, steps: int) -> None:
        self._folder, self._steps = folder, steps
        self._last_step: int | None = None

    def follow(self, step: int) -> None:
        """Start at the first call, and stop once enough steps have passed."""
        if self._steps:
            jax.profiler.start_trace(self._folder, create_perfetto_trace=True)
            self._last_step, self._steps = step + self._steps, 0
        elif self._last_step is not None and step >= self._last_step:
            self.close()

    def close(self) -> None:
        """Write what has been traced."""
        if self._last_step is not None:
            self._last_step = None
            jax.profiler.stop_trace()
