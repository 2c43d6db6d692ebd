"""One network over several kinds of input."""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

from latentjax.models.layers import Input, Output


class Fusion(nn.Module):
    """Adds the evidence of its `parts`, such as a scan head and an ensemble, and sets their latents side by side.

    The constants `trust` and `latent_scale` hold a factor for each part.
    """

    parts: tuple[nn.Module, ...]

    def __call__(self, inputs: Mapping[str, Input]) -> Output:
        trust: jax.Array = self.get_variable("constants", "trust")
        scale: jax.Array = self.get_variable("constants", "latent_scale")
        outputs = [part(inputs) for part in self.parts]
        return Output(
            sum(trust[at] * output.logits for at, output in enumerate(outputs)),
            jnp.hstack([scale[at] * output.latent for at, output in enumerate(outputs)]),
        )
