"""Running a network over examples."""

import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from latentjax.features.examples import Examples, as_examples
from latentjax.models.autoencoders import Ensemble, padded_width
from latentjax.models.batches import SCORES, Input, Output
from latentjax.models.network import Network
from latentjax.runtime import machine

# Every batch is padded to this size, so an example's result does not depend on what it is run with.
BATCH = 128


def run_network(network: Network, examples: Examples, rows: np.ndarray, method: str = "__call__") -> Any:
    """What the network's `method` gives for the examples `rows`, as NumPy arrays. By default an `Output`."""
    variables = jax.device_put((network.params, network.constants))
    padded = np.pad(rows, (0, -len(rows) % BATCH), mode="edge").reshape(-1, BATCH)
    results = [
        jax.device_get(_apply(network.module, method, variables, _inputs(network, examples, batch))) for batch in padded
    ]
    return jax.tree.map(lambda *each: np.concatenate(each)[: len(rows)], *results)


def run_on_cases(network: Network, examples: Examples, cases: np.ndarray) -> Output:
    """Each case's mean logits and latent."""
    return Output(*(examples.pool(part, cases) for part in run_network(network, examples, examples.rows(cases))))


def run_on_batch(network: Network, batch: Mapping[str, Input]) -> Any:
    examples = as_examples(batch)
    return run_network(network, examples, examples.case)


def _inputs(network: Network, examples: Examples, rows: np.ndarray) -> dict[str, Input]:
    """An ensemble that picks its scores is given blank ones too, so that a new table seldom has a new shape."""
    inputs = examples.inputs(rows)
    if isinstance(network.module, Ensemble) and "columns" in network.constants:
        values, present = inputs[SCORES]
        blank = padded_width(values.shape[-1]) - values.shape[-1]
        return {SCORES: Input(np.pad(values, ((0, 0), (0, 0), (0, blank))), present)}
    return inputs


@functools.partial(machine.lean_jit, static_argnums=(0, 1))
def _apply(module: nn.Module, method: str, variables: Any, inputs: Mapping[str, Input]) -> Any:
    with jax.default_matmul_precision("highest"):
        return Network(module, *variables)(inputs, method)
