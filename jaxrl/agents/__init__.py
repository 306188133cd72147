"""The agents, by name. `interface.py` says what one is."""

from typing import Any

from jaxrl.registry import Registry

AGENTS = Registry[Any](
    "--agent",
    {
        "dqn": "jaxrl.agents.q.dqn:Dqn",
        "r2d2": "jaxrl.agents.q.r2d2:R2d2",
        "pqn": "jaxrl.agents.q.pqn:Pqn",
        "actor-critic": "jaxrl.agents.actor_critic.agent:ActorCritic",
    },
)
