"""Running one function on slices of a batch, two at a time, on a CPU core each.

XLA splits each operation among the cores, which then often wait for each other. It would run
independent chains of operations side by side, but it lets one chain reuse the other's buffers, so
they take turns. Here every buffer is held until both chains have ended.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxrl.networks.fusion import ACTIVATIONS, hold

_CHAINS = 2


def map_slices(function: Callable, params: Any, fixed: Any, x: jax.Array, size: int) -> jax.Array:
    """function(params, fixed, x) for x [B, ...], computed `size` rows at a time.

    Only `params` has a gradient, which recomputes all but the function's `ACTIVATIONS`. For speed,
    the function must fence each large array that it writes out.
    """

    def together(slices: jax.Array) -> jax.Array:
        return jnp.concatenate(_abreast(function, params, [(fixed, part) for part in slices]))

    padded = jnp.pad(x, [(0, -len(x) % (_CHAINS * size))] + [(0, 0)] * (x.ndim - 1))
    policy = jax.checkpoint_policies.save_only_these_names(ACTIVATIONS)
    together = jax.checkpoint(together, prevent_cse=False, policy=policy)
    y = jax.lax.map(together, padded.reshape(-1, _CHAINS, size, *x.shape[1:]))
    return y.reshape(len(padded), *y.shape[2:])[: len(x)]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _abreast(function: Callable, params: Any, parts: list[tuple]) -> list[jax.Array]:
    # Differentiating opens up any custom rules, and so shows the fences within them.
    return hold(*_each(lambda part: _linearize(function, params, part)[0], parts))


def _forward(function: Callable, params: Any, parts: list[tuple]) -> tuple[list, tuple]:
    results, scratch = _each(functools.partial(_linearize, function, params), parts)
    outputs, pulls = zip(*results, strict=True)
    return hold(list(outputs), scratch), pulls


def _backward(_: Callable, pulls: tuple, backs: list[jax.Array]) -> tuple[Any, None]:
    grads, scratch = _each(lambda pair: pair[0](pair[1])[0], list(zip(pulls, backs, strict=True)))
    grads = hold(grads, [*scratch, *jax.tree.leaves(pulls)])
    return jax.tree.map(lambda *each: functools.reduce(jnp.add, each), *grads), None


_abreast.defvjp(_forward, _backward)


def _linearize(function: Callable, params: Any, part: tuple) -> tuple[jax.Array, Callable]:
    return jax.vjp(lambda params: function(params, *part), params)


def _each(function: Callable, parts: Sequence) -> tuple[list, list[jax.Array]]:
    """The function of each part, and all the fenced arrays that went into those."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(parts[0])
    jaxpr, count = traced.jaxpr, len(traced.out_avals)
    needed, fenced = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
            if equation.primitive.name == "cond":
                fenced += equation.outvars
    jaxpr = jaxpr.replace(
        outvars=[*jaxpr.outvars, *fenced], debug_info=jaxpr.debug_info.with_unknown_names()
    )
    run = core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, traced.consts))
    flats = [run(*jax.tree.leaves(part)) for part in parts]
    results = [jax.tree.unflatten(jax.tree.structure(shapes), flat[:count]) for flat in flats]
    return results, [array for flat in flats for array in flat[count:]]
