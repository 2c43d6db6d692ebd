"""Pretrained weights, from Hugging Face or from a folder."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors import SafetensorError, safe_open

from latentjax.config.training import DEFAULT_WEIGHTS
from latentjax.errors import InputError
from latentjax.models.resnet import BLOCKS

WEIGHTS_FILE = "model.safetensors"
# Revisions are pinned, so that a change to a repository cannot change a result.
REVISIONS = {
    DEFAULT_WEIGHTS: "34c2154c194f829b11125337b98c8f5f9965ff19",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}
BATCH_NORM_EPSILON = 1e-5


def load_resnet(source: str = DEFAULT_WEIGHTS, stages: int = 4) -> dict[str, Any]:
    """Parameters for `ResNet50(stages)`, from a folder or a Hugging Face repository name.

    The file may name its tensors as transformers does, or as timm and torchvision do.
    """
    path = locate_weights(source)
    params: dict[str, Any] = {}
    try:
        with safe_open(path, "np") as tensors:
            names = _torchvision_names if "conv1.weight" in set(tensors.keys()) else _transformers_names
            # ResNet-101 and ResNet-152 have every tensor of ResNet-50, and further blocks.
            further = {f"{names(stage, blocks, 0)[0]}.weight" for stage, blocks in enumerate(BLOCKS, start=1)}
            if further & set(tensors.keys()):
                raise InputError(f"{path} is another network than ResNet-50, with more blocks. Give ResNet-50 weights.")
            for place, channels, stage, block, layer in _layers(stages):
                folded = _fold(tensors, *names(stage, block, layer))
                if folded["bias"].shape != (channels,):
                    raise InputError(f"{path} is another network than ResNet-50. Give ResNet-50 weights.")
                parent = params.setdefault(place[0], {}) if len(place) > 1 else params
                parent[place[-1]] = folded
    except (SafetensorError, TypeError) as error:
        raise InputError(f"{path} does not hold float ResNet-50 weights ({error}).") from None
    return params


def weights_digest(params: Any) -> str:
    """Identifies weights by their values, wherever they came from."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(params):
        digest.update(np.ascontiguousarray(leaf).data)
    return digest.hexdigest()


def locate_weights(source: str) -> Path:
    """The weights file on this machine. A repository's is downloaded on first use."""
    if Path(source).is_dir():
        if not (Path(source) / WEIGHTS_FILE).is_file():
            raise InputError(f"{source} has no {WEIGHTS_FILE}. Name the folder that holds that file.")
        return Path(source) / WEIGHTS_FILE
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        # A copy on disk is used without asking the network, which many hospitals block.
        revision = REVISIONS.get(source)
        cached = try_to_load_from_cache(source, WEIGHTS_FILE, revision=revision)
        return Path(cached if isinstance(cached, str) else hf_hub_download(source, WEIGHTS_FILE, revision=revision))
    except Exception as error:  # The hub's errors share no base class with those of its HTTP client.
        raise InputError(
            f"'{source}' is no folder, and its {WEIGHTS_FILE} could not be downloaded from Hugging Face "
            f"({type(error).__name__}). Download that file elsewhere and give its folder with --weights."
        ) from None


def _layers(stages: int) -> Iterator[tuple[tuple[str, ...], int, int, int, int]]:
    """Each convolution's place in our parameters, its channels, stage, block and layer (3: the shortcut)."""
    yield ("stem",), 64, 0, 0, 0
    for stage, blocks in enumerate(BLOCKS[:stages], start=1):
        for block in range(blocks):
            for layer, name in enumerate(("reduce", "spatial", "expand", "shortcut")[: 3 if block else 4]):
                channels = 32 * 2**stage * (1 if layer < 2 else 4)
                yield (f"stage{stage}_{block}", name), channels, stage, block, layer


def _transformers_names(stage: int, block: int, layer: int) -> tuple[str, str]:
    part = "shortcut" if layer == 3 else f"layer.{layer}"
    prefix = f"encoder.stages.{stage - 1}.layers.{block}.{part}" if stage else "embedder.embedder"
    return f"resnet.{prefix}.convolution", f"resnet.{prefix}.normalization"


def _torchvision_names(stage: int, block: int, layer: int) -> tuple[str, str]:
    prefix = f"layer{stage}.{block}." if stage else ""
    if layer == 3:
        return f"{prefix}downsample.0", f"{prefix}downsample.1"
    return f"{prefix}conv{layer + 1}", f"{prefix}bn{layer + 1}"


def _fold(tensors: Any, convolution: str, norm: str) -> dict[str, np.ndarray]:
    kernel = tensors.get_tensor(f"{convolution}.weight").astype(np.float32, copy=False)
    gain, shift, mean, variance = (
        tensors.get_tensor(f"{norm}.{name}").astype(np.float32)
        for name in ("weight", "bias", "running_mean", "running_var")
    )
    gain = gain / np.sqrt(variance + BATCH_NORM_EPSILON)
    return {"kernel": np.multiply(kernel.transpose(2, 3, 1, 0), gain, order="C"), "bias": shift - mean * gain}
