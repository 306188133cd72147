"""The invertible rescaling of values (Pohlen et al. 2018).

The textbook forms subtract nearly equal numbers near zero. These are rationalised, and
multiply by the argument itself and not by its sign, so the gradient at zero is right too.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl.losses._shapes import floats


def rescale(x: ArrayLike, eps: float = 1e-3) -> jax.Array:
    """h(x) = sign(x) (sqrt(|x| + 1) − 1) + ε x, element by element for any shape.

    >>> round(float(rescale(3.0)), 6)
    1.003
    """
    x = floats(x)
    return x / (jnp.sqrt(jnp.abs(x) + 1) + 1) + eps * x


def unrescale(z: ArrayLike, eps: float = 1e-3) -> jax.Array:
    """h⁻¹(z) = sign(z) (u² − 1), u = (sqrt(1 + 4ε(|z| + 1 + ε)) − 1) / 2ε, for any shape.

    >>> round(float(unrescale(9.099)), 3)
    99.0
    """
    z = floats(z)
    # w = u − 1 is the positive root of ε w² + (1 + 2ε) w = |z|, and u² − 1 = w (w + 2).
    linear = 1 + 2 * eps
    signed_w = 2 * z / (linear + jnp.sqrt(linear**2 + 4 * eps * jnp.abs(z)))
    return signed_w * (jnp.abs(signed_w) + 2)
