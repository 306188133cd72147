"""The samplers by name."""

from collections.abc import Callable

from jaxrl.replay.balanced import Balanced
from jaxrl.replay.config import ReplayConfig
from jaxrl.replay.prioritized import Prioritized
from jaxrl.replay.sampler import Layout, Sampler
from jaxrl.replay.uniform import Uniform

SAMPLERS: dict[str, Callable[[ReplayConfig, int, Layout], Sampler]] = {
    "uniform": Uniform,
    "prioritized": Prioritized,
    "balanced": Balanced,
}
