"""What the runtime asks of an agent. The loop never asks which one it has."""

from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxrl.envs.step import Step

Metrics = dict[str, jax.Array]


class Clock(NamedTuple):
    """Progress so far. On the host these are Python integers, which cannot wrap."""

    steps: Any
    games: Any

    def as_floats(self) -> "Clock":
        """For schedules inside `jit`: one dtype, so one trace, and no 32-bit limit."""
        return Clock(np.float32(self.steps), np.float32(self.games))


class Plan(NamedTuple):
    """The learning that has fallen due."""

    updates: int
    repeats: bool = False
    """An update may ask to be run again."""
    refresh: bool = False
    waits: bool = False
    """The updates need `prepare`, with the step that the latest actions lead to."""


class Decision(NamedTuple):
    """Each environment's action [E], and the Q-values or policy [E, A] behind it."""

    action: jax.Array
    preferences: Any
    extras: Any = ()
    """Arrays [E, ...] that the agent's memory needs too."""
    kept: Any = None
    """The network's activations [..., E], if the agent will learn from them."""


class Sizes(NamedTuple):
    """What takes an agent's memory, and the flags that shrink it, in words for the user."""

    memory: str
    contents: str
    memory_flag: str
    batch_states: int
    batch_flag: str


class Agent(Protocol):
    """Pure functions over three states, which have three lives.

    The *learner* holds `weights` (all that playing needs), the optimiser and any targets. The
    *actor* has one row per environment. The *memory* is huge, and is always donated.

    On several devices the learner is replicated. Of the other two, each array is split along
    its first axis, except for keys and scalars, which must stay equal on every device.
    """

    def sizes(self) -> Sizes:
        """For the run's first lines, and the check that it fits."""

    def init_learner(self, key: jax.Array, weights: Any = None) -> Any:
        """A new learner, around trained weights if they are given."""

    def init_actor(self, key: jax.Array, num_envs: int) -> Any:
        """A new actor, which must next be shown a first step."""

    def init_memory(self) -> Any:
        """An empty memory."""

    def explore(self, weights: Any, actor: Any, step: Step, clock: Clock) -> tuple[Any, Decision]:
        """Act as in training."""

    def exploit(self, weights: Any, actor: Any, step: Step, epsilon: Any) -> tuple[Any, Decision]:
        """Act as in evaluation, with this chance of a random action."""

    def observe(self, memory: Any, step: Step, decision: Decision) -> Any:
        """Store a step and what was decided at it."""

    def strip(self, memory: Any) -> Any:
        """What a checkpoint holds of a memory: all that `rebuild` cannot work out again."""

    def rebuild(self, weights: Any, memory: Any) -> Any:
        """The whole of a stripped memory, bit for bit wherever it will be read."""

    def ready(self, memory: Any) -> jax.Array:
        """Whether the memory can be learned from. Once true, this stays true."""

    def plan(self, before: Clock, after: Clock) -> Plan:
        """On the host: what falls due as the clock moves."""

    def prepare(self, learner: Any, memory: Any, step: Step) -> tuple[Any, Any]:
        """What is done once before the updates of a plan that `waits`."""

    def learn(self, learner: Any, memory: Any, clock: Clock) -> tuple[Any, Any, Metrics, jax.Array]:
        """One update: the learner, the memory, metrics, and whether to run again."""

    def refresh(self, learner: Any) -> Any:
        """Bring lagging copies of the weights up to date."""

    def schedules(self, clock: Clock) -> Metrics:
        """The scheduled values, for the logs."""
