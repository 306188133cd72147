"""From an Atari console's own screens to the frames that the emulators give in training."""

import numpy as np

from jaxrl.envs import atari
from jaxrl.envs.config import SCREEN, EnvConfig

# The weights of red, green and blue in ALE's grey palette.
_LUMINANCE = np.array([0.2989, 0.587, 0.114])


class Screens:
    """Grey first, then the caller's max-pooling, then the resize and the crop, as in training."""

    def __init__(self, config: EnvConfig, rom: str) -> None:
        protocol, self._rgb = atari.protocol(config, rom), config.rgb
        rows = SCREEN[0] + atari.rows_lost_on_envpool(config)
        self.shapes = [(rows, SCREEN[1], 3)] + [(rows, SCREEN[1])] * (not config.rgb)
        """Of one screen: in colour, or in grey if that is enough."""
        self._seen = SCREEN[0] if atari.choose_emulator(config) == "envpool" else rows
        self._down = _areas(self._seen, protocol.resized[0])[protocol.window[0]]
        self._across = _areas(SCREEN[1], protocol.resized[1])[protocol.window[1]].T

    def shade(self, screens: np.ndarray) -> np.ndarray:
        """Screens [B, H, W] or [B, H, W, 3], as new bytes in the agent's grey or colour."""
        if screens.ndim == 4 and not self._rgb:
            screens = np.rint(screens @ _LUMINANCE)
        return screens.astype(np.uint8)

    def shrink(self, shaded: np.ndarray) -> np.ndarray:
        """Those as frames [B, *frame]."""
        planes = shaded[:, : self._seen].astype(np.float32)
        planes = np.moveaxis(planes, -1, 1) if self._rgb else planes
        frames = np.rint(self._down @ planes @ self._across).astype(np.uint8)
        return np.moveaxis(frames, 1, -1) if self._rgb else frames


def _areas(before: int, after: int) -> np.ndarray:
    """[after, before], each old pixel's share in each new one.

    Both emulators weigh a pixel by the part of it that is covered. Pillow's box filter does not.
    """
    edges, pixels = np.linspace(0, before, after + 1)[:, None], np.arange(before)
    covered = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return (covered.clip(0) * after / before).astype(np.float32)
