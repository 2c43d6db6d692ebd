"""Training the later stages of ResNet-50 together with a head."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from latentjax.config.training import Settings
from latentjax.data.splits import Labels
from latentjax.features.backbones import Pretrained
from latentjax.features.examples import Examples
from latentjax.features.image_stream import ImageStream, draw_warps
from latentjax.models.network import Network
from latentjax.models.resnet import ResNet50
from latentjax.models.scan_head import ScanHead
from latentjax.runtime import machine
from latentjax.training.checkpoints import Track
from latentjax.training.heads import GridLoss, draw_grids
from latentjax.training.loop import Batch, shared_adamw, train


@dataclass(frozen=True)
class TuningLoss:
    """`GridLoss` on features made from the batch's own `pixels`, `[rows, classes, window, parts, *image]`.

    The images of every modality are shared out among the devices, so each passes through the backbone once.
    The features of those that run across the grid are then gathered.
    """

    backbone: ResNet50
    grid: GridLoss

    def __call__(self, params: Any, data: Any, batch: Batch) -> jax.Array:
        constants, frozen = data
        pixels = batch.rows["pixels"]
        images = [each.reshape(-1, *each.shape[-3:]) for each in pixels.values()]
        joined: Any = self.backbone.apply({"params": frozen | params["backbone"]}, jnp.concatenate(images))
        ends = np.cumsum([len(each) for each in images])
        features = {
            name: own.reshape(-1, each.shape[-4] * own.shape[-1])
            for (name, each), own in zip(pixels.items(), jnp.split(joined, ends[:-1]), strict=True)
        }
        for name in batch.shared:
            features[name] = jax.lax.all_gather(features[name], machine.DEVICE_AXIS, tiled=True)
        rows = {"drawn": _in_order(batch.rows["drawn"]), "weight": batch.rows["weight"]}
        return self.grid(params["head"], (constants, features), Batch(rows, _in_order(batch.shared)))


def fine_tune(
    network: Network,
    backbone: Pretrained,
    examples: Examples,
    stream: ImageStream,
    labels: Labels,
    cases: np.ndarray,
    settings: Settings,
    seed: tuple[int, ...],
    track: Track | None = None,
) -> Pretrained:
    """`backbone` after training on `cases` together with `network`, a head that was fitted to it.

    A fitted head spares the pretrained weights the large gradients of a random one. Batch norm stays folded
    into the kernels, so no image's features depend on the others in its batch.
    """
    head = network.module
    assert isinstance(head, ScanHead)
    frozen, tuned = split_stages(backbone.params, settings.fine_tune)
    params = train(
        TuningLoss(training_module(backbone), GridLoss(head, settings.label_smoothing)),
        shared_adamw(settings.tune_steps, settings.tune_learning_rate),
        settings.tune_steps,
        {"head": network.params, "backbone": tuned},
        (network.constants, frozen),
        functools.partial(_draw, examples, labels, labels.labelled(cases), head.modalities, settings),
        (*seed, 3),
        track or Track(),
        "--tune_learning_rate",
        functools.partial(_fetch, stream),
    )
    return backbone.tuned_to(frozen | params["backbone"])


def split_stages(params: dict[str, Any], first: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The weights before stage `first`, and those from it on. The stem belongs to stage 1."""
    tuned = {name: each for name, each in params.items() if first <= (1 if name == "stem" else int(name[5]))}
    return {name: each for name, each in params.items() if name not in tuned}, tuned


def training_module(backbone: Pretrained) -> ResNet50:
    """Accelerators multiply in bfloat16. The weights and the optimiser's state stay in float32."""
    return backbone.module if jax.default_backend() == "cpu" else backbone.module.clone(dtype=jnp.dtype("bfloat16"))


def _draw(
    examples: Examples,
    labels: Labels,
    cases: np.ndarray,
    modalities: tuple[str, ...],
    settings: Settings,
    rng: np.random.Generator,
    steps: int,
) -> Batch:
    grid_settings = dataclasses.replace(settings, pairs=settings.tune_pairs)
    rows, shared = draw_grids(examples, labels, cases, modalities, grid_settings, rng, steps)
    wanted = {}
    for name, (index, seeds) in {**rows["drawn"], **shared}.items():
        index = index.reshape(steps, -1, *index.shape[3:])
        # Counted from 1, so that the zeros which pad a batch ask for no image.
        warps = draw_warps(rng, index.shape[:-1], settings.augment, settings.flip)
        wanted[name] = index + 1, warps, seeds.reshape(index.shape[:-1])
    return Batch({**rows, "pixels": wanted}, shared)


def _fetch(stream: ImageStream, rows: Any) -> Any:
    pixels = {name: stream.images(name, index - 1, *how) for name, (index, *how) in rows["pixels"].items()}
    return {**rows, "pixels": pixels}


def _in_order(drawn: Any) -> Any:
    """`drawn` with positions in the batch's own features, for positions in the cohort's."""
    return {
        name: (jnp.where(index >= 0, jnp.arange(index.size).reshape(index.shape), -1), seeds)
        for name, (index, seeds) in drawn.items()
    }
