"""One network over scans and scores."""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

from latentjax.models.layers import Input, Output


class Fusion(nn.Module):
    """Adds the evidence of a scan head and an ensemble, and sets their latents side by side.

    The constants `trust` and `latent_scale` hold a factor for each of the two.
    """

    scans: nn.Module
    scores: nn.Module

    def __call__(self, inputs: Mapping[str, Input]) -> Output:
        trust: jax.Array = self.get_variable("constants", "trust")
        scale: jax.Array = self.get_variable("constants", "latent_scale")
        scans, scores = self.scans(inputs), self.scores(inputs)
        return Output(
            trust[0] * scans.logits + trust[1] * scores.logits,
            jnp.hstack([scale[0] * scans.latent, scale[1] * scores.latent]),
        )
