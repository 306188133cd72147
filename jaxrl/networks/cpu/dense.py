"""A dense layer's product that never transposes its kernel, most of a small batch's cost."""

import jax


@jax.custom_vjp
def product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """x [B, F] and W [outputs, F] to x Wᵀ [B, outputs]."""
    return _kept(kernel @ x.T).T


def _kept(x: jax.Array) -> jax.Array:
    """[outputs, B]. If B is small, XLA must not swap this for its transpose and so repack W."""
    return jax.lax.optimization_barrier(x) if 2 * x.shape[1] <= len(x) else x


product.defvjp(
    lambda *inputs: (product(*inputs), inputs),
    lambda inputs, back: (back @ inputs[1], _kept(back.T) @ inputs[0]),
)
