"""The same command with other --steps."""

import shutil
import subprocess
import sys

import pytest

from jaxrl import JaxrlError
from jaxrl.sweep import report, sweep
from jaxrl.sweeps import scheduler
from jaxrl.train import main as train_main
from jaxrl.train import train
from tests.helpers import ROOT, TINY, assert_same_run, contents
from tests.sweeps.fakes import finished, record, save, write_run

pytestmark = pytest.mark.usefixtures("no_picture", "started")


def lengths(folder):
    return [cell.config.run.steps for cell in folder.cells()]


def test_an_extended_sweep_is_the_sweep_of_that_length(tmp_path, catch_run, monkeypatch):
    def train_here(arguments, *_):
        assert train_main(arguments) == 0
        return subprocess.Popen([sys.executable, "-S", "-c", ""])

    monkeypatch.setattr(scheduler, "start_trainer", train_here)
    folder, (cell,) = record(tmp_path, game="Catch", **TINY | {"steps": 200})
    train(out=folder.run(cell).path, quiet=True, **cell.config.settings())
    before = report(tmp_path).scores
    result = sweep("dqn-fast", games="Catch", out=tmp_path, **TINY)
    assert "The runs are of 400 steps." in result.text
    assert_same_run(folder.run(cell).path, catch_run)
    assert report(tmp_path, steps=200).scores == before != result.scores


def test_runs_that_the_command_leaves_out_get_the_length_too(started, tmp_path, capsys):
    folder, _ = finished(tmp_path, seed="0-1")
    result = sweep("dqn-fast", games="Catch", seeds=2, steps=400, out=tmp_path)
    assert (lengths(folder), started) == ([400] * 3, ["Catch-seed2"])
    assert result.unfinished == ["Catch-seed0", "Catch-seed1"]
    assert "leaves out 2 of the sweep's runs" in capsys.readouterr().err


def test_a_length_can_be_taken_back_until_a_run_has_passed_it(tmp_path):
    folder, (cell,) = record(tmp_path, game="Catch", steps=9000)
    run = write_run(folder, cell, [1], saved=208)  # its 16 environments step together
    assert sweep("dqn-fast", games="Catch", steps=200, out=tmp_path).scores
    assert lengths(folder) == [200]
    record(tmp_path, game="Catch", steps=9000)
    save(run, 224)
    with pytest.raises(JaxrlError, match="already past 200"):
        sweep("dqn-fast", games="Catch", steps=200, out=tmp_path)
    assert lengths(folder) == [9000]


def test_a_run_without_a_checkpoint_is_named_before_anything_changes(tmp_path):
    out = shutil.copytree(ROOT / "tests/release/sweep-format-1", tmp_path / "sweep")
    settings = {"num_envs": 4, "stack": 1, "warmup": 100, "replay_size": 240, "batch_size": 8}
    settings |= {"mlp": 4, "dense": 4, "log_every": 100, "tensorboard": False}
    before = contents(out)
    with pytest.raises(JaxrlError, match="Catch-seed0 has no checkpoint"):
        sweep("dqn-fast", games="Catch", steps=400, out=out, **settings)
    assert contents(out) == before


def test_a_schedule_that_is_stretched_is_named(tmp_path, capsys):
    folder, (cell,) = record(tmp_path, preset="ppo", game="Catch", steps="10M")
    run = write_run(folder, cell, [1])
    sweep("ppo", games="Catch", seeds=1, steps="20M", out=tmp_path)
    assert "now reaches 0 at step 20,000,000" in capsys.readouterr().err
    save(run, 20_000_000)
    assert "changed partway in Catch-seed0, which" in report(tmp_path).text
