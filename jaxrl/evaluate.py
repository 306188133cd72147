"""Evaluate a run folder: whole games, raw scores and seeds that training never used."""

import dataclasses
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxrl.cli import Parser, run_command
from jaxrl.playing.result import Evaluation
from jaxrl.settings import count

if TYPE_CHECKING:
    from jaxrl.playing.policy import Policy

__all__ = ["Evaluation", "evaluate", "load_policy"]


def evaluate(
    folder: str | os.PathLike[str],
    games: int | str = 30,
    *,
    seed: int | str = 0,
    weights: str = "latest",
    **settings: Any,
) -> Evaluation:
    """Do what `python -m jaxrl.evaluate` does, and return the result.

    Args:
        folder: the run folder. Only its settings and weights are read.
        games: how many whole games to play.
        seed: picks the games.
        weights: "latest" or "best".
        settings: `protocol`, `sticky`, `noops`, `max_game_steps`, `eval_epsilon`, `emulator`,
            `threads`, `device` or `cpu_tuning`.
    """
    games, seed = count("games", games, most=10**6), count("seed", seed, least=0)

    from jaxrl.playing.evaluation import beside_dopamine, summarize
    from jaxrl.playing.policy import load_player

    player, step = load_player(Path(folder), weights, settings)
    config = player.programs.config
    return beside_dopamine(summarize(config.env.game, player.play(games, seed)), config, step)


def load_policy(
    folder: str | os.PathLike[str], *, seed: int = 0, weights: str = "latest", **settings: Any
) -> "Policy":
    """A run's agent, for your own loop. The arguments are as for `evaluate`.

    `policy.make_env()` gives a Gymnasium environment, `policy.reset()` starts a game, and
    `policy(observation)` gives an action.
    """
    from jaxrl.playing.policy import Policy, load_player

    player, _ = load_player(Path(folder), weights, settings)
    return Policy(player, count("seed", seed, least=0, most=2**32 - 1))


def main(argv: Sequence[str] | None = None) -> int:
    """The command line."""

    def command() -> None:
        parser = Parser("evaluate", __doc__)
        parser.add_play_arguments(games=30)
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        arguments = parser.read_play_arguments(argv)
        as_json = arguments.pop("json", False)
        result = evaluate(**arguments)
        print(json.dumps(dataclasses.asdict(result)) if as_json else result)

    return run_command(command)


if __name__ == "__main__":
    sys.exit(main())
