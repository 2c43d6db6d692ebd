"""Running a network over examples."""

import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from latentjax.features.examples import Examples, as_examples
from latentjax.models.layers import Input
from latentjax.models.network import Network

# Every batch is padded to this size, so an example's result does not depend on what it is run with.
BATCH = 128


def run_network(network: Network, examples: Examples, rows: np.ndarray, method: str = "__call__") -> Any:
    """What the network's `method` gives for the examples `rows`, as NumPy arrays. By default an `Output`."""
    variables = jax.device_put((network.params, network.constants))
    padded = np.pad(rows, (0, -len(rows) % BATCH), mode="edge").reshape(-1, BATCH)
    results = [jax.device_get(_apply(network.module, method, variables, examples.inputs(batch))) for batch in padded]
    return jax.tree.map(lambda *each: np.concatenate(each)[: len(rows)], *results)


def run_on_batch(network: Network, batch: Mapping[str, Input]) -> Any:
    examples = as_examples(batch)
    return run_network(network, examples, examples.case)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _apply(module: nn.Module, method: str, variables: Any, inputs: Mapping[str, Input]) -> Any:
    with jax.default_matmul_precision("highest"):
        return Network(module, *variables)(inputs, method)
