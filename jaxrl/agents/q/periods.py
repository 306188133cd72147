"""When Q-learning updates, repeats an update and copies its target."""

import jax

from jaxrl.agents.interface import Clock, Plan
from jaxrl.agents.q.config import UpdateConfig
from jaxrl.agents.schedules import per_game


def repeat_threshold(config: UpdateConfig, clock: Clock) -> jax.Array:
    """The loss above which an update is repeated on its batch."""
    start, final, decay = (
        config.repeat_loss_start,
        config.repeat_loss_final,
        config.repeat_loss_decay,
    )
    return per_game(start, final, decay, clock.games - float(config.warmup_games))


def plan(config: UpdateConfig, before: Clock, after: Clock) -> Plan:
    """Count the periods that ended. The target's period runs whether or not learning does."""
    start, end = getattr(before, config.period_unit), getattr(after, config.period_unit)
    warm = after.steps >= config.warmup and after.games >= config.warmup_games
    periods = end // config.update_period - start // config.update_period
    copies = end // config.target_period - start // config.target_period
    return Plan(
        updates=periods * config.updates if warm else 0,
        repeats=config.max_repeats > 1,
        update_target=copies > 0 and not config.target_average,
    )
