"""Deep reinforcement learning on Atari in JAX and Flax.

The public modules are `jaxrl.train`, `jaxrl.evaluate`, `jaxrl.watch`, `jaxrl.plot`,
`jaxrl.sweep`, `jaxrl.losses` and `jaxrl.extend`. Everything else is internal.
"""

from jaxrl.errors import JaxrlError

__all__ = ["JaxrlError"]
