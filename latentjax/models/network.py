"""A module together with its variables: the one thing that prototypes, updates and storage work on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict

from latentjax.models.batches import Input, Output

# The constant that holds a user's module's other collections, such as `batch_stats`.
OWN_COLLECTIONS = "flax collections"


@dataclass(frozen=True, eq=False)
class Network:
    """`module` maps each input's name and `Input` to logits and a latent.

    `params` are trained. `constants` (scaling, encodings, mixing weights) are fitted once and then fixed.
    """

    module: nn.Module
    params: Any
    constants: Any = field(default_factory=dict)

    @property
    def variables(self) -> dict[str, Any]:
        return all_variables(self.params, self.constants)

    def __call__(self, inputs: Mapping[str, Input], method: str = "__call__") -> Any:
        result = self.module.apply(self.variables, inputs, method=method)
        return Output(*result) if method == "__call__" else result


def join_networks(kind: Callable[..., nn.Module], parts: Mapping[str, Network], **constants: Any) -> Network:
    """A network whose module `kind` has `parts` for submodules, and `constants` of its own."""
    return Network(
        kind(**{name: part.module for name, part in parts.items()}),
        {name: part.params for name, part in parts.items()},
        {name: part.constants for name, part in parts.items()} | constants,
    )


def all_variables(params: Any, constants: Any) -> dict[str, Any]:
    """For `apply`. Each entry under `OWN_COLLECTIONS`, however deep, becomes a collection again."""
    flat = {}
    for path, leaf in flatten_dict(constants).items():
        at = path.index(OWN_COLLECTIONS) if OWN_COLLECTIONS in path else None
        flat[("constants", *path) if at is None else (path[at + 1], *path[:at], *path[at + 2 :])] = leaf
    return {"params": params, **unflatten_dict(flat)}
