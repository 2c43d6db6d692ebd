"""A linear network on one wide input, such as aligned voxels or the features of images."""

from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp

from latentjax.models.batches import Input, Output
from latentjax.models.layers import Dense


class LinearHead(nn.Module):
    """Projects the input `source` to a latent of `width`, and that to logits. What is absent or NaN adds nothing."""

    source: str
    classes: int
    width: int

    @nn.compact
    def __call__(self, inputs: Mapping[str, Input]) -> Output:
        values, present = inputs[self.source]
        centre, scale = (self.variables["constants"][name] for name in ("centre", "scale"))
        scaled = jnp.nan_to_num((values.mean(axis=1) - centre) * scale)
        latent = present[:, None] * Dense(self.width, name="latent")(scaled)
        return Output(present[:, None] * Dense(self.classes, name="output")(latent), latent)
