"""A run's whole state: starting it, saving it and bringing it back."""

import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.games import Games
from jaxrl.envs.make import game_seeds, make_games
from jaxrl.errors import JaxrlError
from jaxrl.runtime.arrays import read_arrays, read_tree, write_tree
from jaxrl.runtime.folder import RunFolder
from jaxrl.runtime.programs import Programs
from jaxrl.runtime.snapshots import Snapshots
from jaxrl.runtime.tally import Tally

Warn = Callable[[str], None]


@dataclass
class State:
    """Everything that the rest of a run depends on."""

    learner: Any
    actor: Any
    memory: Any
    best: Any
    """The weights that earned `tally.best_score`."""
    games: Games
    tally: Tally

    def keep_as_best(self, score: float, by: str) -> None:
        """Keep the present weights if `score` is the highest so far, or of a new kind."""
        tally = self.tally
        if tally.best_score is None or by != tally.best_by or score > tally.best_score:
            self.best = _copy(self.learner.weights)
            tally.best_score, tally.best_step, tally.best_by = score, tally.steps, by


def fresh_state(programs: Programs, weights: Any = None) -> State:
    """The state at step 0, around trained weights if they are given."""
    config = programs.config
    learner_key, actor_key = jax.random.split(jax.random.PRNGKey(np.uint32(config.run.seed)))
    learner = programs.init_learner(learner_key, weights)
    actor = programs.init_actor(actor_key, config.env.num_envs)
    games = _new_games(programs, steps=0)
    return State(learner, actor, programs.init_memory(), _copy(learner.weights), games, Tally())


def write_checkpoint(path: Path, state: State, with_replay: bool) -> None:
    """Store the state in the empty folder `path`."""
    write_tree(path / "agent", {"learner": state.learner, "actor": state.actor, "best": state.best})
    write_tree(path / "games", state.games.snapshot())
    if with_replay:
        write_tree(path / "replay", state.memory)
    (path / "tally.json").write_text(json.dumps(dataclasses.asdict(state.tally), indent=1))


def read_checkpoint(path: Path, programs: Programs, warn: Warn) -> State:
    """The state stored in `path`. Whatever cannot be brought back exactly is warned of."""
    tally = Tally(**json.loads((path / "tally.json").read_text()))
    learner = programs.learner_shape
    like = {"learner": learner, "actor": programs.actor_shape, "best": learner.weights}
    agent = read_tree(path / "agent", like)
    if (path / "replay").is_dir():
        memory = read_tree(path / "replay", programs.memory_shape)
    else:
        warn("The checkpoint has no replay, so it fills again first: this resume is not exact.")
        memory = programs.init_memory()

    saved = read_arrays(path / "games")
    games = make_games(programs.config.env, saved["seeds"].tolist())
    if not games.restore(saved):
        reason = "came out differently" if games.replayable else "use sticky actions"
        warn(
            f"The games in progress cannot be replayed, as they {reason}. They restart, with a "
            "seam marked in replay: this resume is not exact."
        )
        games.close()
        # Their first steps are the seam: no stack or return in replay crosses one.
        games = _new_games(programs, tally.steps)
    return State(agent["learner"], agent["actor"], memory, agent["best"], games, tally)


def write_weights(path: Path, state: State) -> None:
    """Store the latest and the best weights in the empty folder `path`."""
    tally, latest = state.tally, state.learner.weights
    ranked = tally.best_step is not None
    write_tree(path / "latest", latest)
    write_tree(path / "best", state.best if ranked else latest)
    about = {
        "latest": {"step": tally.steps, "score": tally.score},
        "best": {"step": tally.best_step, "score": tally.best_score},
    }
    if not ranked:
        about["best"] = about["latest"]
    (path / "about.json").write_text(json.dumps(about, indent=1))


def read_weights(folder: RunFolder, which: str, programs: Programs, warn: Warn) -> tuple[Any, int]:
    """A run's "latest" or "best" weights, and the step that they are from."""
    path = Snapshots(folder.weights).newest(warn)
    if path is None:
        raise JaxrlError(
            f"{folder.path} has no weights yet: they are saved every --save-every steps"
        )
    step = json.loads((path / "about.json").read_text())[which]["step"]
    return read_tree(path / which, programs.learner_shape.weights), step


def _new_games(programs: Programs, steps: int) -> Games:
    config = programs.config
    games = make_games(config.env, game_seeds(config.env.num_envs, config.run.seed, steps))
    games.reset()
    return games


@jax.jit
def _copy(tree: Any) -> Any:
    return jax.tree.map(jnp.copy, tree)
