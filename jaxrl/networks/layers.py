"""The dense layer that every network here is built from, and the modes that they run in."""

import enum
import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.config import NetworkConfig


class Mode(enum.Enum):
    """What a forward pass is for. Batch norm uses the batch's statistics only to `LEARN`."""

    EVALUATE = "without noise"
    ACT = "with separate noise for each environment"
    BOOTSTRAP = "with one draw of noise for the batch"
    LEARN = "with one draw of noise, updating batch norm"


def kernel_init(config: NetworkConfig, output: bool = False) -> nn.initializers.Initializer:
    """The initialiser that `config.init` names."""
    if config.init == "uniform":
        return nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
    return nn.initializers.variance_scaling(0.01 if output else 2.0, "fan_in", "truncated_normal")


class Linear(nn.Module):
    """[B, F] to [B, *shape], with factorised Gaussian noise (Fortunato et al. 2018) if asked.

    y = x (W + σ_W ⊙ f(ε_in) f(ε_out)ᵀ) + b + σ_b ⊙ f(ε_out),    f(ε) = sign(ε) sqrt(|ε|)
    """

    shape: tuple[int, ...]
    initializer: nn.initializers.Initializer
    sigma: float | None = None
    """σ₀, or None for no noise."""
    dtype: str = "float32"
    by_output: bool = True
    """Keep W as [outputs, F], which a CPU reads in order, and not as [F, *shape]."""

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        batch, inputs, outputs = len(x), x.shape[-1], math.prod(self.shape)

        def affine(
            x: jax.Array,
            suffix: str,
            kernel: nn.initializers.Initializer,
            bias: nn.initializers.Initializer,
        ) -> jax.Array:
            def first(key: jax.Array) -> jax.Array:
                w = kernel(key, (inputs, outputs))
                return w.T if self.by_output else w.reshape(inputs, *self.shape)

            w = self.param(f"kernel{suffix}", first)
            b = self.param(f"bias{suffix}", bias, self.shape)
            x, w, b = (array.astype(self.dtype) for array in (x, w, b))
            y = _product(x, w) if self.by_output else x @ w.reshape(inputs, outputs)
            return y + b.reshape(outputs)

        y = affine(x, "", self.initializer, nn.initializers.zeros)
        if self.sigma is not None and mode is not Mode.EVALUATE:
            draws = batch if mode is Mode.ACT else 1
            noise = jax.random.normal(self.make_rng("noise"), (draws, inputs + outputs))
            noise = jnp.sign(noise) * jnp.sqrt(jnp.abs(noise))
            sigma = nn.initializers.constant(self.sigma / math.sqrt(inputs), jnp.float32)
            y += affine(x * noise[:, :inputs], "_sigma", sigma, sigma) * noise[:, inputs:]
        return y.reshape(batch, *self.shape)


@jax.custom_vjp
def _product(x: jax.Array, w: jax.Array) -> jax.Array:
    """x Wᵀ. Neither it nor its gradient transposes W, which is most of a small batch's cost."""
    return _held(w @ x.T).T


def _held(x: jax.Array) -> jax.Array:
    """[outputs, B]. If B is small, XLA must not swap this for its transpose and so repack W."""
    return jax.lax.optimization_barrier(x) if 2 * x.shape[1] <= len(x) else x


_product.defvjp(
    lambda *inputs: (_product(*inputs), inputs),
    lambda inputs, back: (back @ inputs[1], _held(back.T) @ inputs[0]),
)


def hidden_layer(config: NetworkConfig, width: int, name: str) -> Linear:
    """A dense layer that is noisy if the network is."""
    sigma = config.noise_scale if config.noisy else None
    return Linear((width,), kernel_init(config), sigma, config.precision, name=name)
