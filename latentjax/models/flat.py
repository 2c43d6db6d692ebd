"""A user's own module as a network: it is given one array of imputed and scaled features."""

import inspect
from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp

from latentjax.errors import InputError
from latentjax.models.batches import Input, Output

# The names that Flax modules commonly give their switch for training, and its value in training.
_SWITCHES = {"train": True, "training": True, "deterministic": False}


class Flat(nn.Module):
    """Sets the inputs `names` side by side, each as its mean over the window, and calls `module` on them.

    Each feature is clipped to its training range and z-scored by the constant `scaling`. What is missing becomes
    zero, the training mean.
    """

    module: nn.Module
    names: tuple[str, ...]

    def __hash__(self) -> int:
        # A user's module may have lists for fields, which cannot be hashed. Equality still compares them.
        return hash((type(self.module), self.names))

    def __call__(self, inputs: Mapping[str, Input], train: bool = False) -> Output:
        columns = []
        for name in self.names:
            (values, present), (low, high, centre, scale) = inputs[name], self.variables["constants"]["scaling"][name]
            columns.append(
                jnp.nan_to_num((jnp.clip(values, low, high).mean(axis=1) - centre) * scale) * present[:, None]
            )
        taken = inspect.signature(self.module.__call__).parameters
        result = self.module(
            jnp.hstack(columns), **{name: on == train for name, on in _SWITCHES.items() if name in taken}
        )
        shapes: list = [getattr(part, "shape", ()) for part in result] if isinstance(result, tuple | list) else []
        if len(shapes) != 2 or any(len(shape) != 2 or shape[0] != len(columns[0]) for shape in shapes):
            raise InputError("The module must return (logits, latent), each with a row for every row of its input.")
        return Output(*(part.astype(jnp.float32) for part in result))
