"""The LSTM. Only its recurrence is scanned: all else runs once over time x batch."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.losses import rescale
from jaxrl.networks.config import NetworkConfig
from jaxrl.networks.context import Context
from jaxrl.networks.fusion import fence
from jaxrl.networks.layers import Linear, Mode

# At first the units keep their contents for 1 to e^3.5 = 33 steps (Tallec and Ollivier 2018).
_LONGEST_MEMORY = 3.5


class Lstm(nn.Module):
    """Features [T · B, F] to outputs [T · B, width] and the last state.

    i, f, g, o = x W + h U + b,    c ← σ(f) c + σ(i) tanh(g),    h ← σ(o) tanh(c)
    """

    config: NetworkConfig
    num_actions: int

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode, context: Context) -> tuple[jax.Array, Any]:
        config, width, inputs = self.config, self.config.lstm, [x]
        if config.previous_action:
            inputs.append(context.one_hot_action(self.num_actions))
        if config.previous_reward:
            # Squashed, because a raw reward of 1,000 would saturate every gate.
            inputs.append(rescale(context.reward.reshape(-1, 1)))
        project = Linear(
            (4, width), nn.initializers.lecun_normal(), dtype=config.precision, name="input"
        )
        drive = project(jnp.concatenate(inputs, axis=1), mode).astype(jnp.float32)
        memory = jnp.linspace(0, _LONGEST_MEMORY, width)
        drive += jnp.array([-1.0, 1.0, 0.0, 0.0])[:, None] * memory
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (width, 4 * width))
        keep = 1.0 - context.first[..., None]
        outputs, core = unroll(kernel, drive.reshape(*keep.shape[:2], -1), keep, context.core)
        outputs = outputs.reshape(len(x), width)
        return (jnp.concatenate([x, outputs], axis=1) if config.lstm_skip else outputs), core


@jax.custom_vjp
def _recur(output: jax.Array, kernel: jax.Array, transposed: jax.Array) -> jax.Array:
    """h U, with a gradient in h alone."""
    return output @ kernel


_recur.defvjp(
    lambda output, kernel, transposed: (output @ kernel, transposed),
    lambda transposed, back: (back @ transposed, None, None),
)


def _scan(
    kernel: jax.Array, drive: jax.Array, keep: jax.Array, core: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """[T, B, width] outputs and the last state, from x W + b [T, B, 4 width] and keep [T, B, 1]."""
    # Otherwise every step of the gradient would transpose the kernel anew.
    transposed = fence(kernel.T.ravel()).reshape(kernel.T.shape)

    def step(state: Any, now: tuple[jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
        cell, output = (part * now[1] for part in state)
        i, f, g, o = jnp.split(now[0] + _recur(output, kernel, transposed), 4, axis=1)
        cell = nn.sigmoid(f) * cell + nn.sigmoid(i) * jnp.tanh(g)
        output = nn.sigmoid(o) * jnp.tanh(cell)
        return (cell, output), output

    state, outputs = jax.lax.scan(step, (core[:, 0], core[:, 1]), (drive, keep))
    return outputs, jnp.stack(state, axis=1)


# Autodiff would add a whole [width, 4 width] to the kernel's gradient at every step. Here that
# gradient is one matrix product after the scan.
unroll = jax.custom_vjp(_scan)


def _forward(
    kernel: jax.Array, drive: jax.Array, keep: jax.Array, core: jax.Array
) -> tuple[Any, tuple[Callable, jax.Array]]:
    (outputs, last), pull = jax.vjp(lambda d, c: _scan(kernel, d, keep, c), drive, core)
    earlier = jnp.concatenate([core[None, :, 1], outputs[:-1]]) * keep
    return (outputs, last), (pull, earlier)


def _backward(saved: tuple[Callable, jax.Array], cotangents: Any) -> tuple[Any, ...]:
    pull, earlier = saved
    to_drive, to_core = pull(cotangents)
    return jnp.einsum("tbh,tbg->hg", earlier, to_drive), to_drive, None, to_core


unroll.defvjp(_forward, _backward)
