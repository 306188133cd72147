import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrl import JaxrlError
from jaxrl.replay import sum_tree
from jaxrl.replay.ring import Row
from jaxrl.replay.sampler import Layout
from jaxrl.replay.sequences import Sequences
from tests.helpers import section_config

KEY = jax.random.PRNGKey(0)
SHAPE = {"burn_in": 2, "sequence_length": 4, "sequence_period": 3, "batch_size": 400}


def make(stack=2, n=2, **settings):
    config = section_config(**SHAPE | {"replay": "prioritized", "replay_size": 19} | settings)
    sampler = Sequences(config, 1, Layout(stack, n, n))
    sampler.add, sampler.update = jax.jit(sampler.add), jax.jit(sampler.update)
    return sampler, sampler.init(row(0))


def row(frame, first=False, state=0.0):
    first, x = np.array([first]), np.float32([frame])
    return Row(x, x, np.array([False]), first, ~first, x.astype(np.int32), np.float32([[state]]))


def test_the_stored_state_is_the_one_from_before_the_first_frame():
    # The core is h ← h + x, over the inputs 1, 2, 3, ...
    sampler, memory = make(1, 1, burn_in=0, sequence_length=2, sequence_period=2)
    for x in range(1, 6):
        memory = sampler.add(memory, row(x, x == 1, state=sum(range(x))))
    batch, _ = jax.jit(sampler.sample)(memory, KEY, 0)
    third = np.argmax(batch.trajectory.rows.frame[0] == 3)
    assert batch.core[third] == 3
    assert (3 + np.cumsum(batch.trajectory.rows.frame[:2, third])).tolist() == [6, 10]


@pytest.mark.parametrize("stack", [1, 4])
def test_every_transition_is_trained_on_and_no_sequence_is_torn(stack):
    sampler, memory = make(stack)
    add, sample = jax.jit(sampler.add), jax.jit(sampler.sample)
    starts, trained, was_ready = {1, 3, 4, 15, 17, 40, 52}, set(), False
    for frame in range(1, 80):
        memory = add(memory, row(frame, frame in starts, state=frame))
        ready = bool(sampler.ready(memory, 0))
        assert ready or not was_ready
        if not (was_ready := ready):
            continue
        batch, (_, real) = jax.device_get(sample(memory, KEY, 0))
        frames = batch.trajectory.rows.frame
        assert np.array_equal(frames, np.maximum(frames[-1] + np.arange(-7, 1)[:, None], 0))
        assert frames[-1].max() > frame - 3
        assert np.array_equal(batch.core[:, 0], frames[0])
        assert np.array_equal(batch.trajectory.previous_actions, np.maximum(frames - 1, 0))
        pairs = zip(frames.ravel(), batch.trajectory.stacks.reshape(-1, stack), strict=True)
        for newest, seen in {(x, tuple(seen)) for x, seen in pairs if x}:
            start = max(s for s in starts if s <= newest)
            assert seen == tuple(np.maximum(newest + np.arange(1 - stack, 1), start))
        trained |= set(frames[2:6][real].tolist())
    assert {x for x in trained if x < 70} == {x for x in range(1, 70) if x + 1 not in starts}


def test_priorities_mix_the_largest_and_the_mean_error_of_real_steps():
    settings = {"priority_exponent": 0.5, "priority_mix": 0.75, "importance_exponent": 0.5}
    sampler, memory = make(batch_size=1, importance_games=10, **settings)
    for frame in range(1, 7):
        memory = sampler.add(memory, row(frame, frame in (1, 5)))
    _, indices = sampler.sample(memory, KEY, 0)
    memory = sampler.update(memory, indices, np.float32([2, 3, 10, 999]))
    assert memory.largest == pytest.approx(0.75 * 10 + 0.25 * 5)
    for frame in range(7, 10):
        memory = sampler.add(memory, row(frame))
    assert_allclose(sum_tree.get(memory.tree, np.arange(3)), [8.75**0.5] * 2 + [0], rtol=1e-5)

    memory = memory._replace(tree=sum_tree.put(memory.tree, np.arange(2), np.float32([1, 4])))
    sampler = make(importance_games=10, **settings)[0]
    sample = jax.jit(sampler.sample)
    for games, weight in [(0, 0.5), (5, 4**-0.75), (99, 0.25)]:
        batch, (place, _) = sample(memory, KEY, 10**9, games)
        assert_allclose(batch.weights, np.where(place.slot == 0, 1, weight), rtol=1e-5)
        assert np.mean(place.slot == 3) == pytest.approx(0.8, abs=0.06)


def test_nothing_leads_up_to_a_first_row_in_mid_game():
    sampler, memory = make()
    rows = sampler.add(memory, row(7)).ring.rows
    assert (rows.frame[0, 2], rows.first[0, 2], rows.follows[0, 2]) == (7, True, False)


def test_a_replay_too_small_for_its_sequences_is_refused():
    with pytest.raises(JaxrlError, match="--replay-size must be at least 18"):
        make(replay_size=17)
