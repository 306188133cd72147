"""Replayed pictures are moved and brightened (Kostrikov et al. 2021), and mirrored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl import JaxrlError, losses
from jaxrl.envs import action_names
from jaxrl.extend import Addon, Config, Section, setting
from jaxrl.networks import BACKGROUND_STEP

_MARKED_ROWS, _MARK = 2, 96.0


@dataclass(frozen=True)
class ShiftConfig(Section):
    """Augmenting replayed pictures."""

    shift: int = setting(0, "most pixels by which a replayed picture moves", least=0, most=100)
    intensity_noise: float = setting(
        0.0, "deviation of a random factor on each replayed picture", least=0, below=0.5
    )
    mirror: bool = setting(
        False, "Atari: mirror half of the replayed transitions, and swap their LEFT and RIGHT"
    )

    @property
    def chosen(self) -> str:
        """The flag that asks for augmentation, if any does."""
        on = {"shift": self.shift, "intensity-noise": self.intensity_noise, "mirror": self.mirror}
        return next((f"--{name}" for name, value in on.items() if value), "")


class Augmentation(Addon):
    """Each state of a transition is augmented apart, and the steps of a sequence all alike.

    `--mirror` takes a transition whole, with its actions. A game that is not symmetric thus gains
    a mirrored twin. The twin's top rows are brightened, so that the network can tell them apart.

    A network that subtracts each pixel's running mean b is given augment(x − b) + b, so that the
    scenery still cancels. The add-on's state is then its own running mean of the same frames.
    """

    sections = (ShiftConfig,)

    def __init__(self, name: str, agent: Any) -> None:
        super().__init__(name, agent)
        settings, game = self.config[ShiftConfig], self.config.value("game")
        if not self.spec.is_image:
            raise JaxrlError(f"{settings.chosen} acts on pictures, and {game} shows none alone")
        if settings.mirror:
            names = action_names(self.config.env)
            if not all(map(str.isalpha, names)):
                raise JaxrlError(
                    f"--mirror needs a joystick's LEFT and RIGHT, and {game} only numbers its "
                    "actions: give --no-mirror"
                )
            self._mirrored = mirrored_actions(names)

    @classmethod
    def is_on(cls, config: Config) -> bool:
        return bool(config[ShiftConfig].chosen)

    @classmethod
    def check_agent(cls, name: str, agent: Any, config: Config) -> None:
        if config[ShiftConfig].mirror and (agent.is_recurrent(config) or not agent.off_policy):
            raise JaxrlError(
                f"--mirror needs a replay of single transitions, which --agent "
                f"{config.value('agent')} does not have here: give --no-mirror"
            )
        super().check_agent(name, agent, config)

    def init(self, key: jax.Array, stacks: jax.Array, features: Any) -> tuple[Any, Any]:
        subtracts = self.config.network.has_background
        return (), losses.init_moments(stacks.shape[2:]) if subtracts else ()

    def batch(self, state: Any, batch: Any, key: jax.Array, steps: jax.Array) -> tuple[Any, Any]:
        settings = self.config[ShiftConfig]
        if state:
            frames = batch.stacks.reshape(-1, self.config.env.stack, *state.mean.shape)[:, -1]
            state = losses.update_moments(state, self.shards.gather(frames), BACKGROUND_STEP)

        if settings.mirror:
            flips = jax.random.bernoulli(jax.random.fold_in(key, 3), shape=batch.actions.shape)
            batch = self._swap_actions(batch, flips)

        def changed(stacks: jax.Array, key: jax.Array) -> jax.Array:
            x = stacks - state.mean if state else stacks
            if settings.mirror:
                flipped = flips.reshape(-1, *[1] * (x.ndim - 1))
                x = jnp.where(flipped, jnp.flip(x, 3), x)
            x = augment(x, key, settings.shift, settings.intensity_noise)
            if settings.mirror:
                top = (jnp.arange(x.shape[2]) < _MARKED_ROWS).reshape(-1, *[1] * (x.ndim - 3))
                x += _MARK * (flipped & top)
            return x + state.mean if state else x

        if future := batch.future:
            keys = jax.random.split(jax.random.fold_in(key, 2), len(future.stacks))
            future = future._replace(stacks=jax.vmap(changed)(future.stacks, keys))
        if hasattr(batch, "next_stacks"):
            one, other = jax.random.split(key)
            batch = batch._replace(next_stacks=changed(batch.next_stacks, other))
            return batch._replace(stacks=changed(batch.stacks, one), future=future), state
        stacks = jax.vmap(changed, (0, None))(batch.stacks, key)
        return batch._replace(stacks=stacks, future=future), state

    def _swap_actions(self, batch: Any, flips: jax.Array) -> Any:
        """The batch with every action of the transitions `flips` [B] mirrored. −1 is no action."""

        def swap(actions: jax.Array) -> jax.Array:
            mirrored = jnp.array(self._mirrored)[actions]
            return jnp.where(flips & (actions >= 0), mirrored, actions)

        actions, previous = jax.tree.map(swap, (batch.actions, batch.previous_actions))
        future = batch.future and batch.future._replace(actions=swap(batch.future.actions))
        return batch._replace(actions=actions, previous_actions=previous, future=future)


def mirrored_actions(names: Sequence[str]) -> list[int]:
    """For each action, the one with LEFT and RIGHT exchanged, or itself if there is no such one.

    >>> mirrored_actions(["NOOP", "RIGHT", "LEFT", "UPLEFT"])
    [0, 2, 1, 3]
    """
    twins = (
        name.replace("LEFT", "RIGHT") if "LEFT" in name else name.replace("RIGHT", "LEFT")
        for name in names
    )
    return [names.index(twin) if twin in names else own for own, twin in enumerate(twins)]


def augment(stacks: jax.Array, key: jax.Array, most: int, noise: float) -> jax.Array:
    """Shift each of [B, stack, H, W, ...], and multiply it by 1 + noise · clip(N(0, 1), ±2).

    With noise the result is float32, and is not clipped to a byte's range.
    """
    if most:
        stacks = random_shifts(stacks, key, most)
    if not noise:
        return stacks
    draws = jax.random.normal(jax.random.fold_in(key, 1), (len(stacks),) + (1,) * (stacks.ndim - 1))
    return stacks * (1 + noise * jnp.clip(draws, -2, 2))


def random_shifts(stacks: jax.Array, key: jax.Array, most: int) -> jax.Array:
    """Move each of [B, stack, H, W, ...] by up to `most` pixels each way, repeating its edges.

    The frames of one stack move together, so what moves within it keeps its speed.
    """
    rest = stacks.ndim - 4
    padded = jnp.pad(stacks, [(0, 0)] * 2 + [(most, most)] * 2 + [(0, 0)] * rest, mode="edge")

    def cut(stack: jax.Array, corner: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice(stack, (0, *corner, *[0] * rest), stacks.shape[1:])

    return jax.vmap(cut)(padded, jax.random.randint(key, (len(stacks), 2), 0, 2 * most + 1))
