"""Packages of Gymnasium environments whose ids work without a module's name."""

import importlib
from typing import Any

import gymnasium

from jaxrl.errors import JaxrlError

_BY_PREFIX = {"minatar/": "minatar", "minigrid-": "minigrid", "babyai-": "minigrid"}


def register_package(typed: str) -> None:
    """Have Gymnasium know this id, if it is one of theirs."""
    for prefix, package in _BY_PREFIX.items():
        if not typed.lower().startswith(prefix):
            continue
        if any(name.lower().startswith(prefix) for name in gymnasium.registry):
            return
        try:
            importlib.import_module(package)  # which is all that MiniGrid needs
            if package == "minatar":
                importlib.import_module("minatar.gym").register_envs()
        except ImportError as error:
            raise JaxrlError(f"{typed} needs a package: pip install {package}") from error


def forget_last_game(name: str, env: Any) -> None:
    """MinAtar's sticky actions reach across a reset, so that a seed alone would not fix a game."""
    if name.startswith("MinAtar/"):
        env.unwrapped.game.last_action = 0
