"""Random shifts, intensity noise and mirroring."""

import jax
import numpy as np
import pytest

from jaxrl import JaxrlError
from jaxrl.agents.addons.augmentation import augment, random_shifts
from jaxrl.agents.records import Decision
from jaxrl.envs.step import Spec
from jaxrl.extend import DQN
from jaxrl.replay import Sequences, Transitions
from jaxrl.replay.batches import Future
from jaxrl.train import train
from tests.agents.test_dqn import make
from tests.helpers import CLOCK, KEY, random_steps, register, section_config, shaken
from tests.training.test_pictures import DrawnCatch

PICTURES = Spec((6, 6), np.dtype(np.uint8), 3)


def augmented(kind, settings, **fields):
    """A batch of this kind with only these fields, after the add-on."""
    addon = DQN(section_config(**settings), PICTURES).addon("augmentation")
    return addon.batch((), kind(**dict.fromkeys(kind._fields) | fields), KEY, 0.0)[0]


@pytest.mark.parametrize("channels", [(), (3,)])
def test_a_shift_moves_a_whole_stack_and_repeats_its_edges(channels):
    stack = np.random.default_rng(0).integers(256, size=(2, 5, 6, *channels), dtype=np.uint8)
    rows, columns = np.arange(5)[:, None], np.arange(6)
    expected = {
        stack[:, np.clip(rows + down, 0, 4), np.clip(columns + across, 0, 5)].tobytes()
        for down in (-1, 0, 1)
        for across in (-1, 0, 1)
    }
    found = np.asarray(random_shifts(np.stack([stack] * 200), KEY, 1))
    assert {each.tobytes() for each in found} == expected


def test_a_sequence_is_shifted_alike_at_every_step():
    stacks = np.broadcast_to(np.arange(25).reshape(5, 5), (3, 20, 1, 5, 5))
    found = np.asarray(augmented(Sequences, {"shift": 2}, stacks=stacks).stacks)
    assert (found == found[0]).all()
    assert len(np.unique(found[0], axis=0)) > 5


def test_intensity_noise_is_one_clipped_normal_factor_for_a_whole_stack():
    stacks = np.full((20_000, 2, 2, 2), 250, np.uint8)
    factors = np.asarray(augment(stacks, KEY, 0, 0.05)).reshape(20_000, -1) / 250
    assert (factors == factors[:, :1]).all()
    assert (factors.min(), factors.max()) == pytest.approx((0.9, 1.1))
    # A normal variable that is clipped to ±2 has a deviation of 0.9594.
    assert (factors.mean(), factors.std()) == pytest.approx((1, 0.05 * 0.9594), abs=1e-3)


def test_intensity_differs_between_a_transitions_states_but_not_along_a_sequence():
    stacks = np.ones((3, 20, 1, 2, 2), np.uint8)
    batch = augmented(
        Transitions, {"intensity_noise": 0.1}, stacks=stacks[0], next_stacks=stacks[0]
    )
    assert np.ptp(batch.stacks) and np.ptp(batch.next_stacks)
    assert not np.allclose(batch.stacks, batch.next_stacks)
    batch = augmented(Sequences, {"intensity_noise": 0.1}, stacks=stacks)
    assert np.ptp(found := np.asarray(batch.stacks)) and (found == found[0]).all()


@pytest.mark.parametrize("kind", [Transitions, Sequences])
def test_only_what_differs_from_a_subtracted_background_moves(kind):
    scenery = np.random.default_rng(0).integers(10, 100, (6, 6), dtype=np.uint8)
    stacks = np.tile(scenery, (200, 2, 1, 1))
    stacks[::2, :, 2, 3] += 10  # a sprite in half of the states, and its negative in the others
    stacks[1::2, :, 2, 3] -= 10
    fields = {"stacks": stacks[None]}
    if kind is Transitions:
        fields = {"stacks": stacks, "next_stacks": stacks}
    addon = DQN(section_config(shift=1, pixels="motion", stack=2), PICTURES).addon("augmentation")
    batch = kind(**dict.fromkeys(kind._fields) | fields)
    batch, state = addon.batch(addon.init(KEY, stacks[:1], None)[1], batch, KEY, 0.0)
    np.testing.assert_allclose(state.mean, scenery, atol=1e-4)
    for name in fields:
        sprites = np.abs(np.asarray(getattr(batch, name)).reshape(stacks.shape) - scenery).round(2)
        assert (sprites.sum((2, 3)) == 10).all()
        places = {tuple(place) for place in np.argwhere(sprites)[:, 2:].tolist()}
        assert places == {(row, column) for row in (1, 2, 3) for column in (2, 3, 4)}


@pytest.mark.parametrize("channels", [(), (3,)])
def test_half_of_the_transitions_are_mirrored_whole_with_their_actions_and_marked(channels):
    stacks = np.zeros((400, 1, 6, 6, *channels), np.uint8)
    stacks[:, :, 1, 0, ...] = np.arange(1, 1 + np.prod(channels))
    actions = np.tile(np.arange(4), 100)  # Breakout's NOOP, FIRE, RIGHT and LEFT
    batch = augmented(
        Transitions,
        {"mirror": True, "game": "Breakout"},
        stacks=stacks,
        next_stacks=2 * stacks,
        actions=actions,
        previous_actions=np.stack([np.full(400, -1), actions]),
        future=Future(actions[None], 3 * stacks[None], None),
    )
    flipped = np.asarray(batch.stacks != stacks).reshape(400, -1).any(1)
    assert 170 < flipped.sum() < 230
    stacks[flipped, :, 1, 5], stacks[flipped, :, 1, 0] = stacks[flipped, :, 1, 0], 0
    mark = np.zeros(stacks.shape)
    mark[flipped, :, :2] = 96
    for factor, found in enumerate([batch.stacks, batch.next_stacks, batch.future.stacks[0]], 1):
        np.testing.assert_array_equal(found, factor * stacks + mark)
    for found in (batch.actions, batch.previous_actions[1], batch.future.actions[0]):
        np.testing.assert_array_equal(found, np.where(flipped, np.tile([0, 1, 3, 2], 100), actions))
    assert (batch.previous_actions[0] == -1).all()


@pytest.mark.parametrize(
    ("preset", "game", "message"),
    [
        ("r2d2-fast", None, "single transitions"),
        ("pqn-fast", None, "single transitions"),
        ("dqn-fast", DrawnCatch, "only numbers its actions"),
    ],
)
def test_mirroring_is_refused_where_it_would_make_false_data(preset, game, message, tmp_path):
    settings = {"game": register(game) if game else "Pong", "addons": "augmentation"}
    with pytest.raises(JaxrlError, match=message):
        train(preset, mirror=True, steps=16, out=tmp_path / "run", **settings)


def test_the_learner_sees_augmented_pictures_only_if_asked():
    losses = []
    for settings in ({}, {"shift": 2}, {"intensity_noise": 0.1}):
        agent, learner = make(PICTURES, convs="2@3/3", cpu_tuning=False, **settings)
        memory, observe = agent.init_memory(), jax.jit(agent.observe)
        for step in random_steps(20, 1, PICTURES):
            memory = observe(memory, step, Decision(np.int32([0]), None))
        losses.append(jax.jit(agent.learn)(shaken(learner), memory, CLOCK)[2]["loss"])
    assert len(set(map(float, losses))) == 3
