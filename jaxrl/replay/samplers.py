"""The samplers by name."""

from jaxrl.replay.balanced import Balanced
from jaxrl.replay.prioritized import Prioritized
from jaxrl.replay.sampler import Sampler
from jaxrl.replay.uniform import Uniform

SAMPLERS: dict[str, type[Sampler]] = {
    "uniform": Uniform,
    "prioritized": Prioritized,
    "balanced": Balanced,
}
