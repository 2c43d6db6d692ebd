"""A student's network, made to answer in its teacher's latent space."""

from collections.abc import Mapping

import flax.linen as nn

from latentjax.models.layers import Dense, Input, Output


class Bridged(nn.Module):
    """The student's logits, and a linear map of its latent to the teacher's `width`."""

    student: nn.Module
    width: int

    @nn.compact
    def __call__(self, inputs: Mapping[str, Input]) -> Output:
        logits, latent = self.student(inputs)
        return Output(logits, Dense(self.width, name="bridge")(latent))
