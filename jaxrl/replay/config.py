"""What replay keeps and how it is drawn from."""

from dataclasses import dataclass

from jaxrl.replay import SAMPLERS
from jaxrl.settings import Name, Section, setting


@dataclass(frozen=True)
class ReplayConfig(Section):
    """The replay memory."""

    replay: Name = setting(
        Name("uniform"), "how stored steps are drawn for an update", choices=SAMPLERS
    )
    replay_size: int = setting(
        1_000_000, "steps that replay keeps, over all environments", least=1, most=2e9
    )
    batch_size: int = setting(32, "transitions per update; sequences for r2d2", least=1, most=2**16)
