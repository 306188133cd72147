"""The maths of the agents, as pure functions on plain arrays.

Arrays are time-major, `[T, ...]`, with any batch axes. A wrong shape raises `ValueError`, and no
gradient reaches a target. Importing this package loads JAX alone and starts no backend.
"""

from jaxrl.losses.moments import Moments, init_moments, update_moments
from jaxrl.losses.policy import (
    clipped_surrogate_loss,
    entropy_loss,
    policy_gradient_loss,
    value_loss,
)
from jaxrl.losses.popart import popart_normalize, popart_preserve, popart_sigma, popart_unnormalize
from jaxrl.losses.priorities import importance_weights, sequence_priorities, weighted_mean
from jaxrl.losses.rescaling import rescale, unrescale
from jaxrl.losses.returns import VTrace, gae, lambda_returns, n_step_returns, vtrace
from jaxrl.losses.spectral import (
    spectral_decompose,
    spectral_loss,
    spectral_recompose,
    spectral_unweight,
    spectral_update,
    spectral_weights,
)
from jaxrl.losses.td import double_q_learning, huber, q_learning

__all__ = [
    "Moments",
    "VTrace",
    "clipped_surrogate_loss",
    "double_q_learning",
    "entropy_loss",
    "gae",
    "huber",
    "importance_weights",
    "init_moments",
    "lambda_returns",
    "n_step_returns",
    "policy_gradient_loss",
    "popart_normalize",
    "popart_preserve",
    "popart_sigma",
    "popart_unnormalize",
    "q_learning",
    "rescale",
    "sequence_priorities",
    "spectral_decompose",
    "spectral_loss",
    "spectral_recompose",
    "spectral_unweight",
    "spectral_update",
    "spectral_weights",
    "unrescale",
    "update_moments",
    "value_loss",
    "vtrace",
    "weighted_mean",
]
