"""Integrated gradients (Sundararajan et al. 2017) on the features of scans, of which there are too many to swap."""

import functools
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from latentjax.diagnosis.model import Model
from latentjax.features.examples import Examples
from latentjax.models.batches import SCORES, Input
from latentjax.models.network import Network
from latentjax.runtime import machine
from latentjax.training.inference import run_on_cases
from latentjax.transforms.calibration import log_softmax

STEPS, BATCH = 8, 8


def slopes_of(
    model: Model, examples: Examples, cases: np.ndarray, codes: np.ndarray
) -> Iterator[dict[str, np.ndarray]]:
    """For each case and input from scans, `[examples, window, features]`: the slope of its log odds.

    It is the mean on the way from the training mean, so a feature contributes that times its distance from there.
    """
    network, rows, sizes = model.network, examples.rows(cases), np.bincount(examples.case)[cases]
    own, logs = (
        np.eye(len(model.classes))[codes],
        model.calibration.log_probabilities(run_on_cases(network, examples, cases).logits),
    )
    contrasts = model.calibration.slope * (own - np.exp(log_softmax(np.where(own, -np.inf, logs)))) / sizes[:, None]
    contrasts = contrasts.repeat(sizes, axis=0).astype(np.float32)
    centres = {name: known.centre for name, known in model.ranges.items() if name != SCORES}
    variables = jax.device_put((network.params, network.constants))

    def by_example() -> Iterator[dict[str, np.ndarray]]:
        for batch in np.pad(np.arange(len(rows)), (0, -len(rows) % BATCH), mode="edge").reshape(-1, BATCH):
            found = jax.device_get(
                _slopes(network.module, variables, examples.inputs(rows[batch]), centres, contrasts[batch])
            )
            yield from ({name: np.nan_to_num(each[at]) for name, each in found.items()} for at in range(BATCH))

    stream = by_example()
    for size in sizes:
        yield jax.tree.map(lambda *each: np.stack(each), *islice(stream, size))


@functools.partial(machine.lean_jit, static_argnums=(0,))
def _slopes(module: nn.Module, variables: Any, inputs: Mapping[str, Input], centres: Any, contrasts: jax.Array) -> Any:
    def total(moves: Any, share: Any) -> jax.Array:
        moved = {
            name: inputs[name]._replace(values=centre + share * (inputs[name].values - centre) + moves[name])
            for name, centre in centres.items()
        }
        return (Network(module, *variables)({**inputs, **moved}).logits * contrasts).sum()

    shares = (np.arange(STEPS, dtype=np.float32) + 0.5) / STEPS
    still = {name: jax.numpy.zeros_like(inputs[name].values) for name in centres}
    with jax.default_matmul_precision("highest"):
        return jax.grad(lambda moves: jax.vmap(total, (None, 0))(moves, shares).mean())(still)
