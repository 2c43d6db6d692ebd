"""One network over several kinds of input."""

from collections.abc import Mapping, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from latentjax.models.batches import Input, Output
from latentjax.models.network import Network, join_networks


class Fusion(nn.Module):
    """Adds the evidence of its `parts`, such as a scan head and an ensemble, and sets their latents side by side.

    The constants `trust` and `latent_scale` hold a factor for each part.
    """

    parts: tuple[nn.Module, ...]

    def __call__(self, inputs: Mapping[str, Input]) -> Output:
        trust: jax.Array = self.get_variable("constants", "trust")
        scale: jax.Array = self.get_variable("constants", "latent_scale")
        outputs = [Output(*part(inputs)) for part in self.parts]
        return Output(
            sum(trust[at] * output.logits for at, output in enumerate(outputs)),
            jnp.hstack([scale[at] * output.latent for at, output in enumerate(outputs)]),
        )


def fused(parts: Sequence[Network], trust: np.ndarray, latent_scale: np.ndarray) -> Network:
    # These are the names that Flax gives the modules in a tuple.
    named = {f"parts_{at}": part for at, part in enumerate(parts)}
    constants = {"trust": trust.astype("f4"), "latent_scale": latent_scale.astype("f4")}
    return join_networks(lambda **modules: Fusion(tuple(modules.values())), named, **constants)
