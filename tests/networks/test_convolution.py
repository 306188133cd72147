import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrl.networks import torso
from jaxrl.networks.config import Convolution, NetworkConfig
from jaxrl.networks.convolution import prefers_product
from jaxrl.networks.layers import Mode
from jaxrl.networks.network import Network

KEY = jax.random.PRNGKey(0)


@pytest.mark.parametrize(
    ("frame", "settings"),
    [
        ((19, 23), {"convs": "3@4/2,5@3/2"}),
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
        assert prefers_product((64, 42, 42, 1), Convolution(16, 6, 3)) == (backend == "cpu")
