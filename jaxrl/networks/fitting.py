"""Convolutions that suit a picture's size."""

import math

from jaxrl.fields import Field
from jaxrl.networks.config import Convolution, NetworkConfig

_HALVING = Convolution(32, 3, 2)
# The sides of the last layer's output: at least this, and at most these on average.
_LEAST_SIDE, _MOST_SIDE, _MOST_SMALL_SIDE = 3, 32, 12


def convolutions(config: NetworkConfig, picture: Field | None = None) -> list[Convolution]:
    """`config.convs`, unless they leave too little of a Gymnasium `picture`, or too much."""
    layers = config.convolutions()
    if picture is None or not (config.fit_convs and layers):
        return layers
    size = picture.shape[:2]

    def output(layers: list[Convolution]) -> tuple[int, ...]:
        sides: tuple[int, ...] = size
        for _, kernel, stride, pool in layers:
            span = kernel if config.padding == "valid" else 1
            sides = tuple(-(-max((side - span) // stride + 1, 0) // pool) for side in sides)
        return sides

    most = _MOST_SIDE
    if min(output(layers)) < _LEAST_SIDE:
        # MinAtar's layer (Young and Tian 2019).
        layers, most = [Convolution(16, min(3, *size), 1)], _MOST_SMALL_SIDE
    while math.prod(sides := output(layers)) > most**2 and min(sides) >= _HALVING.kernel:
        layers = [*layers, _HALVING]
    return layers
