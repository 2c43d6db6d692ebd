"""The parts of a student's network: what it keeps of its teacher, and its bridge to the teacher's latents."""

from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp

from latentjax.models.batches import SCORES, Input, Output
from latentjax.models.layers import Dense


class Narrowed(nn.Module):
    """A network run on some of its inputs.

    The constant `stand_ins` has one example of every input. It serves for the inputs that are not given,
    and for the scores that are not among the constant `columns`.
    """

    whole: nn.Module

    def __call__(self, inputs: Mapping[str, Input]) -> Output:
        constants = self.variables["constants"]
        size = len(next(iter(inputs.values())).present)
        filled = {
            name: Input(**{part: jnp.repeat(array, size, axis=0) for part, array in one.items()})
            for name, one in constants["stand_ins"].items()
        }
        if SCORES in inputs:
            (values, present), columns = inputs[SCORES], constants["columns"]
            inputs = {**inputs, SCORES: Input(filled[SCORES].values.at[..., columns].set(values), present)}
        return Output(*self.whole({**filled, **inputs}))


class WithTeacher(nn.Module):
    """Adds the evidence of a clinic's own network and of its teacher, and sets their latents side by side.

    Students of formats 1 to 3 have it. The constant `trust` holds a factor for each.
    `offset` centres the teacher's logits on the clinic.
    """

    own: nn.Module
    teacher: Narrowed

    def __call__(self, inputs: Mapping[str, Input]) -> Output:
        trust, offset = (self.variables["constants"][name] for name in ("trust", "offset"))
        own, teacher = Output(*self.own(inputs)), self.teacher(inputs)
        return Output(
            trust[0] * own.logits + trust[1] * (teacher.logits - offset), jnp.hstack([own.latent, teacher.latent])
        )


class Bridged(nn.Module):
    """The student's logits, and its latent under linear `maps` to the teacher's `width`: one, or one a class.

    The logits choose among the maps, so the diagnosis decides the class of the prototype, and the map only
    which of that class. The constant `class_bias` is the calibration's bias in units of the logits, and `sharpness`
    says how quickly one map gives way to the next.
    """

    student: nn.Module
    width: int
    maps: int

    @nn.compact
    def __call__(self, inputs: Mapping[str, Input]) -> Output:
        logits, latent = self.student(inputs)
        sharpness, class_bias = (self.variables["constants"][name] for name in ("sharpness", "class_bias"))
        shares = nn.softmax(sharpness * (logits + class_bias)[:, : self.maps])
        mapped = Dense(self.width, self.maps, name="bridge")(latent)
        return Output(logits, jnp.sum(shares.T[..., None] * mapped, axis=0))
