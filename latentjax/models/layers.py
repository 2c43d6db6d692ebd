"""Pieces that every head is made of."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np


class Dense(nn.Module):
    """`x @ kernel + bias`, for one network or for the members of an ensemble side by side.

    With `members`, the kernel is `[members, in, out]`, `x` is `[batch, in]` or `[members, batch, in]`, and
    the result is `[members, batch, out]`.
    """

    features: int
    members: int | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        lead = () if self.members is None else (self.members,)
        spread = nn.initializers.lecun_uniform(batch_axis=tuple(range(len(lead))))
        kernel = self.param("kernel", spread, (*lead, x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (*lead, self.features))
        if lead:
            return x @ kernel + bias[:, None]
        # One flat product: XLA's CPU kernels are slower with several batch axes.
        return (x.reshape(-1, x.shape[-1]) @ kernel + bias).reshape(*x.shape[:-1], self.features)


def initial_params(shapes: Any, rng: np.random.Generator) -> Any:
    """Starting weights for a tree of `Dense` shapes: LeCun's, and a tenth of that in a layer called `output`.

    They are drawn with NumPy, since JAX's generator takes longer to compile than a small head takes to train.
    """

    def draw(path: Any, leaf: Any) -> np.ndarray:
        if path[-1].key == "bias":
            return np.zeros(leaf.shape, np.float32)
        bound = (3 / leaf.shape[-2]) ** 0.5 * (0.1 if path[-2].key == "output" else 1)
        return (rng.random(leaf.shape, np.float32) - 0.5) * (2 * bound)

    return jax.tree.map_with_path(draw, shapes)


def dropout(x: jax.Array, seeds: jax.Array, rate: jax.Array | float) -> jax.Array:
    """Dropout whose mask depends only on each row's uint32 seed, and so not on the number of devices.

    The bits come from MurmurHash3's finaliser, which fuses into the product; threefry costs more than the
    layer that follows.
    """
    bits = seeds[..., None] + jnp.arange(x.shape[-1], dtype=jnp.uint32) * jnp.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return jnp.where((bits >> 8).astype(jnp.int32) >= rate * 2**24, x / (1 - rate), 0)
