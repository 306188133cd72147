"""Deep reinforcement learning on Atari in JAX and Flax.

The public modules are `jaxrl.train`, `jaxrl.evaluate`, `jaxrl.watch`, `jaxrl.plot`,
`jaxrl.sweep` and `jaxrl.losses`. Everything else is internal.
"""

from jaxrl.errors import JaxrlError

__all__ = ["JaxrlError"]
