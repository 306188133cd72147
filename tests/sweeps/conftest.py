import subprocess
import sys

import pytest

from jaxrl.sweeps import launch, scheduler
from jaxrl.sweeps.probe import Findings
from tests.sweeps.fakes import write_run


@pytest.fixture
def no_picture(monkeypatch):
    """Figures are most of a small report's time."""
    monkeypatch.setattr("jaxrl.sweeps.reporting._figures", lambda *_: {})


@pytest.fixture
def started(monkeypatch):
    """The names of the runs started. They finish at once, unless their folder already exists."""
    names, start = [], scheduler.Scheduler._start

    def pretend(self, cell, share):
        names.append(cell.name)
        if self._folder.run(cell).manifest.exists():
            return start(self, cell, share)
        write_run(self._folder, cell, [cell.config.run.seed])
        return subprocess.Popen([sys.executable, "-S", "-c", ""])

    monkeypatch.setattr(scheduler.Scheduler, "_start", pretend)
    monkeypatch.setattr(launch, "probe", lambda cs: Findings("cpu", 1, {c.name: 0 for c in cs}))
    return names
