"""The parts that need pictures, in whole agents, on Catch drawn as one."""

import gymnasium
import numpy as np
import pytest

from jaxrl.envs.toys import Catch
from jaxrl.evaluate import evaluate
from jaxrl.export import export
from jaxrl.train import resume, train
from tests.helpers import AGENTS, TINY, assert_same_run, games_of, mostly_slow, register, weights_of


class DrawnCatch(Catch):
    """Each cell is 3x3 pixels, so that a shift of one pixel leaves no doubt about a column."""

    def __init__(self):
        super().__init__(points=1)
        self.observation_space = gymnasium.spaces.Box(0, 255, (24, 21, 1), np.uint8)

    def _observe(self):
        return self.render()[::8, ::8, 1:2].copy()


IMPALA = {"impala": 0.125, "spectral_norm": True, "adaptive_pool": 2, "cpu_tuning": False}
SCALED_DOWN = {
    "btr": {"impala": 0.25, "adaptive_pool": 3, "head_dense": 64, "batch_size": 32, "num_envs": 8}
    | {"update_period": 8, "target_period": 400, "epsilon_steps": 1500, "steps": 12_000},
    "drq": {"convs": "8@3/3", "dense": 64, "shift": 1, "epsilon_steps": 1500, "steps": 5000}
    | {"epsilon_delay": 500},
}


@pytest.mark.parametrize("preset", mostly_slow(SCALED_DOWN, slow=["drq"]))
def test_a_preset_that_is_scaled_down_learns(preset, tmp_path):
    settings = {"stack": 1, "warmup": 500, "replay_size": 12_000, "learning_rate": 2e-3}
    train(preset, game=register(DrawnCatch), out=tmp_path, **settings | SCALED_DOWN[preset])
    assert np.mean([game["score"] for game in games_of(tmp_path)[:60]]) < -0.4
    assert evaluate(tmp_path, 50).mean > 0.8


@pytest.mark.parametrize("agent", mostly_slow(AGENTS, slow=["iqn-held-annealed-reset"]))
def test_every_agent_resumes_and_exports_with_an_impala_torso(agent, tmp_path):
    settings = TINY | AGENTS[agent] | IMPALA | {"game": register(DrawnCatch), "pixels": "scaled"}
    if settings.get("agent") != "actor-critic":
        settings |= {"shift": 1, "intensity_noise": 0.05}
    whole = train(out=tmp_path / "whole", **settings).folder
    parts = train(out=tmp_path / "parts", **settings | {"steps": 200}).folder
    before = weights_of(parts)[name := "params.torso.stage0.block0_first.kernel"]
    resume(parts, steps=400)
    assert_same_run(whole, parts)
    assert not np.array_equal(before, weights_of(whole)[name])
    export(whole, out=(file := tmp_path / "agent.safetensors"))
    assert evaluate(file, 20).scores == evaluate(whole, 20).scores
