import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from jaxrl.networks.cpu import fusion, sparse


@pytest.mark.parametrize("serial", [True, False])
@pytest.mark.parametrize(
    "shape", [(3, 2, 5, 4), (16, 64, 40, 32), (4, 64, 32, 200), (2, 32, 64, 1100), (1, 64, 64, 9)]
)
def test_a_spread_product_is_the_product(shape, serial, monkeypatch):
    monkeypatch.setattr(fusion, "_SERIAL_STACKS", serial)
    monkeypatch.setattr(fusion, "_LEAST_SHARED", 0)
    count, rows, depth, columns = shape
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(count, rows, depth)), rng.normal(size=(count, depth, columns))
    found = jax.jit(lambda a, b: fusion.stacked_product(a, b))(left, right)  # a new trace
    assert_allclose(found, left @ right, atol=1e-4)


def test_a_fenced_relu_has_relus_values_and_gradient():
    x = jnp.array([[-2.0, 0.0], [0.5, 3.0]])
    y, pull = jax.vjp(fusion.fenced_relu, x)
    assert_array_equal(y, [[0, 0], [0.5, 3]])
    assert_array_equal(*pull(jnp.array([[1.0, 2.0], [3.0, 4.0]])), [[0, 0], [3, 4]])


def test_a_fence_outlives_the_compiler():
    def branches(function):
        return jax.jit(function).lower(jnp.ones((8, 8))).compile().as_text().count("conditional(")

    assert branches(lambda x: jnp.cos(fusion.fence(jnp.sin(x)))) == 1


@pytest.mark.parametrize("batch", [3, sparse.LEAST_VECTOR])
def test_sparse_factors_multiply_as_dense_ones_do(batch):
    rng = np.random.default_rng(0)
    first, second = (rng.normal(size=s) * (rng.random(s) < 0.4) for s in ((7, 5), (6, 7)))
    first[0] = second[-1] = second[:, 2] = 0  # rows with no terms, either way round
    factors, x, back = [csr_array(first), csr_array(second)], *rng.normal(size=(2, 6, batch))
    assert_allclose(sparse.multiply(factors, jnp.array(x[:5])), second @ first @ x[:5], atol=1e-5)
    found = sparse.multiply(sparse.transposed(factors), jnp.array(back))
    assert_allclose(found, first.T @ second.T @ back, atol=1e-5)
