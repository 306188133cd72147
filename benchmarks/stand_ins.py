"""A GPU and a many-core emulator that compute nothing, and take the time that real ones would."""

import ctypes
import functools
import heapq
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.interface import Clock
from jaxrl.devices.placement import SPLIT
from jaxrl.devices.programs import Packet, Programs

# Of a kernel: the host's time to launch it, and the device's besides its arithmetic.
LAUNCH_SECONDS, KERNEL_SECONDS = 5e-6, 3e-6
# About as many as XLA:GPU makes for the Nature network.
ACTING_KERNELS, UPDATE_KERNELS = 35, 80
STEP_SECONDS, RESET_SECONDS, GAME_STEPS = 0.5e-3, 7.5e-3, 1000
_PR_SET_TIMERSLACK = 29


def sleep_on_time() -> None:
    """In this thread and later ones. Linux would add 50 µs, or ten launches, to every sleep."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(1))


def sleep_until(moment: float) -> None:
    """On `time.perf_counter`."""
    time.sleep(max(moment - time.perf_counter(), 0))


class Cores:
    """Workers that take jobs in the order in which they come."""

    def __init__(self, count: int) -> None:
        self._free, self._lock, self.busy = [0.0] * count, threading.Lock(), 0.0
        """`busy` is the seconds of work so far, shared evenly."""

    def run(self, jobs: list[float], now: float) -> float:
        """When the last of these jobs, given in seconds, will be done."""
        end, free = now, self._free
        with self._lock:
            for seconds in jobs:
                done = max(free[0], now) + seconds
                heapq.heapreplace(free, done)
                end = max(end, done)
            self.busy += sum(jobs) / len(free)
        return end


class Emulator:
    """In place of `envpool.make`'s pool. Each step ends a game with a fixed chance."""

    def __init__(self, cores: Cores, _: str, num_envs: int, seed: list[int], **given: Any) -> None:
        self._cores, self._dice = cores, np.random.default_rng(seed)
        self._frames = np.zeros((num_envs, 1, given["img_height"], given["img_width"]), np.uint8)
        self._over = np.ones(num_envs, bool)

    def reset(self, ids: np.ndarray) -> tuple:
        """Start these games."""
        self._over[ids] = True
        self.send(None, ids)
        return self.recv()

    def send(self, _: Any, ids: np.ndarray) -> None:
        """Begin a step of each, or a reset of any whose game is over."""
        over = self._over[ids]
        jobs = np.where(over, RESET_SECONDS, STEP_SECONDS).tolist()
        self._ids, self._done = ids, self._cores.run(jobs, time.perf_counter())
        self._over[ids] = ~over & (self._dice.random(len(ids)) < 1 / GAME_STEPS)

    def recv(self) -> tuple:
        """Wait for them."""
        count = len(self._ids)
        info = {"reward": np.zeros(count), "terminated": self._over[self._ids]}
        info |= {"lives": np.zeros(count, np.int32), "ram": np.zeros((count, 128), np.uint8)}
        sleep_until(self._done)
        return self._frames[:count], info


class Late(NamedTuple):
    """Actions that can be read once the device has got to them."""

    actions: np.ndarray
    moment: float

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        sleep_until(self.moment)
        return self.actions


class Gpu:
    """One stream of programs. Each takes its arithmetic at a fixed rate, and a time per kernel."""

    def __init__(self, teraflops: float) -> None:
        self._flops, self.stream = teraflops * 1e12, Cores(1)

    def launch(self, flop: float, kernels: int) -> float:
        """Hold the calling thread, as XLA:GPU does. Returns when the program will be done."""
        now = time.perf_counter()
        done = self.stream.run([flop / self._flops + kernels * KERNEL_SECONDS], now)
        sleep_until(launched := now + kernels * LAUNCH_SECONDS)
        return max(done, launched)

    def take_over(self, programs: Programs) -> Programs:
        """These programs, which must overlap, with hollow ones in place of those that work.

        JAX still dispatches each, with arguments of the real shapes, so that its cost is real.
        """
        half, clock = programs.config.env.num_envs // 2, programs.clock(Clock(0, 0))
        learner, actor, memory = programs.learner_shape, programs.actor_shape, programs.memory_shape
        part, whole = (
            programs.placement.shapes(Packet.of(programs.spec.blank_step(n), Clock(0, 0)), SPLIT)
            for n in (half, 2 * half)
        )
        acting = _flop(programs.lead, learner.weights, actor, part)
        update = _flop(programs.learn, learner, memory, clock)
        preparing = _flop(programs.prepare, learner, memory, whole)
        lead, follow = _hollow(programs.lead, 1), _hollow(programs.follow, 1, 2)
        prepare, real_round = _hollow(programs.prepare, 0, 1), programs.round
        actions = np.zeros(half, np.int32)

        def timed_lead(*arguments: Any) -> tuple:
            actor, decision = lead(*arguments)
            return actor, decision._replace(
                action=Late(actions, self.launch(acting, ACTING_KERNELS))
            )

        def timed_follow(*arguments: Any) -> tuple:
            *states, _ = follow(*arguments[:-1], arguments[-1]._replace(action=actions))
            return *states, Late(actions, self.launch(acting, ACTING_KERNELS))

        def timed(program: Callable, flop: float, kernels: int) -> Callable:
            return lambda *arguments: (program(*arguments), self.launch(flop, kernels))[0]

        programs.scans, programs.lead, programs.follow = True, timed_lead, timed_follow
        programs.prepare = timed(prepare, preparing, UPDATE_KERNELS)
        programs.round = functools.cache(
            lambda n: timed(_hollow(real_round(n), 0, 1), n * update, n * UPDATE_KERNELS)
        )
        programs.ready = lambda _: np.ones(1, bool)
        return programs


def _flop(program: Any, *arguments: Any) -> float:
    return program.lower(*arguments).cost_analysis().get("flops", 0.0)


def _hollow(program: Any, *states: int) -> Callable:
    """It returns the arguments at `states` as they are, and ones for the other results."""

    def nothing(*arguments: Any) -> tuple:
        rest = jax.eval_shape(program, *arguments)[len(states) :]
        return *(arguments[i] for i in states), *jax.tree.map(jnp.ones_like, rest)

    return jax.jit(nothing, donate_argnums=states, keep_unused=True)
