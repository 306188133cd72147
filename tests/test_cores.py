"""Where the threads of XLA and of the emulators sit."""

import os
import sys
from pathlib import Path

import pytest

from jaxrl.cores import seated, usable_cores
from jaxrl.envs import atari
from jaxrl.envs.config import EnvConfig
from jaxrl.envs.make import make_games
from jaxrl.runtime.loop import Loop
from jaxrl.train import train
from tests.helpers import TINY

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems are left alone")


def seats():
    """The cores of each patient thread."""
    found = {}
    for thread in (int(task.name) for task in Path("/proc/self/task").iterdir()):
        try:
            if os.sched_getscheduler(thread) == os.SCHED_BATCH:
                found[thread] = sorted(os.sched_getaffinity(thread))
        except ProcessLookupError:
            continue
    return found


def new_seats(before):
    return [cores for thread, cores in seats().items() if thread not in before]


def test_an_emulator_has_a_thread_on_each_core_and_the_caller_is_as_it_was(emulator):
    cores, before = usable_cores(), seats()
    if cores[-1] - cores[0] >= len(cores):
        pytest.skip("the emulators pin only to consecutive cores")
    with make_games(EnvConfig(emulator=emulator), list(range(len(cores)))) as games:
        games.reset()
        assert all([core] in new_seats(before) for core in cores)
    assert usable_cores() == cores
    assert os.sched_getscheduler(0) == os.SCHED_OTHER


@pytest.mark.parametrize(
    ("cores", "envs", "threads", "offset"),
    [([4, 5], 16, 2, 4), ([4, 6], 16, 2, -1), ([0, 1, 2], 2, 2, -1)],
)
def test_no_emulator_thread_is_pinned_outside_the_mask(cores, envs, threads, offset, monkeypatch):
    monkeypatch.setattr(atari, "usable_cores", lambda: cores)
    found = atari.thread_options(EnvConfig(), envs)
    assert found == {"num_threads": threads, "thread_affinity_offset": offset}


def test_xlas_threads_are_seated_for_a_run_and_no_longer(tmp_path, monkeypatch):
    run, before, during = Loop.run, seats(), []

    def watched(*arguments):
        during.extend(new_seats(before))
        run(*arguments)

    monkeypatch.setattr(Loop, "run", watched)
    train(game="Catch", out=tmp_path / "run", **TINY | {"steps": 8})
    assert sorted(during) == [[core] for core in usable_cores()]
    assert not new_seats(before)


def test_a_pool_of_another_size_is_left_alone():
    before = seats()
    with seated("no such threads"):
        assert not new_seats(before)
