"""Backbone features beside PyTorch's fastest setting, in images a second."""

import functools
from typing import Any

import numpy as np
import torch
from transformers import AutoModel

from experiments.benchmarks import torch_peers
from experiments.benchmarks.timing import Row, extract_all, race
from latentjax.config.training import DEFAULT_WEIGHTS, Settings
from latentjax.features.backbones import pretrained
from latentjax.features.dinov2_weights import DINOV2_WEIGHTS
from latentjax.models.resnet import IMAGENET_MEAN, IMAGENET_SPREAD

IMAGES = 32
TARGETS: Any = (("float32", 1.1), ("bfloat16", 1.0))


def run() -> list[Row]:
    pixels = np.random.default_rng(0).integers(256, size=(IMAGES, 224, 224, 3), dtype=np.uint8)
    rows, times = [], {}
    for precision, target in TARGETS:
        backbone = pretrained(Settings(stage=4, pooling=("mean",), precision=precision))
        eager, compiled = (torch_peers.backbone(DEFAULT_WEIGHTS, precision == "bfloat16", on) for on in (False, True))
        peers = {"eager, batch 1": (eager, 1), "eager, batch 8": (eager, 8), "torch.compile, batch 8": (compiled, 8)}
        ours, *theirs = race(
            functools.partial(extract_all, backbone, pixels),
            *(functools.partial(_in_batches, *peer, pixels) for peer in peers.values()),
        )
        times[precision] = ours, min(theirs)
        rates = ", ".join(f"{name} {IMAGES / time:.1f}" for name, time in zip(peers, theirs, strict=True))
        detail = f"{IMAGES / ours:.1f} images/s; PyTorch: {rates}"
        rows.append(Row(f"ResNet-50 features, {precision}", "PyTorch", min(theirs) / ours, target, detail))
    # bfloat16 moves predictions by more than 0.01, so float32 is the fastest setting of ours that does not.
    ratio = times["bfloat16"][1] / times["float32"][0]
    return [*rows, Row("ResNet-50 features, float32", "PyTorch in bfloat16", ratio, 1.0), _dinov2(pixels)]


def _dinov2(pixels: np.ndarray) -> Row:
    model = AutoModel.from_pretrained(DINOV2_WEIGHTS).eval()

    def features(network: Any, some: np.ndarray) -> Any:
        with torch.no_grad():
            return network(
                torch.from_numpy((some / np.float32(255) - IMAGENET_MEAN) / IMAGENET_SPREAD).permute(0, 3, 1, 2)
            )

    compiled = torch.compile(model, options={"freezing": True})
    peers = [
        (functools.partial(features, network), batch) for network, batch in ((model, 1), (model, 8), (compiled, 8))
    ]
    ours, *theirs = race(
        functools.partial(extract_all, pretrained(Settings(backbone="dinov2")), pixels),
        *(functools.partial(_in_batches, *peer, pixels) for peer in peers),
    )
    detail = f"{IMAGES / ours:.1f} images/s against {IMAGES / min(theirs):.1f}"
    return Row("DINOv2 features, float32", "PyTorch", min(theirs) / ours, None, detail)


def _in_batches(features: torch_peers.Features, batch: int, pixels: np.ndarray) -> None:
    for at in range(0, len(pixels), batch):
        features(pixels[at : at + batch])
