"""Every head and target, inside both agents."""

import functools
import inspect

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from jaxrl import losses
from jaxrl.agents.records import Clock, Decision
from jaxrl.config.experiment import Config
from jaxrl.config.presets import PRESETS
from jaxrl.devices.programs import Programs
from jaxrl.extend import HEADS, TARGETS
from jaxrl.networks import Forward, Mode, Observation
from jaxrl.replay import Window
from tests.agents import test_r2d2
from tests.agents.test_dqn import make, predict, q_values, random_batch
from tests.helpers import CLOCK, KEY, VECTORS, shaken

NEW_HEADS = [name for name in HEADS if name != "scalar"]
FEW = {"atoms": 9, "value_min": -2, "value_max": 2, "quantiles": 8, "iqn_cosines": 8}
FEW |= {"iqn_samples": 6, "iqn_target_samples": 5, "iqn_policy_samples": 4}


def test_each_new_part_is_one_file_of_under_a_hundred_lines():
    files = [inspect.getmodule(part) for part in (*map(HEADS.get, NEW_HEADS), *TARGETS.values())]
    assert len(set(files)) == 6
    assert max(len(inspect.getsource(file).splitlines()) for file in files) < 100


@pytest.mark.parametrize(
    ("head", "function"),
    [
        ("scalar", "n_step_q_learning"),
        ("categorical", "categorical_q_learning"),
        ("quantile", "quantile_q_learning"),
        ("iqn", "quantile_q_learning"),
        ("hl-gauss", "hl_gauss_loss"),
    ],
)
@pytest.mark.parametrize("agent", [{}, {"agent": "r2d2", "lstm": 4}], ids=["dqn", "r2d2"])
def test_both_agents_run_the_public_loss(agent, head, function, monkeypatch):
    calls, public = [], getattr(losses, function)
    monkeypatch.setattr(losses, function, lambda *a, **k: calls.append(1) or public(*a, **k))
    programs = Programs(Config.of(agent | {"game": "Catch", "head": head, "dueling": True}))
    assert "loss" in programs.steps.metrics
    assert calls == [1]


@pytest.mark.parametrize("head", NEW_HEADS)
def test_a_heads_loss_is_its_equation_under_the_munchausen_target(head):
    """Rewards are clipped first, and the bonus comes on top."""
    settings = {"munchausen_temperature": 0.5, "discount": 0.9, "n_step": 2}
    agent, learner = make(head=head, target="munchausen", **FEW | settings)
    learner, batch = shaken(learner), random_batch(reward=3.0)
    batch = batch._replace(window=Window(*(np.tile(x, (2, 1)) for x in batch.window[:3]), 0.9))
    key, target_key, _ = jax.random.split(KEY, 3)
    now, _ = predict(agent, learner.weights, batch.stacks, Mode.LEARN, key)
    (_, before), (ahead, ahead_q) = (
        predict(agent, learner.target, stacks, Mode.BOOTSTRAP, target_key)
        for stacks in (batch.stacks, batch.next_stacks)
    )
    policy, bonus = losses.munchausen(before, batch.actions, np.full(16, 0.81), ahead_q, 0.5)
    rewards = 1.9 * np.minimum(batch.window.rewards[0], 1) + bonus
    step, support = (batch.actions, rewards, np.full(16, 0.81)), np.linspace(-2, 2, 9)
    if head == "categorical":
        assert_allclose(ahead_q, special.softmax(ahead, -1) @ support, atol=1e-6)
        each = losses.categorical_q_learning(now, *step, ahead, policy, support)
    elif head == "hl-gauss":
        targets = rewards + 0.81 * (policy * ahead_q).sum(-1)
        each = losses.hl_gauss_loss(now[np.arange(16), batch.actions], targets, support)
    elif head == "quantile":
        assert_allclose(ahead_q, ahead.mean(-1), atol=1e-6)
        each = losses.quantile_q_learning(now, np.arange(1, 16, 2) / 16, *step, ahead, policy)
    else:
        chex.assert_shape([now.values, ahead.values], [(16, 3, 6), (16, 3, 4 + 5)])
        assert_allclose(ahead_q, ahead.values[..., :4].mean(-1), atol=1e-6)
        each = losses.quantile_q_learning(*now, *step, ahead.values[..., 4:], policy)
    loss = jax.jit(agent.update)(learner, batch, KEY, CLOCK)[2]["loss"]
    assert loss == pytest.approx(float(each.mean()), rel=1e-5)


def soft_errors(online, before, ahead, actions, rewards, discounts):
    """The Munchausen paper's, with τ = 0.5."""
    taken = functools.partial(np.take_along_axis, indices=actions[..., None], axis=-1)
    log_policy = 0.5 * taken(special.log_softmax(before / 0.5, axis=-1))[..., 0]
    soft_value = 0.5 * special.logsumexp(ahead / 0.5, axis=-1)
    targets = rewards + 0.9 * np.clip(log_policy, -1, 0) + discounts * soft_value
    return abs(targets - taken(online)[..., 0])


def test_munchausen_dqn_takes_its_bonus_from_the_target_network():
    agent, learner = make(target="munchausen", munchausen_temperature=0.5, scale="none")
    learner, batch = shaken(learner), random_batch()
    online = q_values(agent, learner.weights, batch.stacks)
    target = (q_values(agent, learner.target, x) for x in (batch.stacks, batch.next_stacks))
    expected = soft_errors(online, *target, batch.actions, batch.window.rewards[0], 0.99)
    assert_allclose(jax.jit(agent.update)(learner, batch, KEY, CLOCK)[1], expected, atol=1e-5)


def test_munchausen_dqn_may_take_it_from_the_online_network():
    settings = {"munchausen_temperature": 0.5, "munchausen_online": True, "scale": "none"}
    agent, learner = make(target="munchausen", **settings)
    learner, batch = shaken(learner), random_batch()
    online = q_values(agent, learner.weights, batch.stacks)
    ahead = q_values(agent, learner.target, batch.next_stacks)
    expected = soft_errors(online, online, ahead, batch.actions, batch.window.rewards[0], 0.99)
    assert_allclose(jax.jit(agent.update)(learner, batch, KEY, CLOCK)[1], expected, atol=1e-5)


def test_munchausen_r2d2_takes_it_from_each_trained_step():
    settings = {"target": "munchausen", "munchausen_temperature": 0.5, "n_step": 1, "burn_in": 4}
    agent, learner, batch, rows, _ = test_r2d2.played(**settings)
    online, target = (np.array(test_r2d2.unrolled(agent, w, batch)) for w in learner[:2])
    step = rows.action[4:9], rows.reward[5:], 0.99 * ~rows.terminal[5:]
    expected = soft_errors(online[4:9], target[4:9], target[5:], *step) * rows.follows[5:]
    errors = jax.jit(agent.update)(learner, batch, KEY, CLOCK)[1]
    assert_allclose(errors[4:9], expected, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("head", NEW_HEADS)
def test_a_head_learns_the_distribution_of_a_gamble(head):
    """The one action that is tried pays −1 a quarter of the time, and otherwise 1."""
    settings = {"num_envs": 4, "batch_size": 64, "dense": 16, "head_dense": 16, "kappa": 0}
    settings |= {"learning_rate": 0.02, "final_learning_rate": 0, "learning_rate_steps": 1500}
    settings |= {"iqn_samples": 32, "iqn_policy_samples": 512, "iqn_cosines": 16}
    agent, learner = make(head=head, **FEW | settings)
    start = VECTORS.blank_step(4)._replace(frame=np.ones((4, 5), np.float32))
    end = start._replace(
        perceived=np.float32([-1, 1, 1, 1]), first=~start.first, terminal=start.first
    )
    memory, observe, learn = agent.init_memory(), jax.jit(agent.observe), jax.jit(agent.learn)
    for step in (start, end) * 4:
        memory = observe(memory, step, Decision(np.zeros(4, np.int32), None))
    for steps in range(1500):
        learner, memory, _ = learn(learner, memory, Clock(steps, 0).as_floats())
    outputs, q = predict(agent, learner.weights, start.frame[:1, None], Mode.EVALUATE)
    assert q[0, 0] == pytest.approx(0.5, abs=0.15)
    if head == "categorical":
        assert_allclose(special.softmax(outputs[0, 0])[[2, 6]], [0.25, 0.75], atol=0.05)
    elif head == "quantile":
        assert_allclose(outputs[0, 0], [-1] * 2 + [1] * 6, atol=0.1)
    elif head == "iqn":
        values, taus = outputs.values[0, 0], outputs.taus[0]
        clear = abs(taus - 0.25) > 0.1
        assert_allclose(values[clear], np.sign(taus - 0.25)[clear], atol=0.2)


@pytest.mark.parametrize(
    ("preset", "layer", "shape", "outputs"),
    [
        ("dqn-dopamine", ("torso", "dense0"), (512, 7744), 1),
        ("c51", ("torso", "dense0"), (512, 7744), 51),
        ("qr-dqn", ("torso", "dense0"), (512, 7744), 200),
        ("iqn", ("quantile_embedding",), (7744, 64), 1),
        ("rainbow", ("value_dense0",), (512, 3136), 51),
    ],
)
def test_the_baselines_have_their_published_networks(preset, layer, shape, outputs):
    params = Programs(Config.of(PRESETS[preset].settings)).learner_shape.weights.params
    assert params["action_output"]["kernel"].shape == (512, 6, outputs)
    assert functools.reduce(dict.get, layer, params)["kernel"].shape == shape


@pytest.mark.parametrize(
    ("optimism", "training", "action"),
    [(0, True, 0), (0.25, True, 0), (0.5, True, 1), (0.75, True, 2), (0.75, False, 0)],
)
def test_an_optimist_ignores_its_lowest_quantiles_only_to_act_in_training(
    optimism, training, action, monkeypatch
):
    agent, learner = make(head="quantile", quantiles=4, quantile_optimism=optimism)
    # Their means are 3, 2 and 1; of the top three 3, 2.7 and 1.7; of the top two 3, 4 and 2.5.
    quantiles = np.float32([[[3, 3, 3, 3], [0, 0, 4, 4], [-1, 0, 0, 5], [9, 9, 9, 9]]])
    forward = Forward(**dict.fromkeys(Forward._fields))
    forward = forward._replace(outputs=quantiles, legal=np.array([[True, True, True, False]]))
    monkeypatch.setattr(type(agent.network), "forward", lambda *_: forward)
    decision, _ = agent.step(learner.weights, (), Observation(None, None), KEY, training)
    assert decision.action == action
    assert_allclose(decision.preferences, [[3, 2, 1, -np.inf]])
