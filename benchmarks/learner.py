"""An agent away from the emulator: a replay of real play, and its programs one at a time."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.agents.interface import Clock
from jaxrl.devices.programs import Programs
from jaxrl.training.configure import configure
from jaxrl.training.state import fresh_state

_CLOCK = Clock(0, 0)


class Learner:
    """Plays `played` steps of each environment, and stores them over and over for `stored`."""

    def __init__(self, preset: str, settings: dict[str, Any], played: int, stored: int) -> None:
        self.programs = programs = Programs(configure(preset, None, settings | {"warmup": 0}))
        self.state = state = fresh_state(programs)
        moves = []
        with state.games as games:
            for _ in range(played):
                packet = programs.packet(games.latest, _CLOCK)
                state.actor, decision = programs.explore(state.learner.weights, state.actor, packet)
                moves.append(([packet], [decision]))
                games.step(jax.device_get(decision.action))
        self._move, self._clock = moves[-1], programs.clock(_CLOCK)

        def store(memory: Any, moves: Any) -> Any:
            def one(step: jax.Array, memory: Any) -> Any:
                return programs.observe(memory, *jax.tree.map(lambda x: x[step % played], moves))

            return jax.lax.fori_loop(0, stored, one, memory)

        moves = jax.tree.map(lambda *steps: jnp.asarray(steps), *jax.device_get(moves))
        state.memory = jax.jit(store, donate_argnums=0)(state.memory, moves)
        if not programs.ready(state.memory).all():
            raise ValueError(f"{played} steps are too few to sample from")
        self._sample = jax.jit(programs.agent.sampler.sample)

    def add(self) -> None:
        """Store a step of every environment."""
        state = self.state
        state.memory = jax.block_until_ready(self.programs.observe(state.memory, *self._move))

    def sample(self) -> None:
        """Draw a batch, which differs after every `act`."""
        jax.block_until_ready(self._sample(self.state.memory, self.state.actor.key, 0.0))

    def act(self) -> None:
        """Choose and store a step of every environment."""
        state, (packet,) = self.state, self._move[0]
        state.actor, state.memory, _ = jax.block_until_ready(
            self.programs.collect(state.learner.weights, state.actor, state.memory, packet)
        )

    def update(self) -> None:
        """Sample, learn and set any priorities."""
        state = self.state
        state.learner, state.memory, *_ = jax.block_until_ready(
            self.programs.learn(state.learner, state.memory, self._clock)
        )
