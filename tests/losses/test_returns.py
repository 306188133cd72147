import jax
import numpy as np
import pytest
import rlax
from numpy.testing import assert_allclose

from jaxrl import losses


def rollout(seed, shape=(9,)):
    rng = np.random.default_rng(seed)
    rewards = rng.normal(size=shape).astype(np.float32)
    discounts = (0.9 * (rng.random(shape) > 0.2)).astype(np.float32)
    values = rng.normal(size=(shape[0] + 1, *shape[1:])).astype(np.float32)
    return rewards, discounts, values, np.exp(rng.normal(size=shape)).astype(np.float32)


# Each as a function of (rewards, discounts, values with T + 1 rows, ratios, truncated).
RETURNS = {
    "n_step": lambda r, d, v, p, cut: losses.n_step_returns(r, d, v[1:], 3, cut),
    "lambda": lambda r, d, v, p, cut: losses.lambda_returns(r, d, v[1:], 0.8, cut),
    "gae": lambda r, d, v, p, cut: losses.gae(r, d, v, 0.8, cut),
    "vtrace": lambda r, d, v, p, cut: losses.vtrace(r, d, v, p, 0.8, cut).targets,
    "vtrace_advantages": lambda r, d, v, p, cut: losses.vtrace(r, d, v, p, 0.8, cut).advantages,
}
ORACLES = {
    "n_step": lambda r, d, v, p: rlax.n_step_bootstrapped_returns(r, d, v[1:], 3),
    "lambda": lambda r, d, v, p: rlax.lambda_returns(r, d, v[1:], 0.8),
    "gae": lambda r, d, v, p: rlax.truncated_generalized_advantage_estimation(r, d, 0.8, v),
    "vtrace": lambda r, d, v, p: v[:-1] + rlax.vtrace(v[:-1], v[1:], r, d, p, 0.8),
    "vtrace_advantages": lambda r, d, v, p: (
        rlax.vtrace_td_error_and_advantage(v[:-1], v[1:], r, d, p, 0.8).pg_advantage
    ),
}


@pytest.mark.parametrize("name", RETURNS)
def test_agrees_with_rlax_over_two_batch_axes(name):
    data = rollout(0, (9, 4, 5))
    oracle = jax.vmap(jax.vmap(ORACLES[name], 1, 1), 1, 1)
    assert_allclose(RETURNS[name](*data, None), oracle(*data), atol=1e-5)


@pytest.mark.parametrize("name", RETURNS)
def test_two_games_in_one_rollout_equal_the_games_apart(name):
    r, d, v, p = rollout(1)
    d[:] = 0.9
    together = RETURNS[name](r, d, v, p, np.arange(9) == 3)
    assert_allclose(together[:4], RETURNS[name](r[:4], d[:4], v[:5], p[:4], None), atol=1e-6)
    assert_allclose(together[5:], RETURNS[name](r[5:], d[5:], v[5:], p[5:], None), atol=1e-6)


@pytest.mark.parametrize(("discount", "timed_out", "target"), [(0.9, True, 19), (0.0, False, 1)])
def test_a_time_out_bootstraps_from_its_own_last_frame(discount, timed_out, target):
    r, d, cut = [1.0, 0.0], [discount, 0.9], [timed_out, False]
    assert losses.n_step_returns(r, d, [20.0, 100.0], 2, cut)[0] == pytest.approx(target)
    assert losses.lambda_returns(r, d, [20.0, 100.0], 1.0, cut)[0] == pytest.approx(target)
    assert losses.gae(r, d, [0.0, 20.0, 100.0], 1.0, cut)[0] == pytest.approx(target)


@pytest.mark.parametrize(("discount", "timed_out", "target"), [(0.5, True, 4), (0.0, False, 2)])
def test_a_short_window_is_not_over_discounted(discount, timed_out, target):
    returns = losses.n_step_returns(
        [1, 2, 50], [0.5, discount, 0.5], [0, 8, 50], 3, truncated=[False, timed_out, False]
    )
    assert returns[0] == target


def test_the_lambda_return_starts_at_the_last_step():
    assert losses.lambda_returns([0, 0], [1, 1], [2, 10], 0.5).tolist() == [6, 10]


def test_lambda_may_vary_with_time():
    r, d, v, p = rollout(2)
    lambdas = np.minimum(p, 1)
    expected = rlax.lambda_returns(r, d, v[1:], lambdas)
    assert_allclose(losses.lambda_returns(r, d, v[1:], lambdas), expected, atol=1e-5)


def test_on_policy_vtrace_is_the_n_step_return():
    r, d, v, _ = rollout(3, (40, 2))
    targets = losses.vtrace(r, d, v, np.ones_like(r)).targets
    assert_allclose(targets, losses.n_step_returns(r, d, v[1:], 100), atol=1e-5)


def test_a_window_of_no_steps_is_refused():
    with pytest.raises(ValueError, match="at least 1"):
        losses.n_step_returns([1.0], [1.0], [1.0], 0)
