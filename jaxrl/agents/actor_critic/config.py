"""The actor-critic's own settings."""

from dataclasses import dataclass
from typing import Literal

from jaxrl.settings import Section, setting


@dataclass(frozen=True)
class PolicyConfig(Section):
    """The actor-critic."""

    advantage: Literal["gae", "n-step"] = setting(
        "gae", "how advantages are estimated; n-step takes its n from --n-step"
    )
    gae_lambda: float = setting(
        0.95, "λ, from 0 for one-step advantages to 1 for whole returns", least=0, most=1
    )
    normalize_advantages: bool = setting(
        False, "scale the advantages to mean 0 and deviation 1 in each minibatch"
    )
    sample_deviation: bool = setting(
        False, "--normalize-advantages divides the variance by N − 1, as PyTorch does, and not by N"
    )
    entropy_weight: float = setting(0.01, "bonus for the policy's entropy", least=0)
    value_weight: float = setting(0.25, "weight of the mean squared value error", least=0)
    clip_ratio: float | None = setting(None, "PPO's ε; none is no clipping, as in A2C", above=0)
    final_clip_ratio: float | None = setting(
        None, "--clip-ratio after --learning-rate-steps; none keeps it constant", least=0
    )
    value_clip: float | None = setting(
        None,
        "a value gains nothing by moving further than this within a rollout's updates",
        above=0,
    )
