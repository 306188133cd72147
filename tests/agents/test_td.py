import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrl import losses
from jaxrl.agents.config import ScaleConfig, TdConfig
from jaxrl.agents.td import Td
from jaxrl.replay.sampler import Window


def make(scale="none", scale_settings=None, **settings):
    return Td(TdConfig(**settings), ScaleConfig(scale=scale, **scale_settings or {}))


def window(rewards, terminal=None, real=None):
    steps = np.arange(len(rewards))
    real = steps < (len(rewards) if real is None else real)
    return Window(jnp.array([rewards * real], float), jnp.array([steps == terminal]), real[None])


def returns(td, window, bootstrap, won=False, stats=None):
    values = jnp.broadcast_to(jnp.array(bootstrap, float), (1, 1, td.scale.components))
    stats = td.scale.init() if stats is None else stats
    return td.returns(stats, window, jnp.array([won]), values, jnp.array([0]))[0]


def test_a_time_out_bootstraps_and_game_over_does_not():
    td = make(discount=0.9)
    assert returns(td, window([1]), 20) == pytest.approx(19)
    assert returns(td, window([1], terminal=0), 20) == 1


def test_a_short_window_is_discounted_by_its_own_length():
    td = make(discount=0.5, n_step=3)
    assert returns(td, window([1, 2, 50], real=2), 8) == 4
    assert returns(td, window([1, 2, 50], terminal=1), 8) == 2
    assert returns(td, window([1, 2, 4]), 8) == 4


def test_returns_agree_with_the_public_n_step_returns():
    rng, td = np.random.default_rng(0), make(discount=0.9, n_step=5)
    for _ in range(20):
        rewards, real, terminal = rng.normal(size=5), rng.integers(1, 6), rng.integers(10)
        discounts = 0.9 * (np.arange(real) != terminal)
        expected = losses.n_step_returns(rewards[:real], discounts, np.full(real, 3.0), 5)[0]
        assert_allclose(returns(td, window(rewards, terminal, real), 3), expected, atol=1e-5)


def test_only_the_clip_scale_clips():
    rewards = jnp.array([0.0, 7, 400, -3])
    assert make("clip").scale.split(rewards).ravel().tolist() == [0, 1, 1, -1]
    for name in ("none", "rescale", "popart", "spectral"):
        scale = make(name).scale
        assert scale.combine(scale.split(rewards)).tolist() == [0, 7, 400, -3]


def test_reward_limits_act_on_each_step():
    td = make(scale_settings={"reward_min": -2, "reward_max": 10}, discount=1, n_step=2)
    assert returns(td, window([400, -3]), 0) == 8


def test_each_outcome_has_its_discount_and_the_bootstrap_is_clamped():
    td = make(discount=0.5, won_discount=1, bootstrap_limit=0.95)
    assert returns(td, window([0]), 7, won=True) == pytest.approx(0.95)
    assert returns(td, window([0]), -7, won=False) == pytest.approx(-0.475)


def test_spectral_decomposes_each_reward_before_summing():
    td = make("spectral", {"frequencies": 3}, discount=0.5, n_step=2)
    assert returns(td, window([1, 4]), [0, 0, 2]).tolist() == [1.5, 0.5, 0.625]
    assert td.scale.encode(None, jnp.array([5.0, -5, 1])).tolist() == [2, -2, 1]
    assert td.q_values(None, jnp.array([[5.0, -5, 1]])).tolist() == [2 - 4 + 4]


def test_split_signs_keep_gains_and_losses_apart():
    td = make("spectral", {"frequencies": 2, "split_signs": True}, discount=1, n_step=2)
    result = returns(td, window([2, -3]), 0)
    assert result.tolist() == [1, 0.5, -1, -1]
    assert td.scale.combine(result) == -1


def test_quiet_frequencies_blend_in_their_full_return_when_it_is_known():
    settings = {"frequencies": 3, "monte_carlo_max": 0.8, "monte_carlo_sigma": 0.1}
    td = make("spectral", settings, discount=0.5)
    assert td.horizon == 10  # 0.5^10 < 0.001
    stats = losses.Moments(jnp.zeros(3), jnp.array([0.2, 0.05, 0.0]) ** 2, jnp.ones(3))
    # One step bootstraps to 0.5, the full return is 0.25, and the shares are 0, 0.5 and 0.8.
    ended = window([0, 0, 7, 7], terminal=2, real=3)
    assert_allclose(returns(td, ended, 1, stats=stats), [0.5, 0.375, 0.3], rtol=1e-6)
    assert_allclose(returns(td, window([0, 0, 7, 7], real=3), 1, stats=stats), 0.5)


def test_tabular_spectral_q_learning_equals_ordinary_q_learning():
    rng = np.random.default_rng(0)
    td = make("spectral", {"frequencies": 12}, discount=0.9)
    rewards = rng.choice([-300, -1, 0, 0.5, 6.5, 2000], (5, 3))
    following = rng.integers(5, size=(5, 3))
    plain, spectral = np.zeros((5, 3)), np.zeros((5, 3, 12), np.float32)
    for s, a in zip(rng.integers(5, size=300), rng.integers(3, size=300), strict=True):
        after, over = following[s, a], following[s, a] == 0
        plain[s, a] += 0.5 * (rewards[s, a] + 0.9 * ~over * plain[after].max() - plain[s, a])
        values = td.scale.decode(None, spectral[after][None])
        step = window([rewards[s, a]], terminal=0 if over else None)
        target = td.returns(
            None, step, jnp.array([False]), values, td.q_values(None, values).argmax(-1)
        )
        spectral[s, a] += 0.5 * (td.scale.encode(None, target)[0] - spectral[s, a])
    assert np.abs(plain).max() > 2000
    assert_allclose(td.q_values(None, spectral), plain, rtol=1e-4, atol=1e-3)


def fit(td, targets, weights=(1.0, 1.0)):
    outputs, actions = jnp.zeros((2, 1, 1)), jnp.zeros(2, int)
    targets, stats = jnp.array(targets, float)[:, None], losses.init_moments()
    return td.fit(
        td.scale.init(), stats, outputs, actions, targets, jnp.array(weights), jnp.ones(2, bool)
    )


def test_losses_and_importance_weights():
    assert fit(make(), [1, 3])[0] == 2.5
    assert fit(make(loss="huber"), [1, 3])[0] == 1.5
    assert fit(make(loss_weight=4), [1, 3])[0] == 1 + 9
    objective, result = fit(make(), [1, -3], weights=(1, 0.5))
    assert objective == (0.5 + 2.25) / 2
    assert result.errors.tolist() == [1, 3]


def test_squash_and_popart_divide_by_the_running_error():
    objective, result = fit(make("popart"), [1, 3])
    assert (result.loss, objective) == pytest.approx((2.5, 2.5 / (2 / 0.32)))
    assert fit(make("popart", {"normalize_error": False}), [1, 3])[0] == 2.5
    objective, result = fit(make("rescale"), [1e-6, 1e-6])
    assert objective / result.loss == pytest.approx(1e4)
