"""What is shown of a case's scans: the part that matters to the network."""

import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from latentjax.alignment.brains import on_coarse_grid
from latentjax.alignment.template import blurred, peak_of
from latentjax.diagnosis.model import Model
from latentjax.features.examples import Examples, Source
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.models.batches import Input, measure_name
from latentjax.models.network import Network
from latentjax.runtime import machine
from latentjax.training.inference import run_on_batch


def shown_sources(network: Network, preprocessor: Preprocessor, examples: Examples, row: int) -> dict[str, Source]:
    """For each modality that an example has: its most telling image, or any of an aligned brain's."""
    shown = {}
    for name in preprocessor.modalities:
        if (window := examples.index[name][row])[0] >= 0:
            items = window if preprocessor.pooled else window[len(window) // 2 :][:1]
            sources = [source for item in items for part in examples.sources[name][item] for source in part]
            sources = sources[:1] if name in preprocessor.aligned else sources
            shown[name] = _most_telling(network, examples.inputs(np.array([row])), name, sources)
    return shown


def _most_telling(network: Network, example: Mapping[str, Input], name: str, sources: list[Source]) -> Source:
    """The image that, standing for the whole stack, speaks most for the class that the stack is given."""
    if len(sources) == 1:
        return sources[0]
    batch = {key: Input(*(part.repeat(len(sources) + 1, 0) for part in one)) for key, one in example.items()}
    batch[name].values[1:] = np.stack([source.features for source in sources])[:, None]
    logits = run_on_batch(network, batch).logits
    return sources[np.argmax(logits[1:, logits[0].argmax()] - logits[1:].mean(axis=1))]


def telling_places(model: Model) -> dict[str, tuple[int, ...]]:
    """For each aligned modality, the MNI place where a usual change in the voxels moves the exemplars' logits most."""
    places, network = {}, model.network
    for modality in model.preprocessor.aligned:
        name = measure_name(modality, "voxels")
        slopes = _slopes(network.module, name, (network.params, network.constants), model.prototypes.exemplars)
        effects = np.nan_to_num(np.asarray(slopes) * model.ranges[name].width ** 2)
        places[modality] = peak_of(blurred(on_coarse_grid(effects), 4.0))
    return places


@functools.partial(machine.lean_jit, static_argnums=(0, 1))
def _slopes(module: nn.Module, name: str, variables: Any, inputs: Mapping[str, Input]) -> jax.Array:
    """For each feature of `name`, the sum of squares of the slopes of the differences between logits."""

    def contrasts(values: jax.Array) -> jax.Array:
        logits = Network(module, *variables)({**inputs, name: inputs[name]._replace(values=values)}).logits
        return (logits - logits.mean(axis=1, keepdims=True)).sum(axis=0)

    return (jax.jacrev(contrasts)(inputs[name].values) ** 2).sum(axis=(0, 1, 2))
