"""An agent's functions, compiled for a run's devices, and the shapes of its states."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.agents import AGENTS
from jaxrl.agents.interface import Agent, Clock, Decision
from jaxrl.config.experiment import Config
from jaxrl.devices.placement import SPLIT, WHOLE, Placement, layout_of, request_devices
from jaxrl.envs.make import game_spec
from jaxrl.envs.step import Step


class Packet(NamedTuple):
    """A step and the clock as two arrays, because each transfer to a device has its cost."""

    frame: Any
    numbers: Any
    """[E, 9], the step's other fields and then the clock."""

    @staticmethod
    def of(step: Step, clock: Clock) -> "Packet":
        """On the host."""
        numbers = np.empty((len(step.frame), len(step) + 1), np.float32)
        for column, value in enumerate((*step[1:], *clock)):
            numbers[:, column] = value
        return Packet(step.frame, numbers)

    def open(self) -> tuple[Step, Clock]:
        """On the device."""
        reward, perceived, *flags, steps, games = self.numbers.T
        step = Step(self.frame, reward, perceived, *(flag != 0 for flag in flags))
        return step, Clock(steps[0], games[0])


class Programs:
    """Building this checks that the settings fit the game, and allocates nothing large."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.spec = game_spec(config.env)
        if not jax.distributed.is_initialized():  # a run has asked already, for all its hosts
            request_devices(config.driver)
        self.placement = placement = Placement(config.driver)
        if placement.platform != "cpu":
            config = config.replace(cpu_tuning=False)
        self.agent: Agent = AGENTS[config.driver.agent](config, self.spec)
        agent = self.agent
        self.plan, self.sizes = agent.plan, agent.sizes()

        # These use no mesh: they play, or make what is then placed.
        self.init_learner = jax.jit(agent.init_learner)
        self.init_actor = jax.jit(agent.init_actor, static_argnums=1)
        self.exploit = jax.jit(agent.exploit)
        self.schedules = jax.jit(agent.schedules)

        key = jax.ShapeDtypeStruct((2,), "uint32")
        actor_shape = self.init_actor.eval_shape(key, config.env.num_envs)
        actor, memory = layout_of(actor_shape), layout_of(jax.eval_shape(agent.init_memory))
        self.init_memory = placement.compile(agent.init_memory, (), memory)
        self.learner_shape = placement.shapes(self.init_learner.eval_shape(key))
        self.actor_shape = placement.shapes(actor_shape, actor)
        self.memory_shape = placement.shapes(self.init_memory.eval_shape(), memory)

        compile, both = placement.compile, (WHOLE, memory)
        self.collect = compile(
            self._collect, (WHOLE, actor, memory, SPLIT), (actor, memory, SPLIT), donate=(1, 2)
        )
        self.ready = compile(lambda state: agent.ready(state)[None], (memory,), SPLIT)
        self.prepare = compile(self._prepare, (*both, SPLIT), both, donate=(0, 1))
        self.learn = compile(self._learn, (*both, WHOLE), (*both, WHOLE, WHOLE), donate=(0, 1))
        self.update_target = compile(agent.update_target, (WHOLE,), WHOLE, donate=(0,))
        self.reset = compile(agent.reset, (WHOLE,), WHOLE, donate=(0,))
        # The two halves of `collect`, for workers.
        self.explore = jax.jit(self._explore, donate_argnums=1)
        self.observe = jax.jit(self._observe, donate_argnums=0)

    def player_actor(self, seed: int, num_envs: int) -> Any:
        """An actor for `exploit`, committed to its device so that its first step compiles once."""
        with self.placement.as_default():
            actor = self.init_actor(jax.random.PRNGKey(np.uint32(seed)), num_envs)
        return jax.device_put(actor, self.placement.local[0])

    def packet(self, step: Step, clock: Clock) -> Packet:
        """This host's step, on the devices."""
        return self.placement.send(Packet.of(step, clock), SPLIT)

    def clock(self, clock: Clock) -> jax.Array:
        """The clock on the devices. Floats have no 32-bit limit."""
        return self.placement.send(np.array(clock, np.float32), WHOLE)

    def _explore(self, weights: Any, actor: Any, packet: Packet) -> tuple[Any, Decision]:
        return self.agent.explore(weights, actor, *packet.open())

    def _observe(self, memory: Any, packets: list[Packet], decisions: list[Decision]) -> Any:
        parts = zip(packets, decisions, strict=True)
        packet, decision = jax.tree.map(lambda *arrays: jax.numpy.concatenate(arrays), *parts)
        return self.agent.observe(memory, packet.open()[0], decision)

    def _collect(
        self, weights: Any, actor: Any, memory: Any, packet: Packet
    ) -> tuple[Any, Any, jax.Array]:
        actor, decision = self._explore(weights, actor, packet)
        return actor, self._observe(memory, [packet], [decision]), decision.action

    def _prepare(self, learner: Any, memory: Any, packet: Packet) -> tuple[Any, Any]:
        return self.agent.prepare(learner, memory, packet.open()[0])

    def _learn(self, learner: Any, memory: Any, clock: jax.Array) -> tuple:
        return self.agent.learn(learner, memory, Clock(*clock))
