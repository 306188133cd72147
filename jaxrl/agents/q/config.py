"""The settings of every Q-learning agent, and those that DQN and R2D2 share."""

from dataclasses import dataclass
from typing import Literal

from jaxrl.agents.q.heads import HEADS
from jaxrl.agents.q.targets import TARGETS
from jaxrl.settings import Name, Section, setting


@dataclass(frozen=True)
class QConfig(Section):
    """Q-learning."""

    head: Name = setting(Name("scalar"), "what a Q-network predicts for each action", choices=HEADS)
    target: Name = setting(
        Name("greedy"), "the policy that Q-learning bootstraps from", choices=TARGETS
    )
    loss_weight: float = setting(1.0, "multiplies the batch's mean loss", above=0)
    won_discount: float | None = setting(
        None,
        "balanced replay: γ in the steps up to a point that was won; none is --discount",
        least=0,
        most=1,
    )


@dataclass(frozen=True)
class UpdateConfig(Section):
    """When the learner updates and copies its target."""

    warmup: int = setting(80_000, "steps played before learning starts", least=0)
    warmup_games: int = setting(0, "games played before learning starts", least=0)
    period_unit: Literal["steps", "games"] = setting(
        "steps", "the unit of --update-period and --target-period"
    )
    update_period: int = setting(4, "period of learning, counted over all environments", least=1)
    target_period: int = setting(1000, "period of the copy to the target network", least=1)
    target_average: float = setting(
        0.0,
        "the share of the way that each update moves the target network; 0 copies it instead",
        least=0,
        most=1,
    )
    updates: int = setting(1, "updates per --update-period", least=1, most=10**6)
    max_repeats: int = setting(
        1,
        "most updates on one batch, while its loss times --loss-weight is above a threshold",
        least=1,
        most=1000,
    )
    repeat_loss_start: float = setting(
        1.0, "the loss above which --max-repeats repeats an update, at first", least=0
    )
    repeat_loss_final: float = setting(
        0.3, "the loss above which --max-repeats repeats an update, in the end", least=0
    )
    repeat_loss_decay: float = setting(
        0.989,
        "multiplies the loss that causes a repeat, after each game past --warmup-games",
        above=0,
        most=1,
    )
