import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrl.networks import convolution, torso, winograd
from jaxrl.networks.config import NetworkConfig
from jaxrl.networks.convolution import prefers_product, slice_size
from jaxrl.networks.layers import Mode
from jaxrl.networks.network import Network

KEY = jax.random.PRNGKey(0)


@pytest.mark.parametrize(
    ("frame", "settings"),
    [
        ((19, 23), {"convs": "3@4/2,5@3/2"}),
        ((9, 8), {"convs": "3@4/2", "pixels": "centered"}),
        ((14, 15, 3), {"convs": "3@2/1,2@2/3", "norm": "batch"}),
    ],
)
def test_the_matrix_product_is_xlas_convolution_and_has_its_gradient(frame, settings, monkeypatch):
    stacks = np.random.default_rng(0).integers(256, size=(5, 2, *frame), dtype=np.uint8)
    network = Network(NetworkConfig(dense=6, init="he", **settings), True, 3)
    params, stats = jax.jit(network.create)(KEY, stacks)

    def results(product):
        def loss(params):
            seen = network.run(params, stats, stacks, Mode.LEARN, KEY)
            return jnp.sin(9 * seen.outputs).sum(), seen

        monkeypatch.setattr(torso, "prefers_product", lambda *_: product)
        program = jax.jit(jax.grad(loss, has_aux=True))
        assert ("conv_general" in str(program.trace(params).jaxpr)) != product
        return program(params)

    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=2e-4), results(True), results(False))


def test_other_backends_keep_their_own_convolution(monkeypatch):
    for backend in ("cpu", "gpu", "tpu"):
        monkeypatch.setattr(jax, "default_backend", lambda name=backend: name)
        assert prefers_product(64) == (backend == "cpu")
        assert slice_size((5120, 4, 84, 84)) == (32 if backend == "cpu" else None)


@pytest.mark.parametrize(
    ("side", "stride", "tile"),
    [(8, 4, 4), (4, 2, 3), (3, 1, 4), (3, 2, 5), (2, 3, 2), (5, 1, 2), (5, 3, 1), (2, 3, 1)],
)
def test_winograds_form_is_the_sum_over_windows_and_has_its_gradient(side, stride, tile):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(3, 27, 22, 2)), rng.normal(size=(side, side, 3, 4))
    windows = np.lib.stride_tricks.sliding_window_view(x, (side, side), (1, 2))
    windows = windows[:, ::stride, ::stride]
    y = np.einsum("chwbij,ijco->ohwb", windows, kernel)
    back, to_x = rng.normal(size=y.shape), np.zeros_like(x)
    for h, w in np.ndindex(y.shape[1:3]):
        part = np.einsum("ob,ijco->cijb", back[:, h, w], kernel)
        to_x[:, h * stride :, w * stride :][:, :side, :side] += part

    @jax.jit
    def ours(x, kernel, back):
        y, pull = jax.vjp(lambda *inputs: winograd.convolve(*inputs, stride, tile), x, kernel)
        return y, *pull(back)

    exact = y, to_x, np.einsum("chwbij,ohwb->ijco", windows, back)
    for found, right in zip(ours(x, kernel, back), exact, strict=True):
        assert_allclose(found, right, atol=1e-5 * abs(right).max())


def test_the_nature_network_takes_fewer_multiplications_on_a_cpu():
    network, stacks = (
        Network(NetworkConfig(dense=()), True, 1),
        jnp.zeros((256, 4, 84, 84), "uint8"),
    )
    params, stats = jax.eval_shape(network.create, KEY, stacks)
    run = jax.jit(lambda params: network.run(params, stats, stacks, Mode.ACT, KEY).outputs)
    plain = 2 * (400 * 256 * 32 + 81 * 512 * 64 + 49 * 576 * 64)
    assert run.lower(params).cost_analysis()["flops"] / 256 < 0.72 * plain


@pytest.mark.parametrize("mode", [Mode.LEARN, Mode.BOOTSTRAP])
@pytest.mark.parametrize("settings", [{"pixels": "foreground"}, {"norm": "batch"}])
def test_slicing_a_huge_batch_changes_nothing(settings, mode, monkeypatch):
    stacks = np.random.default_rng(0).integers(256, size=(19, 2, 9, 9), dtype=np.uint8)
    network = Network(NetworkConfig(convs="3@4/2", dense=6, init="he", **settings), True, 3)
    params, stats = jax.jit(network.create)(KEY, stacks[:1])

    def results():
        def loss(params):
            seen = network.run(params, stats, stacks, mode, KEY)
            return jnp.sin(seen.outputs).sum(), seen

        program = jax.jit(jax.grad(loss, has_aux=True))
        return "scan" in str(program.trace(params).jaxpr), program(params)

    _, whole = results()
    monkeypatch.setattr(convolution, "_MOST_PIXELS", 0)
    monkeypatch.setattr(convolution, "_SLICE", 8)
    sliced, parts = results()
    assert sliced != ("norm" in settings and mode is Mode.LEARN)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-4), whole, parts)


def test_the_gradient_of_a_sliced_batch_repeats_no_product(monkeypatch):
    network, stacks = Network(NetworkConfig(), True, 1), jnp.zeros((128, 4, 84, 84), "uint8")
    params, stats = jax.eval_shape(network.create, KEY, stacks)

    def products():
        def loss(params):
            return network.run(params, stats, stacks, Mode.LEARN, KEY).outputs.sum()

        text = jax.jit(jax.grad(loss)).lower(params).as_text()
        return "stablehlo.while" in text, len(re.findall(r"dot_general.*batching_dims", text))

    # Three layers forward, three kernels' gradients, and two layers' inputs.
    assert products() == (False, 8)
    monkeypatch.setattr(convolution, "_MOST_PIXELS", 0)
    assert products() == (True, 2 * 8)  # two slices at a time
