"""The batches that the public replays give, in the form that `jaxrl.losses` takes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl.losses import n_step_transition
from jaxrl.replay.sampler import Batch, Window
from jaxrl.replay.sequences import SequenceBatch


class Transitions(NamedTuple):
    """B transitions of m steps each, whose target is `rewards + discounts * V(next_stacks)`.

    m is `n_step`, or less where a game ended or timed out.
    """

    stacks: jax.Array
    """[B, stack, *frame]."""
    actions: jax.Array
    """[B]."""
    rewards: jax.Array
    """[B], Σ_{k<m} γ^k r_k, up to the end of the return."""
    discounts: jax.Array
    """[B], γ^m, or 0 if the return ended. A time-out does not end it."""
    next_stacks: jax.Array
    """[B, stack, *frame], m steps later."""
    weights: jax.Array
    """[B], importance weights, of which the largest is 1."""
    indices: Any
    """For the replay's `update`. Its contents may change."""


class Sequences(NamedTuple):
    """B sequences of T = burn_in + sequence_length + n_step steps, which run on across games.

    Where `mask` is set, a step's target is `rewards + discounts * ahead(values)`.
    """

    state: Any
    """[B, ...], the state that the actor held before the first step."""
    stacks: jax.Array
    """[T, B, stack, *frame]."""
    first: jax.Array
    """[T, B], a game starts."""
    previous_actions: jax.Array
    """[T, B], those that led to each step."""
    previous_rewards: jax.Array
    """[T, B], perceived on arriving at each step."""
    actions: jax.Array
    """[T, B]."""
    rewards: jax.Array
    """[T, B], as in `Transitions`."""
    discounts: jax.Array
    """[T, B], as in `Transitions`."""
    steps: jax.Array
    """[T, B], each transition's m, and 0 where there is none."""
    mask: jax.Array
    """[T, B], false in the burn-in, in the last `n_step` steps and at a game's last frame."""
    weights: jax.Array
    """[B], importance weights, of which the largest is 1."""
    indices: Any
    """For the replay's `update`. Its contents may change."""

    def ahead(self, values: ArrayLike) -> jax.Array:
        """From `values` [T, B, ...], those at the step from which each step bootstraps."""
        values, (length, size) = jnp.asarray(values), self.steps.shape
        if values.shape[:2] != (length, size):
            raise ValueError(f"values must have shape [{length}, {size}, ...], not {values.shape}")
        return values[jnp.arange(length)[:, None] + self.steps, jnp.arange(size)]


def as_transitions(batch: Batch, indices: Any, discount: float) -> Transitions:
    """A sampler's batch, with each window summed."""
    returns = _summed(batch.window, discount)
    return Transitions(
        batch.stacks, batch.actions, *returns, batch.next_stacks, batch.weights, indices
    )


def as_sequences(batch: SequenceBatch, indices: Any, discount: float, burn_in: int) -> Sequences:
    """The same for sequences. Every array covers all T steps, so that a loss needs no slicing."""
    (stacks, rows, previous_actions), real = batch.trajectory, batch.window.real
    untrained = [(burn_in, real.shape[1]), (0, 0)]
    rewards, discounts, steps = (
        jnp.pad(array.reshape(-1, len(batch.weights)), untrained)
        for array in (*_summed(batch.window, discount), real.sum(1))
    )
    return Sequences(
        state=batch.core,
        stacks=stacks,
        first=rows.first,
        previous_actions=previous_actions,
        previous_rewards=rows.reward,
        actions=rows.action,
        rewards=rewards,
        discounts=discounts,
        steps=steps,
        mask=steps > 0,
        weights=batch.weights,
        indices=indices,
    )


def _summed(window: Window, discount: float) -> tuple[jax.Array, jax.Array]:
    # Past a time-out a step has no reward and discounts nothing, which shortens the window.
    discounts = jnp.where(window.real, discount * ~window.terminal, 1.0)
    return n_step_transition(window.rewards.T, discounts.T)
