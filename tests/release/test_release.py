"""What was released still works, and still learns the same things."""

import json

import numpy as np
import pytest

from jaxrl.config.presets import NEW_RUNS
from tests.helpers import mostly_slow
from tests.release import surface, weights

RELEASED = json.loads(surface.RECORD.read_text())


@pytest.fixture(scope="module")
def today():
    return surface.surface()


def test_every_name_takes_the_arguments_that_it_took(today):
    for name, arguments in RELEASED["names"].items():
        now = today["names"][name]
        if arguments and arguments[-1].startswith("var_keyword"):  # new keywords come before it
            assert now[-1] == arguments[-1], name
            now, arguments = now[:-1], arguments[:-1]
        assert now[: len(arguments)] == arguments, name
        assert all("=" in added for added in now[len(arguments) :]), name


def test_every_command_has_the_flags_that_it_had(today):
    for command, flags in RELEASED["flags"].items():
        assert set(flags) <= set(today["flags"][command]), command


def test_no_default_and_no_preset_has_changed(today):
    defaults = RELEASED["defaults"] | {"keep_awake": False}  # which changes no result
    assert {name: today["defaults"][name] for name in defaults} == defaults
    for name, settings in RELEASED["presets"].items():
        assert today["presets"][name] == NEW_RUNS | settings, name


QUICK = ["dqn", "r2d2", "a2c", "dqn-popart"]
SLOW = [*weights.FIXTURES, "popart-prioritized-noisy", "spectral-balanced-batch-norm", "ppo-lstm"]
SLOW += ["dqn-rescale", "limits", "r2d2-popart", "pictures-dqn"]


@pytest.mark.parametrize("case", mostly_slow([*weights.CASES, *weights.FIXTURES], QUICK, SLOW))
def test_a_few_updates_give_the_pinned_weights(case, tmp_path):
    found = weights.outcome(case, tmp_path / "run")
    with np.load(weights.PINS / f"{case}.npz") as pinned:
        assert found.keys() == pinned.keys()
        assert pinned["metrics.updates"] >= 2
        for name in pinned:
            np.testing.assert_allclose(found[name], pinned[name], 2e-4, 1e-5, err_msg=name)
