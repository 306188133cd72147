"""Builds the games that an `EnvConfig` names."""

import dataclasses
import os

import numpy as np

from jaxrl.envs import atari
from jaxrl.envs.ale_pool import AlePool
from jaxrl.envs.config import SCREEN, EnvConfig
from jaxrl.envs.games import Games
from jaxrl.envs.gymnasium_env import GymnasiumSingle
from jaxrl.envs.names import find_game
from jaxrl.envs.pool import Pool
from jaxrl.envs.serial import SerialPool
from jaxrl.envs.step import Spec
from jaxrl.envs.tasks import Ponglantis

_HALF = 2**30


def game_seeds(count: int, *origin: int, held_out: bool = False) -> list[int]:
    """One seed per environment, hashed from `origin` so that runs 0 and 1 share no game.

    Training draws from the lower half of the emulators' seeds and evaluation from the upper.
    """
    draws = np.random.SeedSequence(origin).generate_state(count) % _HALF
    return (draws + _HALF * held_out).tolist()


def make_games(config: EnvConfig, seeds: list[int], *, render: bool = False) -> Games:
    """One environment per seed. With `render`, frames are colour pictures for people."""
    game = find_game(config.game)
    pool: Pool
    if game.kind != "atari":
        pool = SerialPool([GymnasiumSingle(game.name, seed, render) for seed in seeds])
        return Games(pool, config, seeds)
    if render:
        config = dataclasses.replace(config, rgb=True, frame_size=SCREEN, crop=(0, 0, 0, 0))
    if game.name == "Ponglantis":
        config = dataclasses.replace(config, actions=action_names(config))
        parts = [[_emulate(config, rom, [seed]) for rom in ("pong", "atlantis")] for seed in seeds]
        pool = SerialPool([Ponglantis(*pair) for pair in parts])
    else:
        pool = _emulate(config, game.rom, seeds)
    names = action_names(config)
    fire = names.index("FIRE") if config.fire_on_life and "FIRE" in names else None
    return Games(pool, config, seeds, fire)


def game_spec(config: EnvConfig) -> Spec:
    """The frames and actions of this game, without starting a pool."""
    game = find_game(config.game)
    if game.kind == "atari":
        return atari.protocol(config, game.rom).spec
    with make_games(config, [0]) as games:
        return games.spec


def action_names(config: EnvConfig) -> tuple[str, ...]:
    """A label for each of the agent's actions."""
    game = find_game(config.game)
    if game.kind == "atari":
        return atari.protocol(config, game.rom).action_names
    return tuple(str(action) for action in range(game_spec(config).num_actions))


def frames_per_step(config: EnvConfig) -> int:
    """The frame skip on Atari, and 1 elsewhere."""
    return config.frame_skip if find_game(config.game).kind == "atari" else 1


def _emulate(config: EnvConfig, rom: str, seeds: list[int]) -> Pool:
    if atari.choose_emulator(config) == "ale":
        return AlePool(config, rom, seeds)
    # EnvPool is optional and slow to import, and sets variables that would steer Matplotlib.
    before = set(os.environ)
    from jaxrl.envs.envpool_pool import EnvPoolPool

    for name in os.environ.keys() - before:
        del os.environ[name]
    return EnvPoolPool(config, rom, seeds)


def describe_protocol(config: EnvConfig) -> tuple[str, str]:
    """A line on the emulator and a line on the protocol."""
    spec, kind = game_spec(config), find_game(config.game).kind
    emulator = "built-in task" if kind == "toy" else "Gymnasium"
    parts = [f"frames of {'x'.join(map(str, spec.frame_shape)) or 1}", f"stack {config.stack}"]
    if kind == "atari":
        emulator = {"envpool": "EnvPool", "ale": "ale-py"}[atari.choose_emulator(config)]
        parts += [f"skip {config.frame_skip}", f"sticky {config.sticky:g}"]
        parts.append(f"up to {config.noops} no-ops")
    parts += [f"{spec.num_actions} actions", f"time-out at {config.step_cap:,} steps"]
    return f"{emulator}, {config.num_envs} environment(s)", ", ".join(parts)
