"""Stacked autoencoders (Senanayake et al. 2017) and their ensembles, over test scores."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from latentjax.models.batches import SCORES, Input, Output
from latentjax.models.layers import Dense

TARGET_ACTIVITY = 0.1


class BinEncoding(NamedTuple):
    """Each score as ramps that rise from 0 to 1 across a quantile bin, then a flag for a missing value.

    `start` and `slope` are `[scores, bins]`; `centre` and `scale` are `[scores, bins + 1]`.
    """

    start: jax.Array
    slope: jax.Array
    centre: jax.Array
    scale: jax.Array


def padded_width(scores: int) -> int:
    """The next of a few widths, for each of which code is compiled once."""
    return max(32, 1 << (scores - 1).bit_length())


def encode(scores: Any, encoding: BinEncoding) -> Any:
    """`[..., scores]` to `[..., scores * (bins + 1)]`, in NumPy or JAX. A missing score takes its ramps' mean."""
    (start, slope, centre, scale), arrays = encoding, scores.__array_namespace__()
    missing = arrays.isnan(scores)[..., None]
    ramps = arrays.where(missing, centre[:, :-1], arrays.clip((scores[..., None] - start) * slope, 0, 1))
    encoded = (arrays.concatenate([ramps, missing], axis=-1) - centre) * scale
    return encoded.reshape(*scores.shape[:-1], -1)


class Stack(nn.Module):
    """The sigmoid encoders of a stack, under a softmax layer. With `members`, that many side by side.

    Tanh is `2 * sigmoid(2x) - 1`, so these are the paper's sigmoid networks, but centred, which trains faster.
    """

    widths: tuple[int, ...]
    classes: int
    members: int | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> Output:
        for depth, width in enumerate(self.widths):
            x = jnp.tanh(Dense(width, self.members, name=f"encoder_{depth}")(x))
        return Output(Dense(self.classes, self.members, name="output")(x), x)


def sparsity_penalty(activity: jax.Array) -> jax.Array:
    """Mean KL divergence of the units' mean activity, each between 0 and 1, from `TARGET_ACTIVITY`."""
    mean, target = jnp.clip(activity.mean(axis=0), 1e-6, 1 - 1e-6), TARGET_ACTIVITY
    return jnp.mean(target * jnp.log(target / mean) + (1 - target) * jnp.log((1 - target) / (1 - mean)))


class Ensemble(nn.Module):
    """Groups of stacks. The members of a group share their widths and their encoding of the scores.

    The logits are the log of the members' mean probability, and the latent is their latents side by side. The
    constant `weights` says how much each member counts; it is zero for those that the inner loop passed over.
    The constant `best` is the member that did best alone. The constant `columns`, if there is one, picks the scores.
    """

    widths: tuple[tuple[int, ...], ...]
    members: int
    classes: int

    def __call__(self, inputs: Mapping[str, Input]) -> Output:
        groups = self.each_group(inputs)
        weights: jax.Array = self.get_variable("constants", "weights")
        log_probabilities = nn.log_softmax(jnp.concatenate([group.logits for group in groups]))
        logits = nn.logsumexp(log_probabilities + jnp.log(weights)[:, None, None], axis=0)
        scales = jnp.sqrt(weights).reshape(len(groups), -1, 1, 1)
        latents = [jnp.hstack(group.latent * scale) for group, scale in zip(groups, scales, strict=True)]
        return Output(logits, jnp.hstack(latents))

    def member_logits(self, inputs: Mapping[str, Input]) -> jax.Array:
        """`[batch, all members, classes]`, as log probabilities."""
        logits = jnp.concatenate([group.logits for group in self.each_group(inputs)])
        return nn.log_softmax(logits).swapaxes(0, 1)

    @nn.compact
    def each_group(self, inputs: Mapping[str, Input]) -> list[Output]:
        scores = jnp.asarray(inputs[SCORES].values[:, 0])
        if self.has_variable("constants", "columns"):
            scores = scores[:, self.get_variable("constants", "columns")]
        return [
            Stack(widths, self.classes, self.members, name=f"group_{group}")(
                encode(scores, BinEncoding(**self.get_variable("constants", f"encoding_{group}")))
            )
            for group, widths in enumerate(self.widths)
        ]
