"""The `cnn` and `cnn_rnn` heads of Kollia et al. (2019), over backbone features."""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

from latentjax.models.batches import Input, Output
from latentjax.models.layers import Dense, dropout


class GRU(nn.Module):
    """One GRU layer over `[..., steps, features]` from a zero state, with PyTorch's gate order and formula."""

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        driven = Dense(3 * self.features, name="input")(x)
        recurrent = Dense(3 * self.features, name="state")
        state = jnp.zeros((*x.shape[:-2], self.features), x.dtype)
        states = []
        for step in range(x.shape[-2]):
            reset_x, keep_x, new_x = jnp.split(driven[..., step, :], 3, axis=-1)
            reset_h, keep_h, new_h = jnp.split(recurrent(state), 3, axis=-1)
            keep = nn.sigmoid(keep_x + keep_h)
            state = keep * state + (1 - keep) * jnp.tanh(new_x + nn.sigmoid(reset_x + reset_h) * new_h)
            states.append(state)
        return jnp.stack(states, axis=-2)


class ScanHead(nn.Module):
    """Dense layers, then GRU layers if there are any.

    The first layer is a sum of one product for each modality, and the modalities' batch axes broadcast. A grid
    of `a` triplets by `b` DaT images therefore costs `a + b` products, not `a * b`. The constant `weights` says how
    much each modality counts. `seeds`, for dropout, are given only in training.
    """

    modalities: tuple[str, ...]
    classes: int
    dense: tuple[int, ...]
    recurrent: tuple[int, ...] = ()
    dropout: float = 0.0

    @nn.compact
    def __call__(self, inputs: Mapping[str, Input], seeds: Mapping[str, jax.Array] | None = None) -> Output:
        weights = self.variable("constants", "weights", jnp.ones, len(self.modalities)).value
        shares = [weight * inputs[name].present for weight, name in zip(weights, self.modalities, strict=True)]
        x = jnp.zeros(())
        for position, modality in enumerate(self.modalities):
            values = inputs[modality].values
            centre = self.variable("constants", f"centre_{position}", jnp.zeros, values.shape[-1]).value
            scale = self.variable("constants", f"scale_{position}", jnp.ones, values.shape[-1]).value
            values = (values - centre) * scale
            if seeds is not None and self.dropout:
                values = dropout(values, seeds[modality][..., None], self.dropout)
            x += shares[position][..., None, None] * Dense(self.dense[0], name=f"input_{position}")(values)
        # Normalised by the modalities that are present, so that a weak one alone still drives the layer fully.
        x = nn.relu(x * jax.lax.rsqrt(sum(share**2 for share in shares) + 1e-12)[..., None, None])
        for depth, width in enumerate(self.dense[1:], start=1):
            x = nn.relu(Dense(width, name=f"dense_{depth}")(x))
        for depth, width in enumerate(self.recurrent):
            x = GRU(width, name=f"gru_{depth}")(x)
        latent = x[..., -1, :] if self.recurrent else x.mean(axis=-2)
        logits = Dense(self.classes, name="output")(latent)
        if seeds is None:
            # With part of the evidence absent, the answer is less sure.
            logits *= jnp.sqrt(sum(shares) / weights.sum())[..., None]
        return Output(logits, latent)
