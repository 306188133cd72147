"""The Impala torso, spectral normalisation and adaptive pooling, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from jaxrl import JaxrlError
from jaxrl.networks import QNetwork
from jaxrl.networks.config import NetworkConfig
from jaxrl.networks.layers import Mode
from jaxrl.networks.pooling import adaptive_max_pool
from jaxrl.networks.spectral_norm import spectral_normalize
from jaxrl.networks.torso import Torso
from jaxrl.shards import ALONE
from tests.helpers import KEY, mostly_slow

STACKS = np.random.default_rng(0).integers(256, size=(8, 2, 12, 9), dtype=np.uint8)


def windows(x, fill):
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=fill)
    return sliding_window_view(padded, (3, 3), (1, 2))


def numpy_impala(params, stacks, spectral):
    def conv(x, layer, normalize=False):
        kernel = np.float64(layer["kernel"])
        if normalize:
            kernel = kernel / np.linalg.norm(kernel.reshape(-1, kernel.shape[-1]), 2)
        return np.einsum("bhwcij,ijco->bhwo", windows(x, 0), kernel) + layer["bias"]

    x = stacks.transpose(0, 2, 3, 1) / 255
    for stage in (params[f"stage{i}"] for i in range(3)):
        x = windows(conv(x, stage["entry"]), -np.inf).max((4, 5))[:, ::2, ::2]
        for block in ("block0", "block1"):
            y = conv(x.clip(0), stage[f"{block}_first"], spectral)
            x = x + conv(y.clip(0), stage[f"{block}_second"], spectral)
    return x.clip(0).reshape(len(x), -1)


def small_torso(**settings):
    torso = Torso(NetworkConfig(impala=0.25, dense=(), **settings), True, ALONE)
    shapes = jax.eval_shape(lambda: torso.init(KEY, STACKS, Mode.ACT))["params"]
    rng = np.random.default_rng(1)
    params = jax.tree.map(lambda x: np.float32(0.2 * rng.normal(size=x.shape)), shapes)
    return lambda params: torso.apply({"params": params}, STACKS, Mode.ACT), params


@pytest.mark.parametrize("spectral", [False, True])
def test_the_torso_is_the_papers(spectral):
    apply, params = small_torso(spectral_norm=spectral, cpu_tuning=False)
    expected = numpy_impala(params, STACKS, spectral)
    assert expected.shape == (8, 2 * 2 * 8) and 0.2 < (expected > 0).mean() < 0.8
    assert_allclose(jax.jit(apply)(params), expected, atol=1e-3 * expected.max())


@pytest.mark.slow
def test_the_cpu_forms_give_the_same_features_and_gradient():
    def results(tuned):
        apply, params = small_torso(spectral_norm=True, cpu_tuning=tuned)
        return jax.jit(jax.value_and_grad(lambda params: jnp.sin(apply(params)).sum()))(params)

    jax.tree.map(lambda a, b: assert_allclose(a, b, 1e-3, 1e-3), results(True), results(False))


@pytest.mark.parametrize(
    ("layers", "features", "count"),
    [
        # (9 inputs + 1) outputs for each convolution.
        ({"impala": 1}, 11 * 11 * 32, 592 + 4 * 2320 + 4640 + 9 * 9248),
        ({"impala": 2, "adaptive_pool": 6}, 6 * 6 * 64, 1184 + 4 * 9248 + 18_496 + 9 * 36_928),
        ({"adaptive_pool": 3}, 3 * 3 * 64, 8224 + 32_832 + 36_928),
    ],
)
def test_the_sizes_on_atari(layers, features, count):
    network, stacks = QNetwork(4, **layers), np.zeros((1, 4, 84, 84), np.uint8)
    torso = jax.eval_shape(network.init, KEY, stacks)["torso"]
    assert torso.pop("dense0")["kernel"].shape == (512, features)
    assert sum(leaf.size for leaf in jax.tree.leaves(torso)) == count


def test_batch_norm_follows_each_stages_first_convolution():
    torso = Torso(NetworkConfig(impala=0.5, norm="batch", cpu_tuning=False), True, ALONE)
    stats = jax.eval_shape(lambda: torso.init(KEY, STACKS, Mode.LEARN))["batch_stats"]
    assert [layer["mean"].shape for layer in stats.values()] == [(8,), (16,), (16,)]


@pytest.mark.parametrize(("channels", "size"), mostly_slow([(64, 1e-3), (256, 30)], [(64, 1e-3)]))
def test_the_largest_singular_value_becomes_one(channels, size):
    # A random kernel is the hard case: its largest singular values are nearly equal.
    kernel = np.float32(size * np.random.default_rng(0).normal(size=(3, 3, channels, channels)))
    sigma = np.linalg.svd(kernel.reshape(-1, channels), compute_uv=False)[0]
    assert_allclose(spectral_normalize(kernel), kernel / sigma, rtol=2e-3)


def test_equal_singular_values_and_a_zero_kernel_are_safe():
    assert_allclose(spectral_normalize(3 * jnp.eye(512)), np.eye(512), atol=1e-5)
    assert not spectral_normalize(jnp.zeros((3, 3, 2, 2))).any()


def test_the_gradient_passes_through_the_singular_value():
    kernel, back = np.random.default_rng(0).normal(size=(2, 18, 5)).astype(np.float32)
    u, (sigma, *_), vt = np.linalg.svd(kernel)
    # Equation 9 of Miyato et al. (2018).
    expected = (back - (back * kernel).sum() / sigma * np.outer(u[:, 0], vt[0])) / sigma
    found = jax.grad(lambda w: (spectral_normalize(w) * back).sum())(kernel)
    assert_allclose(found, expected, atol=1e-5)


def test_adaptive_windows_overlap_where_the_side_does_not_divide():
    x = np.random.default_rng(0).normal(size=(20, 11, 4, 2)).astype(np.float32)
    rows = [(0, 2), (1, 4), (3, 6), (5, 8), (7, 10), (9, 11)]
    columns = [(0, 1), (0, 2), (1, 2), (2, 3), (2, 4), (3, 4)]
    expected = [[x[:, a:b, c:d].max((1, 2)) for c, d in columns] for a, b in rows]
    assert np.array_equal(adaptive_max_pool(x, 6), np.transpose(expected, (2, 0, 1, 3)))


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(JaxrlError, match=r"--spectral-norm .* needs --impala"):
        NetworkConfig(spectral_norm=True)
    with pytest.raises(ValueError, match="impala needs pictures"):
        QNetwork(2, impala=1).init(KEY, np.zeros((1, 1, 5), np.float32))
