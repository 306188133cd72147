"""What every exported function promises: transformations, shape checks and stopped gradients."""

import inspect
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import losses
from tests.helpers import python

rng = np.random.default_rng(0)
X, Q, V, K = (rng.uniform(0.5, 2, s).astype("f") for s in [(4, 4), (4, 4, 4), (5, 4), 4])
A = rng.integers(4, size=(4, 4))
Z = np.float32([0, 1, 2, 3])
ONE, EACH = losses.Moments(*np.float32([1, 2, 3])), losses.Moments(K, K + 1, K)


class Case(NamedTuple):
    arguments: tuple
    learned: tuple = ()
    """The arguments that a gradient may reach."""
    free: tuple = ()
    """The arguments that may have any rank."""
    static: tuple = ()


CASES = {
    "n_step_returns": Case((X, X, X), static=(2,)),
    "lambda_returns": Case((X, X, X, X)),
    "gae": Case((X, X, V, X)),
    "vtrace": Case((X, X, V, X, X)),
    "q_learning": Case((Q, A, X, X, Q + 1), learned=(0,)),
    "double_q_learning": Case((Q, A, X, X, Q + 1, -Q), learned=(0,)),
    "n_step_transition": Case((X, X)),
    "n_step_q_learning": Case((Q, A, Q, Q, Q + 1, Q / 4), learned=(0,)),
    "greedy_policy": Case((Q,), free=(0,)),
    "munchausen": Case((Q, A, X, Q + 1)),
    "categorical_projection": Case((X, X, Z)),
    "categorical_q_learning": Case((Q, A[0], K, K, Q + 1, X, Z), learned=(0,)),
    "hl_gauss_loss": Case((X, K, Z), learned=(0,)),
    "quantile_loss": Case((X, X / 2, X + 1), learned=(0,)),
    "quantile_q_learning": Case((Q, X / 2, A[0], K, K, Q + 1, X), learned=(0,)),
    "huber": Case((X,), (0,), (0,)),
    "rescale": Case((X,), (0,), (0,)),
    "unrescale": Case((X,), (0,), (0,)),
    "sequence_priorities": Case((X,), free=(0,)),
    "importance_weights": Case((K, np.float32(0.5))),
    "weighted_mean": Case((X, X), (0,)),
    "policy_gradient_loss": Case((Q, A, X), (0,)),
    "entropy_loss": Case((Q,), (0,), (0,)),
    "value_loss": Case((X, X + 1), (0,)),
    "clipped_surrogate_loss": Case((X, X), (0,)),
    "update_moments": Case((EACH, X)),
    "popart_sigma": Case((ONE,)),
    "popart_normalize": Case((EACH, X)),
    "popart_unnormalize": Case((EACH, X), (1,)),
    "popart_preserve": Case((X, K, ONE, ONE), (0, 1)),
    "spectral_decompose": Case((X,), (0,), (0,)),
    "spectral_recompose": Case((X,), (0,), (0,)),
    "spectral_update": Case((EACH, X)),
    "spectral_weights": Case((EACH,)),
    "spectral_loss": Case((X, X + 1, K), (0,)),
    "spectral_unweight": Case((X, K), (0,)),
}


def bound(name):
    return lambda *arguments: getattr(losses, name)(*arguments, *CASES[name].static)


def test_every_function_has_a_case_and_an_example():
    functions = {name for name in losses.__all__ if inspect.isfunction(getattr(losses, name))}
    assert functions == {*CASES, "init_moments"}
    assert all(">>>" in getattr(losses, name).__doc__ for name in functions)


@pytest.mark.parametrize("name", CASES)
def test_works_under_jit_vmap_and_scan(name):
    function, arguments = bound(name), CASES[name].arguments
    twice = jax.tree.map(lambda x: np.stack([x, x]), arguments)
    results = (
        jax.jit(jax.vmap(function))(*twice),
        jax.lax.scan(lambda _, each: (None, function(*each)), None, twice)[1],
    )
    for result in results:
        for got, want in zip(*map(jax.tree.leaves, (result, function(*arguments))), strict=True):
            np.testing.assert_allclose(got[1], want, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_gradients_reach_predictions_and_no_target(name):
    def total(arguments):
        return sum(jnp.square(leaf).sum() for leaf in jax.tree.leaves(bound(name)(*arguments)))

    grads = jax.jit(jax.grad(total, allow_int=True))(CASES[name].arguments)
    moved = [
        any(leaf.dtype == np.float32 and leaf.any() for leaf in jax.tree.leaves(grad))
        for grad in grads
    ]
    assert tuple(np.flatnonzero(moved)) == CASES[name].learned


@pytest.mark.parametrize("name", CASES)
def test_a_wrong_rank_raises(name):
    case = CASES[name]
    for i, argument in enumerate(case.arguments):
        if i not in case.free and not isinstance(argument, losses.Moments):
            arguments = [*case.arguments[:i], argument[..., None], *case.arguments[i + 1 :]]
            with pytest.raises(ValueError, match="shape"):
                bound(name)(*arguments)


def test_importing_loads_jax_alone_and_starts_no_backend():
    result = python(
        "-c",
        "import sys, jaxrl.losses, jax._src.xla_bridge as bridge\n"
        "heavy = {'flax', 'optax', 'envpool', 'ale_py', 'gymnasium', 'matplotlib', 'orbax'}\n"
        "print(heavy & set(sys.modules), bridge.backends_are_initialized())",
    )
    assert result.stdout == "set() False\n", result.stderr
