import pytest

from jaxrl import JaxrlError
from jaxrl.envs.names import find_game


@pytest.mark.parametrize(
    ("typed", "name", "sticky", "differs"),
    [
        ("Pong", "Pong", None, False),
        ("pong", "Pong", None, False),
        ("ms_pacman", "MsPacman", None, False),
        ("MsPacman", "MsPacman", None, False),
        ("Ms. Pac-Man", "MsPacman", None, False),
        ("ALE/Pong-v5", "Pong", 0.25, False),
        ("ale_py:ALE/Pong-v5", "Pong", 0.25, False),
        ("Pong-v5", "Pong", None, False),
        ("PongNoFrameskip-v4", "Pong", 0.0, False),
        ("PongNoFrameskip-v0", "Pong", 0.25, False),
        ("KungFuMasterDeterministic-v0", "KungFuMaster", 0.25, False),
        ("Pong-v0", "Pong", 0.25, True),
        ("Pong-v4", "Pong", 0.0, True),
        ("exponential-pong", "ExponentialPong", None, False),
        ("cartpole-v1", "CartPole-v1", None, False),
        ("Blackjack-v1", "Blackjack-v1", None, False),
    ],
)
def test_names_as_people_type_them(typed, name, sticky, differs):
    game = find_game(typed)
    assert (game.name, game.sticky, bool(game.note)) == (name, sticky, differs)


@pytest.mark.parametrize(
    ("typed", "nearest"),
    [
        ("Pnog", "Pong"),
        ("breakot", "Breakout"),
        ("CartPole", "CartPole-v1"),
        ("ALE/Pog-v5", "Pong"),
    ],
)
def test_an_unknown_game_gets_the_nearest(typed, nearest):
    with pytest.raises(JaxrlError, match=f"Did you mean '{nearest}'"):
        find_game(typed)


@pytest.mark.parametrize("typed", ["Combat", "ALE/MazeCraze-v5", "", "../pong"])
def test_what_would_crash_the_emulator_is_no_game(typed):
    with pytest.raises(JaxrlError, match="two players" if "C" in typed else "unknown game"):
        find_game(typed)
