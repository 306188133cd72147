"""The maths of the agents, as pure functions on plain arrays.

A time axis comes first, as in `[T, ...]`, with any batch axes. A wrong shape raises `ValueError`,
and no gradient reaches a target. Importing this package loads JAX alone and starts no backend.
"""

from jaxrl.losses.categorical import categorical_projection, categorical_q_learning, hl_gauss_loss
from jaxrl.losses.moments import Moments, init_moments, update_moments
from jaxrl.losses.policy import (
    clipped_surrogate_loss,
    entropy_loss,
    policy_gradient_loss,
    value_loss,
)
from jaxrl.losses.popart import popart_normalize, popart_preserve, popart_sigma, popart_unnormalize
from jaxrl.losses.priorities import importance_weights, sequence_priorities, weighted_mean
from jaxrl.losses.quantile import quantile_loss, quantile_q_learning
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
from jaxrl.losses.targets import greedy_policy, munchausen
from jaxrl.losses.td import (
    double_q_learning,
    huber,
    n_step_q_learning,
    n_step_transition,
    q_learning,
)

__all__ = [
    "Moments",
    "VTrace",
    "categorical_projection",
    "categorical_q_learning",
    "clipped_surrogate_loss",
    "double_q_learning",
    "entropy_loss",
    "gae",
    "greedy_policy",
    "hl_gauss_loss",
    "huber",
    "importance_weights",
    "init_moments",
    "lambda_returns",
    "munchausen",
    "n_step_q_learning",
    "n_step_returns",
    "n_step_transition",
    "policy_gradient_loss",
    "popart_normalize",
    "popart_preserve",
    "popart_sigma",
    "popart_unnormalize",
    "q_learning",
    "quantile_loss",
    "quantile_q_learning",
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
