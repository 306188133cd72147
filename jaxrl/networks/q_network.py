"""The Q-network, and the two edits that value scales make to its last layer."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

from jaxrl.networks.config import NetworkConfig
from jaxrl.networks.layers import Linear, Mode, hidden_layer, kernel_init
from jaxrl.networks.torso import Torso

Tree = dict[str, Any]

_OUTPUTS = ("action_output", "value_output")


class QNetwork(nn.Module):
    """[B, stack, *frame] to [B, actions, components]. Dueling: Q = V + A − mean_a A."""

    config: NetworkConfig
    pictures: bool
    num_actions: int
    components: int = 1
    zero_output: bool = False

    @nn.compact
    def __call__(self, stacks: jax.Array, mode: Mode) -> jax.Array:
        features = Torso(self.config, self.pictures, name="torso")(stacks, mode)
        q = self._stream("action", features, self.num_actions, mode)
        if self.config.dueling:
            q = self._stream("value", features, 1, mode) + q - q.mean(1, keepdims=True)
        return q

    def _stream(self, name: str, x: jax.Array, outputs: int, mode: Mode) -> jax.Array:
        config = self.config
        for i, width in enumerate(config.head_dense):
            x = nn.relu(hidden_layer(config, width, f"{name}_dense{i}")(x, mode))
        init = nn.initializers.zeros if self.zero_output else kernel_init(config, output=True)
        sigma = (0.0 if self.zero_output else config.noise_scale) if config.noisy else None
        return Linear((outputs, self.components), init, sigma, name=f"{name}_output")(x, mode)

    @nn.nowrap
    def create(self, key: jax.Array, stacks: jax.Array) -> tuple[Tree, Tree]:
        """New parameters and batch-norm statistics."""
        variables = self.init(key, stacks, Mode.LEARN)
        return dict(variables["params"]), dict(variables.get("batch_stats", {}))

    @nn.nowrap
    def run(
        self, params: Tree, batch_stats: Tree, stacks: jax.Array, mode: Mode, key: jax.Array
    ) -> tuple[jax.Array, Tree]:
        """The outputs, and the batch-norm statistics after this pass."""
        variables = {"params": params, "batch_stats": batch_stats}
        outputs, changed = self.apply(
            variables, stacks, mode, rngs={"noise": key}, mutable=["batch_stats"]
        )
        return outputs, changed["batch_stats"]


def map_output(function: Callable[[jax.Array], jax.Array], params: Tree) -> Tree:
    """Apply `function` to every array, each [..., components], of the last layer."""
    return params | {
        name: jax.tree.map(function, params[name]) for name in _OUTPUTS if name in params
    }


def transform_output(params: Tree, ratio: jax.Array, shift: jax.Array) -> Tree:
    """Parameters under which every output f becomes ratio · f + shift, noise included."""
    params = map_output(lambda array: array * ratio, params)
    # A shift of the advantages would cancel against their mean.
    name = "value_output" if "value_output" in params else "action_output"
    return params | {name: params[name] | {"bias": params[name]["bias"] + shift}}
