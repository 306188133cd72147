"""An agent's functions, compiled, and the shapes of its states."""

import functools
from typing import Any

import jax

from jaxrl.agents.agent import Agent, Clock
from jaxrl.agents.dqn import Dqn
from jaxrl.envs.make import game_spec
from jaxrl.envs.step import Step
from jaxrl.runtime.config import Config


class Programs:
    """Building this checks that the settings fit the game, and allocates nothing large."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.spec = game_spec(config.env)
        agent: Agent = Dqn(config, self.spec)
        self.plan = agent.plan
        self.init_learner = jax.jit(agent.init_learner)
        self.init_actor = jax.jit(agent.init_actor, static_argnums=1)
        self.init_memory = jax.jit(agent.init_memory)
        self.exploit = jax.jit(agent.exploit)
        self.ready = jax.jit(agent.ready)
        self.schedules = jax.jit(agent.schedules)
        self.learn = jax.jit(agent.learn, donate_argnums=(0, 1))
        self.refresh = jax.jit(agent.refresh, donate_argnums=0)
        self.collect = jax.jit(functools.partial(_collect, agent), donate_argnums=(1, 2))

        key = jax.ShapeDtypeStruct((2,), "uint32")
        self.learner_shape = self.init_learner.eval_shape(key)
        self.actor_shape = self.init_actor.eval_shape(key, config.env.num_envs)
        self.memory_shape = self.init_memory.eval_shape()


def _collect(
    agent: Agent, weights: Any, actor: Any, memory: Any, step: Step, clock: Clock
) -> tuple[Any, Any, jax.Array]:
    actor, decision = agent.explore(weights, actor, step, clock)
    return actor, agent.observe(memory, step, decision), decision.action
