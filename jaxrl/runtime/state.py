"""A run's whole state: starting it, saving it and bringing it back."""

import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.envs.games import Games
from jaxrl.envs.make import game_seeds, make_games
from jaxrl.errors import JaxrlError
from jaxrl.runtime import hosts
from jaxrl.runtime.arrays import read_arrays, read_tree, write_tree
from jaxrl.runtime.folder import RunFolder
from jaxrl.runtime.placement import copy, place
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
    acting: Any
    """The weights of a synchronous actor that lags by `actor_period`; otherwise ()."""
    games: Games | None
    """This host's games; None where workers have their own, which no checkpoint holds."""
    tally: Tally

    def keep_as_best(self, weights: Callable[[], Any], score: float, by: str) -> None:
        """Keep a copy of the weights if `score` is the highest so far, or of a new kind."""
        tally = self.tally
        if tally.best_score is None or by != tally.best_by or score > tally.best_score:
            self.best = weights()
            tally.best_score, tally.best_step, tally.best_by = score, tally.steps, by


def fresh_state(programs: Programs, weights: Any = None) -> State:
    """The state at step 0, around trained weights if they are given."""
    config = programs.config
    learner_key, actor_key = jax.random.split(jax.random.PRNGKey(np.uint32(config.run.seed)))
    learner, actor = jax.tree.map(
        lambda array, like: place(array, like.sharding),
        (
            programs.init_learner(learner_key, jax.device_get(weights)),
            programs.init_actor(actor_key, config.env.num_envs),
        ),
        (programs.learner_shape, programs.actor_shape),
    )
    acting = copy(learner.weights) if _lags_inline(programs) else ()
    memory, games = _new_memory(programs), _new_games(programs, steps=0)
    return State(learner, actor, memory, copy(learner.weights), acting, games, Tally())


def write_checkpoint(path: Path, programs: Programs, state: State, with_replay: bool) -> None:
    """Store the state in the empty folder `path`."""
    parts = ("learner", "actor", "best", "acting")
    write_tree(path / "agent", {part: getattr(state, part) for part in parts})
    if state.games:
        write_tree(path / "games", _gather_games(state.games))
    if with_replay:
        write_tree(path / "replay", programs.agent.strip(state.memory))
    (path / "tally.json").write_text(json.dumps(dataclasses.asdict(state.tally), indent=1))


def read_checkpoint(path: Path, programs: Programs, warn: Warn) -> State:
    """The state stored in `path`. Whatever cannot be brought back exactly is warned of."""
    tally = Tally(**json.loads((path / "tally.json").read_text()))
    learner = programs.learner_shape
    like = {"learner": learner, "actor": programs.actor_shape, "best": learner.weights}
    like["acting"] = learner.weights if _lags_inline(programs) else ()
    agent = read_tree(path / "agent", like)
    if (path / "replay").is_dir():
        memory = read_tree(path / "replay", programs.agent.strip(programs.memory_shape))
        if len(jax.tree.leaves(memory)) < len(jax.tree.leaves(programs.memory_shape)):
            memory = programs.rebuild(agent["learner"].weights, memory)
    else:
        warn("The checkpoint has no replay, so it fills again first: this resume is not exact.")
        memory = _new_memory(programs)
    games = _read_games(path / "games", programs, tally.steps, warn)
    return State(**agent, memory=memory, games=games, tally=tally)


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


def _lags_inline(programs: Programs) -> bool:
    return programs.config.driver.lagged and not programs.config.driver.workers


def _new_memory(programs: Programs) -> Any:
    # Committed to its devices, like every later memory, so that nothing compiles twice.
    shardings = jax.tree.map(lambda like: like.sharding, programs.memory_shape)
    return jax.jit(programs.init_memory, out_shardings=shardings)()


def _new_games(programs: Programs, steps: int) -> Games | None:
    config = programs.config
    if config.driver.workers:
        return None
    seeds = game_seeds(config.env.num_envs, config.run.seed, steps)
    games = make_games(config.env, hosts.own(seeds))
    games.reset()
    return games


def _gather_games(games: Games) -> dict[str, np.ndarray]:
    """One snapshot of all hosts' games, the same however many hosts there are."""
    saved = games.snapshot()
    width = saved["actions"].shape[1]
    saved["actions"] = np.pad(saved["actions"], ((0, 0), (0, max(hosts.tell(width)) - width)))
    saved["totals"] = saved["totals"].T
    saved = {name: hosts.gather(array) for name, array in saved.items()}
    return saved | {"totals": np.ascontiguousarray(saved["totals"].T)}


def _read_games(path: Path, programs: Programs, steps: int, warn: Warn) -> Games | None:
    reason = "were played by asynchronous workers"
    if not programs.config.driver.workers:
        saved = read_arrays(path)
        totals = hosts.own(saved.pop("totals").T).T
        saved = {name: hosts.own(array) for name, array in saved.items()} | {"totals": totals}
        games = make_games(programs.config.env, saved["seeds"].tolist())
        if all(hosts.tell(games.restore(saved))):
            return games
        reason = "came out differently" if games.replayable else "use sticky actions"
        games.close()
    warn(
        f"The games in progress cannot be replayed, as they {reason}. They restart, with a "
        "seam marked in replay: this resume is not exact."
    )
    # Their first steps are the seam: no stack or return in replay crosses one.
    return _new_games(programs, steps)
