"""The optimiser, with a learning rate that follows environment steps."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.config import OptimizerConfig
from jaxrl.agents.schedules import linear
from jaxrl.shards import ALONE, Shards


class Optimizer:
    """Average over the shards, clip by value, clip by norm, apply the chosen rule, and decay."""

    def __init__(self, config: OptimizerConfig, shards: Shards = ALONE) -> None:
        self._config, self._shards = config, shards
        if config.optimizer == "adam":
            self._rule = optax.scale_by_adam(eps=config.optimizer_eps)
        elif config.optimizer == "radam":
            self._rule = optax.scale_by_radam(eps=config.optimizer_eps)
        else:
            self._rule = optax.scale_by_rms(
                config.rmsprop_decay,
                config.optimizer_eps,
                config.rmsprop_start,
                eps_in_sqrt=config.rmsprop_eps_inside,
            )

    def init(self, params: Any) -> Any:
        """The state for these parameters."""
        return self._rule.init(params)

    def rate(self, steps: jax.Array) -> jax.Array:
        """The learning rate after this many environment steps."""
        config = self._config
        if config.final_learning_rate is None:
            return jnp.float32(config.learning_rate)
        return linear(
            config.learning_rate, config.final_learning_rate, config.learning_rate_steps, steps
        )

    def step(self, params: Any, state: Any, grads: Any, steps: jax.Array) -> tuple[Any, Any]:
        """New parameters and state."""
        grads = self._shards.mean(grads)
        if value := self._config.clip_grad_value:
            grads, _ = optax.clip(value).update(grads, optax.EmptyState())
        if limit := self._config.clip_grad_norm:
            # A product, which fuses into the rule. Optax's division takes a pass of its own.
            grads = optax.tree.scale(limit / jnp.maximum(optax.tree.norm(grads), limit), grads)
        directions, state = self._rule.update(grads, state)
        if decay := self._config.weight_decay:  # apart from the gradient, as in AdamW
            kernels = jax.tree.map_with_path(_is_kernel, params)
            rule = optax.add_decayed_weights(decay, kernels)
            directions, _ = rule.update(directions, rule.init(params), params)
        rate = self.rate(steps)
        return jax.tree.map(lambda param, d: param - rate * d, params, directions), state


def _is_kernel(path: Any, _: jax.Array) -> bool:
    return jax.tree_util.keystr(path[-1:], simple=True) == "kernel"
