"""PopArt (van Hasselt et al. 2016): the network predicts f, and Q = σ f + μ.

Per update: form the targets, `update_moments`, `popart_preserve` the last layer, and only then
regress f on `popart_normalize(moments, targets)`.
"""

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jax.typing import ArrayLike

from jaxrl.losses._shapes import floats, shaped, with_axis
from jaxrl.losses.moments import Moments


def popart_sigma(moments: Moments) -> jax.Array:
    """σ = sqrt(variance) + 0.001, or 1 before the first update, in the statistics' shape.

    >>> round(float(popart_sigma(Moments(10.0, 4.0, 1.0))), 4)
    2.001
    """
    return stop_gradient(jnp.where(moments.updates > 0, jnp.sqrt(moments.variance) + 1e-3, 1.0))


def popart_normalize(moments: Moments, targets: ArrayLike) -> jax.Array:
    """(y − μ) / σ, without gradient. For statistics of shape S, [..., *S] gives [..., *S].

    >>> round(float(popart_normalize(Moments(10.0, 4.0, 1.0), 12.001)), 4)
    1.0
    """
    targets = _ending_like(moments, "targets", targets)
    return stop_gradient((targets - moments.mean) / popart_sigma(moments))


def popart_unnormalize(moments: Moments, outputs: ArrayLike) -> jax.Array:
    """σ f + μ. For statistics of shape S, [..., *S] gives [..., *S].

    >>> round(float(popart_unnormalize(Moments(10.0, 4.0, 1.0), 1.0)), 4)
    12.001
    """
    outputs = _ending_like(moments, "outputs", outputs)
    return popart_sigma(moments) * outputs + stop_gradient(moments.mean)


def popart_preserve(
    kernel: ArrayLike, bias: ArrayLike, old: Moments, new: Moments
) -> tuple[jax.Array, jax.Array]:
    """The last layer that gives the same Q under `new` as this one gave under `old`.

        W' = W σ / σ',   b' = (σ b + μ − μ') / σ'

    Args:
        kernel: [features, ..., *S].
        bias: [..., *S].
        old: statistics of shape S, usually ().
        new: the same, after their update.

    >>> old, new = Moments(0.0, 0.0, 0.0), Moments(10.0, 4.999**2, 1.0)
    >>> [round(float(x.sum()), 4) for x in popart_preserve([[2.0]], [1.0], old, new)]
    [0.4, -1.8]
    """
    kernel = with_axis("kernel", kernel, "feature")
    bias = _ending_like(old, "bias", shaped("bias", bias, kernel.shape[1:]))
    ratio, shift = popart_correction(old, new)
    return kernel * ratio, bias * ratio + shift


def popart_correction(old: Moments, new: Moments) -> tuple[jax.Array, jax.Array]:
    """σ / σ' and (μ − μ') / σ': the factor and the shift that keep an output's meaning."""
    shift = old.mean - shaped("new.mean", new.mean, jnp.shape(old.mean))
    return popart_sigma(old) / popart_sigma(new), stop_gradient(shift) / popart_sigma(new)


def _ending_like(moments: Moments, name: str, value: ArrayLike) -> jax.Array:
    value, shape = floats(value), jnp.shape(moments.mean)
    return shaped(name, value, value.shape[: max(value.ndim - len(shape), 0)] + shape)
