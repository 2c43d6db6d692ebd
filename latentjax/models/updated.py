"""A network together with those that updates have added to it."""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

from latentjax.models.batches import Input, Output
from latentjax.models.layers import Dense


class Updated(nn.Module):
    """The logits of all `parts`, each by its factor in the constant `trust`, and the latent of the first.

    The prototypes lie in that latent. A later part may move it, through a hidden layer of the width given in `moves`.
    The constant `shares` says how much of the answer is each part's.
    """

    parts: tuple[nn.Module, ...]
    moves: tuple[int, ...]

    @nn.compact
    def __call__(self, inputs: Mapping[str, Input]) -> Output:
        trust: jax.Array = self.get_variable("constants", "trust")
        outputs = [Output(*part(inputs)) for part in self.parts]
        latent = outputs[0].latent
        for at, width in enumerate(self.moves):
            if width:
                hidden = nn.relu(Dense(width, name=f"units_{at}")(jnp.hstack([latent, outputs[at].latent])))
                latent += Dense(latent.shape[1], name=f"move_{at}")(hidden)
        return Output(sum(trust[at] * output.logits for at, output in enumerate(outputs)), latent)

    def member_logits(self, inputs: Mapping[str, Input]) -> jax.Array:
        """The logits with each member in turn standing for the last part, which must be an ensemble."""
        trust: jax.Array = self.get_variable("constants", "trust")
        earlier = jnp.asarray(sum(trust[at] * part(inputs)[0] for at, part in enumerate(self.parts[:-1])))
        return earlier[:, None] + trust[-1] * self.parts[-1].member_logits(inputs)
