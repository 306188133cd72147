"""An agent's actions as those of a console that offers another set."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxrl.envs import atari
from jaxrl.envs.config import EnvConfig

# Where a console lacks a combination, moving matters more than firing.
_WORTH = {"LEFT": 3, "RIGHT": 3, "UP": 2, "DOWN": 2, "FIRE": 1}


class Joystick:
    """For a console with the game's minimal actions or, if `full`, with all 18."""

    def __init__(self, config: EnvConfig, rom: str, full: bool) -> None:
        own = atari.protocol(config, rom).action_names
        whole_set = dataclasses.replace(config, actions=("all" if full else "minimal",))
        self._offered = offered = atari.protocol(whole_set, rom).action_names
        self.actions = np.array([_nearest(name, offered) for name in own])
        """For each of the agent's actions, the console's."""
        self.missing = [name for name in own if name not in offered]
        self.fire = offered.index("FIRE") if "FIRE" in offered else None

    def spread(self, values: np.ndarray, probabilities: bool) -> np.ndarray:
        """Q-values or probabilities [B, the agent's actions] as [B, the console's]."""
        chosen = self.actions[:, None] == np.arange(len(self._offered))
        if probabilities:
            return (values[:, :, None] * chosen).sum(1)
        return np.where(chosen, values[:, :, None], -np.inf).max(1)


def _nearest(name: str, offered: Sequence[str]) -> int:
    """The action that presses the most of these buttons, and if possible no other."""

    def likeness(index: int) -> int:
        pressed = (button for button in _WORTH if button in offered[index])
        return sum(_WORTH[button] if button in name else -10 for button in pressed)

    return max(range(len(offered)), key=likeness)
