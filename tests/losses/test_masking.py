"""A discount of 0 hides whatever follows, and statistics keep their type under scan."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import losses

# The second of three steps ends its game, so the returns are 1 + ½ · 2 and 2.
STEPS = [1.0, 2.0, 0.0], [0.5, 0.0, 0.0]
ENDINGS = {
    "n_step_returns": (lambda x: losses.n_step_returns(*STEPS, [0, x, x], 3)[:2], [2, 2]),
    "lambda_returns": (lambda x: losses.lambda_returns(*STEPS, [0, x, x], 1.0)[:2], [2, 2]),
    "gae": (lambda x: losses.gae(*STEPS, [0, 0, x, x], 1.0)[:2], [2, 2]),
    "vtrace": (lambda x: np.array(losses.vtrace(*STEPS, [0, 0, x, x], [1] * 3))[:, :2], 2),
    "q_learning": (lambda x: losses.q_learning([0.25, 0], 0, 1.0, 0.0, [x, x]), 0.75),
    "rescaled": (lambda x: losses.q_learning([0.0, 0], 0, 3.0, 0.0, [x, x], 1e-3), 1.003),
    "munchausen": (lambda x: losses.munchausen([0.0, x], 0, 0.0, [x, x])[1], 0),
    "quantile": (lambda x: losses.quantile_q_learning([[0.0]], [0.5], 0, 1, 0, [[x]], [1]), 0.25),
    "categorical": (
        lambda x: losses.categorical_q_learning([[0.0, 0]], 0, 1, 0, [[x, x]], [1], [0, 1]),
        np.log(2),
    ),
}


@pytest.mark.parametrize("masked", [-np.inf, float(np.finfo(np.float32).min)])
@pytest.mark.parametrize("name", ENDINGS)
def test_at_an_ending_the_target_is_the_reward_alone(name, masked):
    function, expected = ENDINGS[name]
    np.testing.assert_allclose(function(masked), expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_statistics_can_be_carried_by_a_scan_with_x64_on(dtype):
    def step(both, rewards):
        parts = losses.spectral_decompose(rewards, 2)
        return (losses.update_moments(both[0], rewards), losses.spectral_update(both[1], parts)), ()

    with jax.enable_x64(True):
        start = losses.init_moments(), losses.init_moments((2,))
        (plain, spectral), _ = jax.lax.scan(step, start, jnp.full((2, 3), 2, dtype))
        assert (plain.mean.tolist(), spectral.mean.tolist()) == (2, [1, 0.5])
