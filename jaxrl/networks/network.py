"""The one network: a torso, an optional LSTM, and heads for Q-values or for a policy.

Batches are flat. A recurrent network reads its N = T · B rows as [T, B], time first.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.config import NetworkConfig
from jaxrl.networks.context import Context
from jaxrl.networks.layers import Linear, Mode, hidden_layer, kernel_init
from jaxrl.networks.lstm import Lstm
from jaxrl.networks.reuse import KEPT
from jaxrl.networks.torso import Torso
from jaxrl.shards import ALONE, Shards

Tree = dict[str, Any]

_VALUE_OUTPUTS = ("action_output", "value_output")


class Pass(NamedTuple):
    """What a forward pass gives."""

    outputs: Any
    batch_stats: Tree
    core: Any
    """The LSTM's state after the last step, or () if there is no LSTM."""
    kept: Tree | None = None
    """The activations, if they were asked for."""


class Judgement(NamedTuple):
    """An actor-critic's outputs: logits [N, actions] and values [N, 1]."""

    logits: jax.Array
    values: jax.Array


class Network:
    """[N, stack, *frame] to Q [N, actions, components], or to a `Judgement` if `policy` is set.

    Dueling: Q = V + A − mean_a A. `run` is `trunk` and then `head`, the last layer alone, which
    value scales treat apart.
    """

    def __init__(
        self,
        config: NetworkConfig,
        pictures: bool,
        num_actions: int,
        components: int = 1,
        zero_output: bool = False,
        policy: bool = False,
        shards: Shards = ALONE,
    ) -> None:
        self._config, self._policy = config, policy
        shapes: dict[str, tuple[int, ...]]
        shapes = {"policy": (num_actions,)} if policy else {"action": (num_actions, components)}
        if policy or config.dueling:
            shapes["value"] = (1, components)
        self._trunk = _Trunk(config, pictures, num_actions, tuple(shapes), shards)
        self._head = _Head(config, tuple(shapes.items()), zero_output)

    def blank_core(self, batch: int) -> Any:
        """The LSTM's state at a game's start, [batch, 2, width], or () if there is no LSTM."""
        return jnp.zeros((batch, 2, self._config.lstm)) if self._config.lstm else ()

    def create(self, key: jax.Array, stacks: jax.Array) -> tuple[Tree, Tree]:
        """New parameters and batch-norm statistics."""
        zeros = jnp.zeros((1, len(stacks)))
        context = Context(self.blank_core(len(stacks)), zeros > 0, zeros.astype(int), zeros)
        (features, _), trunk = self._trunk.init_with_output(key, stacks, Mode.LEARN, context)
        head = self._head.init(key, features, Mode.LEARN)
        return {**trunk["params"], **head["params"]}, dict(trunk.get("batch_stats", {}))

    def run(
        self,
        params: Tree,
        batch_stats: Tree,
        stacks: jax.Array,
        mode: Mode,
        key: jax.Array,
        context: Context | None = None,
        kept: Tree | None = None,
    ) -> Pass:
        """The whole network. Only an LSTM and `previous_action` read `context`.

        Where it is `reusable`, an empty `kept` asks for the activations, and a full one gives them.
        """
        trunk = self.trunk(params, batch_stats, stacks, mode, key, context, kept)
        return trunk._replace(outputs=self.head(params, trunk.outputs, mode, key))

    def trunk(
        self,
        params: Tree,
        batch_stats: Tree,
        stacks: jax.Array,
        mode: Mode,
        key: jax.Array,
        context: Context | None = None,
        kept: Tree | None = None,
    ) -> Pass:
        """All but the last layer. Its outputs are each stream's features, [N, F]."""
        state = {"batch_stats": batch_stats} | ({} if kept is None else {KEPT: kept})
        (features, core), changed = self._trunk.apply(
            state | {"params": params}, stacks, mode, context, rngs={"noise": key}, mutable=[*state]
        )
        return Pass(features, changed["batch_stats"], core, changed.get(KEPT))

    def head(self, params: Tree, features: Tree, mode: Mode, key: jax.Array) -> Any:
        """The last layer."""
        streams: Any = self._head.apply({"params": params}, features, mode, rngs={"noise": key})
        if self._policy:
            return Judgement(streams["policy"], streams["value"][:, 0])
        q = streams["action"]
        return streams["value"] + q - q.mean(1, keepdims=True) if "value" in streams else q


class _Trunk(nn.Module):
    config: NetworkConfig
    pictures: bool
    num_actions: int
    streams: tuple[str, ...]
    shards: Shards

    @nn.compact
    def __call__(self, stacks: jax.Array, mode: Mode, context: Context) -> tuple[Tree, Any]:
        config = self.config
        beside = None
        if config.previous_action and not config.lstm:
            beside = context.one_hot_action(self.num_actions)
        x, core = Torso(config, self.pictures, self.shards, name="torso")(stacks, mode, beside), ()
        if config.lstm:
            x, core = Lstm(config, self.num_actions, name="lstm")(x, mode, context)
        features = dict.fromkeys(self.streams, x)
        for name in self.streams:
            for i, width in enumerate(config.head_dense):
                layer = hidden_layer(config, width, f"{name}_dense{i}")
                features[name] = nn.relu(layer(features[name], mode))
        return features, core


class _Head(nn.Module):
    config: NetworkConfig
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    zero: bool

    @nn.compact
    def __call__(self, features: Tree, mode: Mode) -> Tree:
        config = self.config
        init = nn.initializers.zeros if self.zero else kernel_init(config, output=True)
        sigma = (0.0 if self.zero else config.noise_scale) if config.noisy else None
        return {
            name: Linear(shape, init, sigma, by_output=False, name=f"{name}_output")(
                features[name], mode
            )
            for name, shape in self.shapes
        }


def map_output(function: Callable[[jax.Array], jax.Array], params: Tree) -> Tree:
    """Apply `function` to every array, each [..., components], of the last layer of values."""
    return params | {
        name: jax.tree.map(function, params[name]) for name in _VALUE_OUTPUTS if name in params
    }


def transform_output(params: Tree, ratio: jax.Array, shift: jax.Array) -> Tree:
    """Parameters under which every value f becomes ratio · f + shift, noise included."""
    params = map_output(lambda array: array * ratio, params)
    # A shift of the advantages would cancel against their mean.
    name = "value_output" if "value_output" in params else "action_output"
    return params | {name: params[name] | {"bias": params[name]["bias"] + shift}}
