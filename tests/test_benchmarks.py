"""The benchmarks' own arithmetic, and that their runs are valid. Nothing here is timed."""

import json
import shlex

import pytest

from benchmarks import learning
from benchmarks.common import RESULTS
from benchmarks.experiments import EXPERIMENTS, Experiment
from jaxrl import train
from jaxrl.configure import configure


def test_a_goal_needs_a_full_window_of_twenty_games(tmp_path):
    scores = [21] * 5 + [0] * 15 + [20] * 20 + [-20]
    rows = [f"{100 * n},0,{60 * n},{score}\n" for n, score in enumerate(scores, 1)]
    (tmp_path / "games.csv").write_text("step,frames,seconds,score\n" + "".join(rows))
    (tmp_path / "metrics.jsonl").write_text('{"step": 4200, "frames": 0, "seconds": 2520}\n')
    summary = learning.summarize(tmp_path, Experiment({}, goal=18))
    # The 18th score of 20 is game 38.
    assert (summary["steps_to_goal"], summary["minutes_to_goal"]) == (3800, 38)
    assert [summary[f"{name}_score"] for name in ("first", "peak", "last")] == [5.25, 20, 18]
    assert (summary["steps"], summary["minutes"]) == (4200, 42)
    assert learning.summarize(tmp_path, Experiment({}, goal=21))["steps_to_goal"] is None


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_run_is_a_distinct_valid_command_and_matches_its_result(name):
    configs = set()
    for run, arguments in EXPERIMENTS[name].runs.items():
        settings = train._parser().read(shlex.split(arguments))
        configs.add(configure(settings.pop("preset", None), None, settings))
        if (path := RESULTS / name / f"{run}.json").exists():
            assert json.loads(path.read_text())["command"] == f"python -m jaxrl.train {arguments}"
    assert len(configs) == len(EXPERIMENTS[name].runs)
