"""Each loss against rlax, or against its definition in float64."""

from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from numpy.testing import assert_allclose

from jaxrl import losses


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def exact_rescale(x, eps):
    x, eps = Decimal(float(x)), Decimal(eps)
    return float(((abs(x) + 1).sqrt() - 1).copy_sign(x) + eps * x)


def exact_unrescale(z, eps):
    z, eps = Decimal(float(z)), Decimal(eps)
    u = ((1 + 4 * eps * (abs(z) + 1 + eps)).sqrt() - 1) / (2 * eps)
    return float((u * u - 1).copy_sign(z))


@pytest.mark.parametrize("eps", [1e-3, 1e-2])
def test_rescaling_is_accurate_in_float32_over_thirteen_decades(eps):
    x = np.concatenate([np.logspace(-6, 7, 200), -np.logspace(-6, 7, 200)]).astype(np.float32)
    assert_allclose(losses.rescale(x, eps), [exact_rescale(v, eps) for v in x], rtol=1e-6)
    assert_allclose(losses.unrescale(x, eps), [exact_unrescale(v, eps) for v in x], rtol=1e-6)
    assert_allclose(losses.unrescale(losses.rescale(x, eps), eps), x, rtol=1e-5)


def test_rescaling_keeps_its_sign_and_slope_near_zero():
    assert losses.unrescale(1e-6) == pytest.approx(1.996e-6, rel=1e-4)
    assert losses.rescale(3) == pytest.approx(1.003)
    assert losses.unrescale(9.099) == pytest.approx(99)
    assert jax.grad(losses.rescale)(0.0) == pytest.approx(0.501)
    assert jax.grad(losses.unrescale)(0.0) == pytest.approx(1 / 0.501)
    assert losses.unrescale(1.0, eps=0.0) == 3


def test_rescaling_agrees_with_rlax_away_from_zero():
    x = jnp.array([-300.0, -7.0, 5.0, 1e4])
    assert_allclose(losses.rescale(x), rlax.signed_hyperbolic(x), rtol=1e-5)
    assert_allclose(losses.unrescale(x), rlax.signed_parabolic(x), rtol=1e-3)


def test_q_learning_agrees_with_rlax(rng):
    q, following, selector = normal(rng, 3, 20, 4) * 5
    data = (q, rng.integers(4, size=20), normal(rng, 20), rng.random(20, np.float32), following)
    assert_allclose(losses.q_learning(*data), jax.vmap(rlax.q_learning)(*data), atol=1e-5)
    expected = jax.vmap(rlax.double_q_learning)(*data, selector)
    assert_allclose(losses.double_q_learning(*data, selector), expected, atol=1e-5)


def test_rescaled_q_learning_agrees_with_rlax(rng):
    q, following, selector = normal(rng, 3, 20, 4) * 5
    actions, rewards, discounts = rng.integers(4, size=20), normal(rng, 20), np.full(20, 0.9, "f")
    expected = rlax.transformed_n_step_q_learning(
        q, actions, following, selector.argmax(-1), rewards, discounts, 1, True,
        rlax.SIGNED_HYPERBOLIC_PAIR,
    )  # fmt: skip
    errors = losses.double_q_learning(q, actions, rewards, discounts, following, selector, 1e-3)
    assert_allclose(errors, expected, atol=2e-3)  # rlax's inverse loses digits
    assert losses.q_learning([0.0], 0, 0.0, 1 / 33, [9.099], 1e-3) == pytest.approx(1.003)


def test_q_learning_moves_the_prediction_and_not_the_target():
    def loss(q, following):
        return 0.5 * losses.q_learning(q, 0, 0.0, 0.5, following) ** 2

    grads = jax.grad(loss, (0, 1))(jnp.array([1.0]), jnp.array([4.0]))
    assert [g.item() for g in grads] == [-1, 0]


def test_policy_losses_agree_with_rlax(rng):
    logits, actions, advantages = normal(rng, 20, 4), rng.integers(4, size=20), normal(rng, 20)
    ones, ratios = np.ones(20, np.float32), np.exp(normal(rng, 20))
    pairs = [
        (
            losses.policy_gradient_loss(logits, actions, advantages).mean(),
            rlax.policy_gradient_loss(logits, actions, advantages, ones),
        ),
        (losses.entropy_loss(logits).mean(), rlax.entropy_loss(logits, ones)),
        (
            losses.clipped_surrogate_loss(ratios, advantages, 0.1).mean(),
            rlax.clipped_surrogate_pg_loss(ratios, advantages, 0.1),
        ),
        (losses.value_loss(ratios, advantages), rlax.l2_loss(ratios, advantages)),
        (losses.huber(3 * advantages, 2.0), rlax.huber_loss(3 * advantages, 2.0)),
    ]
    for ours, theirs in pairs:
        assert_allclose(ours, theirs, rtol=1e-5)


def test_a_masked_action_has_a_finite_entropy_and_gradient():
    value, grad = jax.value_and_grad(losses.entropy_loss)(jnp.array([0.0, 0.0, -jnp.inf]))
    assert value == pytest.approx(-np.log(2))
    assert_allclose(grad, 0, atol=1e-7)


def test_sequence_priorities_mix_the_largest_and_the_mean_of_real_steps(rng):
    errors, mask = normal(rng, 6, 5), rng.random((6, 5)) > 0.3
    sizes = [np.abs(errors[mask[:, b], b].astype(float)) for b in range(5)]
    expected = [0.9 * size.max() + 0.1 * size.mean() for size in sizes]
    assert_allclose(losses.sequence_priorities(errors, mask=mask), expected, rtol=1e-6)


def test_importance_weights_are_applied_and_never_broadcast():
    weights = losses.importance_weights(np.array([1, 4]) / 5, 0.5)
    assert weights.tolist() == [1, 0.5]
    assert losses.weighted_mean([1.0, 3.0], weights) == 1.25
    with pytest.raises(ValueError, match="shape"):
        losses.weighted_mean([[1.0], [3.0]], weights)


def test_moments_are_debiased_running_means_of_y_and_its_square(rng):
    moments, first, second = losses.init_moments((2,)), 0.0, 0.0
    for k in range(1, 30):
        targets, mask = normal(rng, 3, 4, 2) * k + k, rng.random((3, 4)) > 0.2
        moments = losses.update_moments(moments, targets, 0.05, mask)
        real = targets[mask].astype(float)
        first, second = 0.95 * first + 0.05 * real.mean(0), 0.95 * second + 0.05 * (real**2).mean(0)
        mean, square = first / (1 - 0.95**k), second / (1 - 0.95**k)
        assert_allclose(moments.mean, mean, rtol=1e-4)
        assert_allclose(moments.variance, square - mean**2, rtol=1e-4)


def test_a_wholly_masked_batch_changes_no_statistic():
    moments = losses.update_moments(losses.init_moments(), [1.0, 3.0])
    assert losses.update_moments(moments, [9.0], mask=[False]) == moments


def test_popart_predictions_do_not_jump():
    old, new = losses.init_moments(), losses.Moments(10.0, 4.999**2, 1.0)
    kernel, bias = losses.popart_preserve([[2.0]], [1.0], old, new)
    assert (kernel.item(), bias.item()) == pytest.approx((0.4, -1.8))
    assert losses.popart_unnormalize(new, kernel[0] + bias).item() == pytest.approx(3)


def test_popart_agrees_with_rlax(rng):
    kernel, bias = normal(rng, 5, 3), normal(rng, 3)
    old, new = (losses.update_moments(losses.init_moments((3,)), normal(rng, 8, 3)) for _ in "ab")
    states = [rlax.PopArtState(m.mean, losses.popart_sigma(m), None) for m in (old, new)]
    theirs = rlax.pop({"w": kernel, "b": bias}, *states)
    ours = losses.popart_preserve(kernel, bias, old, new)
    assert_allclose(ours[0], theirs["w"], rtol=1e-5)
    assert_allclose(ours[1], theirs["b"], rtol=1e-5)
    expected = rlax.normalize(states[1], bias, jnp.arange(3))
    assert_allclose(losses.popart_normalize(new, bias), expected, rtol=1e-5)


def test_constant_targets_of_a_million_keep_sigma_finite_and_positive():
    def step(moments, _):
        moments = losses.update_moments(moments, jnp.full(32, 1e6))
        return moments, losses.popart_sigma(moments)

    moments, sigmas = jax.lax.scan(step, losses.init_moments(), length=20_000)
    assert moments.mean == 1e6
    assert_allclose(sigmas, 1e-3)


def test_spectral_decomposition_matches_the_worked_examples():
    parts = losses.spectral_decompose([4, 6.5, -10, 0], 4)
    assert parts.tolist() == [[1, 1, 0.25, 0], [1, 1, 0.875, 0], [-1, -1, -1, -0.375], [0] * 4]


@pytest.mark.parametrize("base", [1.0, 2.0, 3.0])
def test_spectral_decomposition_is_undone_until_it_saturates(rng, base):
    largest = sum(base**i for i in range(12))
    rewards = np.append(rng.uniform(-1, 1, 100) ** 5, [1, 2]) * largest
    back = losses.spectral_recompose(losses.spectral_decompose(rewards, 12, base), base)
    assert_allclose(back, np.minimum(rewards, largest), rtol=1e-5)


def test_spectral_decomposition_is_exact_up_to_a_perfect_game():
    assert losses.spectral_recompose(losses.spectral_decompose(2**21 - 1)) == 2_097_151


def test_each_frequency_is_debiased_from_its_own_first_return():
    moments = losses.init_moments((3,))
    for targets in ([[1, 0, 0], [0, 0, 0]], [[0, 1, 0], [0, -1, 0]], [[0, 0, 0], [0, 0, 0]]):
        moments = losses.spectral_update(moments, targets, 0.5)
    assert moments.updates.tolist() == [3, 2, 0]
    # The batches weigh 1/7, 2/7 and 4/7 for frequency 0, and 1/3 and 2/3 for frequency 1.
    assert_allclose(moments.variance, [1 / 14 - 1 / 196, 1 / 3, 0], rtol=1e-5)
    assert_allclose(losses.spectral_weights(moments), [196 / 13, 3, 0.0316**-2], rtol=1e-5)


def test_spectral_weights_reach_the_trunk_and_not_the_head(rng):
    features, kernel, targets = normal(rng, 6, 5), normal(rng, 5, 3), normal(rng, 6, 3)
    weights = np.array([1000, 4, 0.5], np.float32)

    def loss(features, kernel):
        values = features @ losses.spectral_unweight(kernel, weights)
        return losses.spectral_loss(values, targets, weights).mean()

    trunk, head = jax.grad(loss, (0, 1))(features, kernel)
    errors = features.astype(float) @ kernel - targets
    assert_allclose(trunk, (weights * errors) @ kernel.T / 6, rtol=1e-4)
    assert_allclose(head, features.T @ errors / 6, rtol=1e-4)
