"""εz-greedy (Dabney et al. 2021): an exploratory action is held for a random number of steps."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.settings import Section, setting


@dataclass(frozen=True)
class HoldConfig(Section):
    """εz-greedy exploration. ε is then the chance of starting to hold an action."""

    hold_steps: int = setting(
        1, "most steps for which a random action is held; 1 is ε-greedy", least=1, most=10**5
    )
    hold_exponent: float = setting(
        2.0, "μ: a random action is held for k steps with P(k) ∝ k^−μ", least=0
    )


class Hold(NamedTuple):
    """Each environment's held action, and the further steps for which it is held. Both are [E]."""

    action: jax.Array
    left: jax.Array


def hold(
    config: HoldConfig,
    held: Hold,
    action: jax.Array,
    explores: jax.Array,
    release: jax.Array,
    key: jax.Array,
) -> Hold:
    """The actions to take in place of ε-greedy's `action` [E], which is random where it `explores`.

    Where `release` [E] is set, as at a game's first step, no earlier action is held.
    """
    weights = np.arange(1.0, config.hold_steps + 1) ** -config.hold_exponent
    ends = np.cumsum(weights)[:-1] / weights.sum()
    further = (jax.random.uniform(key, action.shape)[:, None] >= ends).sum(1)
    holding = (held.left > 0) & ~release
    left = jnp.where(holding, held.left - 1, jnp.where(explores, further, 0))
    return Hold(jnp.where(holding, held.action, action), left.astype(jnp.int32))
