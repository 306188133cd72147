"""A2C takes its gradient from the passes that it acted with."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrl.agents import actor_critic
from jaxrl.agents.actor_critic import ActorCritic
from jaxrl.configure import configure
from jaxrl.envs.step import Spec
from jaxrl.runtime.arrays import read_arrays
from jaxrl.runtime.config import Config
from jaxrl.runtime.programs import Programs
from jaxrl.train import resume, train
from tests.helpers import CLOCK, KEY, assert_same_run, mostly_slow, newest, random_steps, shaken

PICTURES = Spec((14, 15), np.dtype(np.uint8), 3)
SMALL = {"agent": "actor-critic", "convs": "3@4/2,5@3/1", "dense": 7, "init": "he", "stack": 2}
SMALL |= {"num_envs": 8, "rollout": 3, "learning_rate": 0.01, "optimizer_eps": 1}
NETWORKS = {
    "plain": {},
    "lstm": {"lstm": 4, "pixels": "centered", "scale": "popart"},
    "deep": {"previous_action": True, "dense": (70, 60), "norm": "layer"},
}
RESUMES = [*((name, 1) for name in NETWORKS), ("plain", 2)]


def after_three_updates(settings):
    """Enough for the ring to wrap."""
    agent = ActorCritic(Config.of(SMALL | settings), PICTURES)
    learner = first = shaken(jax.jit(agent.init_learner)(KEY))
    actor, memory = agent.init_actor(KEY, 8), agent.init_memory()
    explore, observe, prepare, learn = map(
        jax.jit, (agent.explore, agent.observe, agent.prepare, agent.learn)
    )
    for t, step in enumerate(random_steps(10, 8, PICTURES)):
        if t and t % 3 == 0:
            learner, memory, *_ = learn(*prepare(learner, memory, step), CLOCK)
        actor, decision = explore(learner.weights, actor, step, CLOCK)
        memory = observe(memory, step, decision)
    return jax.tree.map(np.subtract, learner.weights.params, first.weights.params), memory.kept


@pytest.mark.parametrize("network", mostly_slow(NETWORKS, quick=["plain"]))
def test_reusing_the_acting_passes_changes_no_update(network, monkeypatch):
    reused, kept = after_three_updates(NETWORKS[network])
    monkeypatch.setattr(actor_critic, "reusable", lambda *_: False)
    redone, nothing = after_three_updates(NETWORKS[network])
    assert kept and not nothing
    assert abs(redone["torso"]["conv0"]["kernel"]).max() > 1e-5
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-3, atol=5e-7), reused, redone)


def test_the_standard_update_makes_no_forward_products(monkeypatch):
    def flops():
        programs = Programs(configure("a2c", None, {}))
        shapes = programs.learner_shape, programs.memory_shape, programs.clock(CLOCK)
        return programs.learn.lower(*shapes).cost_analysis()["flops"]

    reused = flops()
    monkeypatch.setattr(actor_critic, "reusable", lambda *_: False)
    assert reused < 0.7 * flops()


@pytest.mark.parametrize(
    "settings",
    [
        {"epochs": 2, "clip_ratio": 0.1},
        {"minibatches": 2},
        {"actor_period": 40},
        {"workers": 1},
        {"num_envs": 4},
        {"norm": "batch"},
        {"pixels": "foreground"},
        {"convs": ()},
    ],
    ids=str,
)
def test_activations_that_would_be_stale_or_of_another_form_are_not_kept(settings):
    agent = ActorCritic(Config.of(SMALL | settings), PICTURES)
    assert jax.eval_shape(agent.init_memory).kept is None


@pytest.mark.parametrize(("network", "devices"), mostly_slow(RESUMES, RESUMES[:1]))
def test_a_resume_within_a_rollout_is_exact_with_no_activation_saved(network, devices, tmp_path):
    settings = {"game": "Breakout", "max_game_steps": 7, "log_every": 48, "devices": devices}
    settings |= {"convs": "4@8/4,4@3/1", "dense": 16} | NETWORKS[network]
    assert Programs(configure("a2c", None, settings)).memory_shape.kept
    whole = train("a2c", out=tmp_path / "whole", steps=240, **settings).folder
    parts = train("a2c", out=tmp_path / "parts", steps=160 - 16, **settings).folder
    assert not [
        name for name in read_arrays(newest(parts / "checkpoints") / "replay") if "kept" in name
    ]
    resume(parts, steps=240)
    assert_same_run(whole, parts)
