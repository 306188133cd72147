"""The targets, by name. A new one is a subclass of `target.Target` here, and a line below."""

from typing import Any

from jaxrl.registry import Registry

TARGETS = Registry[Any](
    "--target",
    {
        "greedy": "jaxrl.agents.q.targets.greedy:Greedy",
        "munchausen": "jaxrl.agents.q.targets.munchausen:Munchausen",
    },
)
