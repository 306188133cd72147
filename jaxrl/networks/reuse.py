"""Taking a gradient from an earlier forward pass, made with the same weights and pictures.

The earlier pass *keeps* each hidden layer's activations, [..., B]. The later one is given them,
and the compiler then drops the products that it would have made them with.
"""

from collections.abc import Callable

import flax.linen as nn
import jax

from jaxrl.networks.config import NetworkConfig
from jaxrl.networks.convolution import prefers_product, slice_size

KEPT = "kept"
"""The Flax collection."""


def reusable(config: NetworkConfig, batch: int, whole: tuple[int, ...]) -> bool:
    """Whether passes of `batch` pictures can stand in for one over all [N, stack, *frame]."""
    convolves = config.torso == "standard" and bool(config.convs)
    # These two move their statistics before they learn, which changes the activations.
    steady = config.norm != "batch" and config.pixels != "foreground"
    return convolves and steady and prefers_product(batch) and not slice_size(whole)


def through(
    module: nn.Module, name: str, x: jax.Array, activate: Callable = lambda x: x
) -> jax.Array:
    """`activate(x)`, kept or recalled if the pass asks. Activating twice must change nothing."""
    if module.has_variable(KEPT, name):
        return activate(_recall(x, module.get_variable(KEPT, name)))
    y = activate(x)
    if module.is_mutable_collection(KEPT) and not module.is_initializing():
        module.put_variable(KEPT, name, y)
    return y


@jax.custom_jvp
def _recall(x: jax.Array, known: jax.Array) -> jax.Array:
    """The value of `known`, with the derivative of x."""
    return known


_recall.defjvp(lambda primals, tangents: (primals[1], tangents[0]))
