"""One ring of single frames, and the samplers and rollouts over it."""

from typing import Any

from jaxrl.registry import Registry

SAMPLERS = Registry[Any](
    "--replay",
    {
        "uniform": "jaxrl.replay.uniform:Uniform",
        "prioritized": "jaxrl.replay.prioritized:Prioritized",
        "balanced": "jaxrl.replay.balanced:Balanced",
    },
)
