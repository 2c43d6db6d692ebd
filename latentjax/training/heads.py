"""Training a scan head on cached features, with class-wise pairing."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from latentjax.config.training import Settings
from latentjax.data.splits import Labels
from latentjax.features.examples import Examples, gather
from latentjax.features.sampling import draw_by_class
from latentjax.features.scaling import fit_scaling
from latentjax.models.batches import Input, is_images
from latentjax.models.layers import initial_params
from latentjax.models.network import Network
from latentjax.models.scan_head import ScanHead
from latentjax.runtime import machine
from latentjax.training.checkpoints import Track
from latentjax.training.loop import Batch, shared_adamw, train


@dataclass(frozen=True)
class GridLoss:
    """Cross-entropy over a grid `[a, b, classes]`: one modality runs along `a`, and the others along `b`."""

    head: ScanHead
    smoothing: float

    def __call__(self, params: Any, data: Any, batch: Batch) -> jax.Array:
        constants, features = data
        drawn = {**batch.rows["drawn"], **batch.shared}
        inputs = {name: gather(features[name], index) for name, (index, _) in drawn.items()}
        seeds = {name: seeds for name, (_, seeds) in drawn.items()}
        logits, _ = self.head.apply({"params": params, "constants": constants}, inputs, seeds)
        targets = optax.smooth_labels(jnp.eye(self.head.classes), self.smoothing)
        return jnp.sum(batch.rows["weight"] * optax.softmax_cross_entropy(logits, targets))


def train_scan_head(
    examples: Examples,
    labels: Labels,
    cases: np.ndarray,
    settings: Settings,
    seed: tuple[int, ...],
    track: Track | None = None,
) -> Network:
    """A head trained on the labelled ones of `cases`. Nothing else in `examples` touches it."""
    cases = labels.labelled(cases)
    modalities = tuple(name for name in examples.features if is_images(name))
    head = ScanHead(modalities, len(labels.classes), settings.dense, settings.recurrent, settings.dropout)
    constants = fit_scaling(examples, labels, cases, modalities, settings.relevance)
    features = {modality: examples.features[modality] for modality in modalities}
    widths = tuple(each.shape[1] for each in features.values())
    params = initial_params(_shapes(head, widths), np.random.default_rng((*seed, 1, 1)))
    for position in range(len(modalities)):
        params[f"input_{position}"]["bias"] += settings.first_bias
    params = train(
        GridLoss(head, settings.label_smoothing),
        shared_adamw(settings.steps, settings.learning_rate, settings.weight_decay),
        settings.steps,
        params,
        (constants, jax.tree.map(machine.resident, features)),
        functools.partial(draw_grids, examples, labels, cases, modalities, settings),
        seed,
        track or Track(),
        "--learning_rate",
    )
    return Network(head, params, constants)


def draw_grids(
    examples: Examples,
    labels: Labels,
    cases: np.ndarray,
    modalities: tuple[str, ...],
    settings: Settings,
    rng: np.random.Generator,
    steps: int,
) -> Batch:
    """Rows of features, dropout seeds and weights for the grids of `steps` steps."""
    longest = max(modalities, key=lambda name: examples.index[name].shape[1])
    drawn: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    seen = np.zeros((), bool)
    for modality in modalities:
        shape = (steps, settings.pairs[0], 1) if modality == longest else (steps, 1, settings.pairs[1])
        index = draw_by_class(rng, examples, labels, cases, modality, int(np.prod(shape)))
        index = index.reshape(*shape, *index.shape[1:])
        if len(modalities) > 1:
            index[rng.random(index.shape[:-1]) < settings.modality_dropout] = -1
        drawn[modality] = index, rng.integers(2**32, size=index.shape[:-1], dtype=np.uint32)
        seen = seen | (index[..., 0] >= 0)
    weight = seen / np.maximum(seen.sum(axis=(1, 2), keepdims=True), 1) / len(labels.classes)
    return Batch({"drawn": {longest: drawn.pop(longest)}, "weight": weight.astype(np.float32)}, drawn)


@functools.cache
def _shapes(head: ScanHead, widths: tuple[int, ...]) -> Any:
    inputs = {
        modality: Input(np.zeros((1, 1, width), np.float32), np.ones(1, np.float32))
        for modality, width in zip(head.modalities, widths, strict=True)
    }
    return jax.eval_shape(lambda: head.init(jax.random.key(0), inputs))["params"]
