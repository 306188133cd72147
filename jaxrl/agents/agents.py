"""The agents by name."""

from collections.abc import Callable

from jaxrl.agents.actor_critic import ActorCritic
from jaxrl.agents.agent import Agent
from jaxrl.agents.config import AgentConfig
from jaxrl.agents.dqn import Dqn
from jaxrl.agents.r2d2 import R2d2
from jaxrl.envs.step import Spec

AGENTS: dict[str, Callable[[AgentConfig, Spec], Agent]] = {
    "dqn": Dqn,
    "r2d2": R2d2,
    "actor-critic": ActorCritic,
}
