import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrl.networks.abreast import map_slices
from jaxrl.networks.fusion import fence


def layer(weights, shift, x):
    fence(jnp.zeros((5, 5)))  # used by nothing, so it must not be held
    return fence(jnp.tanh(fence(x @ weights) + shift))


@pytest.mark.parametrize("rows", [3, 8, 21])
def test_slices_give_the_whole_batchs_values_and_gradient(rows):
    rng = np.random.default_rng(0)
    x, weights, back = (rng.normal(size=shape) for shape in ((rows, 3), (3, 2), (rows, 2)))
    y = np.tanh(x @ weights + 0.5)

    @jax.jit
    def ours(weights):
        found, pull = jax.vjp(lambda w: map_slices(layer, w, 0.5, x, 4), weights)
        return found, map_slices(layer, weights, 0.5, x, 4), *pull(jnp.array(back))

    for found, right in zip(ours(weights), (y, y, x.T @ (back * (1 - y**2))), strict=True):
        assert_allclose(found, right, atol=1e-5)


def test_both_chains_buffers_are_held_in_the_compiled_program():
    program = jax.jit(lambda weights, x: map_slices(layer, weights, 0.5, x, 4))
    text = program.lower(jnp.ones((3, 2)), jnp.ones((16, 3))).compile().as_text()
    held = [found.count("f32[4,2]") for found in re.findall(r"= \((.*?)\) tuple\(", text)]
    assert max(held) >= 4  # two fences in each of two chains
    assert "f32[5,5]" not in text
