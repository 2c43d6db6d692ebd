"""A head together with its variables: the one thing that prototypes, updates and storage work on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import flax.linen as nn

from latentjax.models.layers import Input, Output


@dataclass(frozen=True, eq=False)
class Network:
    """`params` are trained. `constants` (scaling, encodings, mixing weights) are fitted once and then fixed."""

    module: nn.Module
    params: Any
    constants: Any

    @property
    def variables(self) -> dict[str, Any]:
        return {"params": self.params, "constants": self.constants}

    def __call__(self, inputs: Mapping[str, Input]) -> Output:
        return cast(Output, self.module.apply(self.variables, inputs))
