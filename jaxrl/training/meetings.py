"""How often the loop waits for all the games, on every host, and counts those that ended."""

import jax

from jaxrl.config.experiment import Config

# A signal waits this long for the other hosts, and --stop-at-score for the games.
_PERIOD = 32


def meeting_period(config: Config) -> int:
    """In steps of all the environments. Callbacks and the run's end bring meetings of their own."""
    waiting_costs = config.driver.overlap or jax.process_count() > 1
    return _PERIOD if waiting_costs and not counts_games(config) else 1


def counts_games(config: Config) -> bool:
    """Whether a schedule follows the games played, so that their count must never be late."""
    value = config.value
    return (
        value("period_unit") == "games"
        or value("epsilon_schedule") == "sine"
        or value("epsilon_decay") is not None
        or bool(value("warmup_games") or value("importance_games"))
        or value("max_repeats") > 1
    )
