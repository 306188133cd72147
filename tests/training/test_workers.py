import signal
import threading

import numpy as np
import pytest

from jaxrl import JaxrlError
from jaxrl.envs.toys import Catch
from jaxrl.train import resume, train
from jaxrl.training import workers
from tests.helpers import AGENTS, TINY, games_of, lines_of, logged, mostly_slow, saved_step

SETTINGS = TINY | {"game": "Catch", "workers": 2, "queue_steps": 3}


@pytest.mark.slow
def test_asynchronous_actor_critic_learns_and_logs_its_lag(tmp_path):
    result = train("a3c", game="Catch", stack=1, steps=200_000, stop_at_score=1, out=tmp_path)
    assert result.score == 1
    assert {game["env"] for game in games_of(tmp_path)} == set(range(16))
    # A queue of 8 steps and the step in hand fit in a rollout of 10, whose first step they delay.
    assert 0 < max(logged(tmp_path, "lag")) <= 1
    assert max(logged(tmp_path, "log_ratio")) > 1e-3


@pytest.mark.parametrize("agent", mostly_slow(["dqn", "r2d2"], quick=["dqn"]))
def test_the_replay_ratio_is_held_and_a_resume_says_it_is_inexact(agent, tmp_path, capsys):
    threads = set(threading.enumerate())
    train(out=tmp_path, **SETTINGS | AGENTS[agent] | {"update_period": 10})
    assert "not repeatable bit for bit" in capsys.readouterr().out
    resume(tmp_path, steps=800)
    assert "asynchronous workers" in capsys.readouterr().err
    rows = lines_of(tmp_path / "metrics.jsonl")
    assert np.diff([row["updates"] for row in rows]).tolist() == [10] * 7
    assert not [t for t in set(threading.enumerate()) - threads if "_work" in t.name]


def break_games(monkeypatch, action):
    step, calls = Catch.step, []

    def broken(self, move):
        calls.append(move)
        if len(calls) == 300:
            action()
        return step(self, move)

    monkeypatch.setattr(Catch, "step", broken)


@pytest.mark.parametrize("fault", [RuntimeError, SystemExit])
def test_a_failing_worker_ends_the_run_with_its_error(fault, tmp_path, monkeypatch):
    def fail():
        raise fault("the joystick fell off")

    break_games(monkeypatch, fail)
    with pytest.raises(JaxrlError, match=r"worker \d failed: \w+: the joystick fell off"):
        train(out=tmp_path, **SETTINGS | {"steps": 4000})
    assert saved_step(tmp_path) > 200  # and not only at the last period


def test_ctrl_c_saves_even_if_a_worker_is_stuck(tmp_path, monkeypatch):
    release = threading.Event()

    def hang():
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        release.wait(120)

    break_games(monkeypatch, hang)
    monkeypatch.setattr(workers, "_JOIN_SECONDS", 0.1)
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path, **SETTINGS | {"steps": 4000, "save_every": 0})
    release.set()
    assert 200 < saved_step(tmp_path) < 400


@pytest.mark.slow
def test_a_lagging_actor_plays_old_weights_until_its_period_ends(tmp_path):
    settings = TINY | {"game": "Catch", "epsilon_start": 0, "epsilon_final": 0, "steps": 800}

    def scores(name, **changes):
        folder = train(out=tmp_path / name, **settings | changes).folder
        return [game["score"] for game in games_of(folder)], lines_of(folder / "metrics.jsonl")

    settings |= {"learning_rate": 0.01}
    (frozen, _), (lagged, rows) = scores("a", warmup=900), scores("b", actor_period=400)
    played = 4 * (100 // 8)
    assert lagged[:played] == frozen[:played]
    assert lagged != frozen
    assert rows[3]["lag"] > 10 > rows[4]["lag"]
