"""ResNet-50 in plain PyTorch for the peers of whole studies: quick to import, with batch norm folded in."""

from collections.abc import Callable

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional

from experiments.benchmarks.torch_peers import MEAN, SPREAD
from latentjax.config.training import DEFAULT_WEIGHTS, BackboneOptions

BATCH, BLOCKS = 4, (3, 4, 6, 3)


def encoder(options: BackboneOptions) -> Callable[[np.ndarray], np.ndarray]:
    """From uint8 images to the features that `options` ask for. `torch.compile` would take longer than it saves."""
    stored, folded = load_file(hf_hub_download(DEFAULT_WEIGHTS, "model.safetensors")), {}

    def convolve(name: str, x: torch.Tensor, stride: int = 1) -> torch.Tensor:
        if name not in folded:
            gain, shift, mean, variance = (
                stored[f"resnet.{name}.normalization.{part}"]
                for part in ("weight", "bias", "running_mean", "running_var")
            )
            scale = gain / (variance + 1e-5).sqrt()
            kernel = stored[f"resnet.{name}.convolution.weight"] * scale.view(-1, 1, 1, 1)
            folded[name] = kernel.contiguous(memory_format=torch.channels_last), shift - mean * scale
        kernel, bias = folded[name]
        return functional.conv2d(x, kernel, bias, stride, kernel.shape[-1] // 2)

    @torch.no_grad()
    def features(pixels: np.ndarray) -> torch.Tensor:
        x = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - MEAN) / SPREAD
        x = functional.max_pool2d(convolve("embedder.embedder", x, 2).relu_(), 3, 2, 1)
        for stage, block in ((at, block) for at in range(options.stage) for block in range(BLOCKS[at])):
            name, stride = f"encoder.stages.{stage}.layers.{block}", 2 if stage and not block else 1
            y = convolve(f"{name}.layer.1", convolve(f"{name}.layer.0", x).relu_(), stride).relu_()
            x = convolve(f"{name}.layer.2", y).add_(x if block else convolve(f"{name}.shortcut", x, stride)).relu_()
        return torch.cat([x.mean((2, 3)) if name == "mean" else x.amax((2, 3)) for name in options.pooling], 1)

    return lambda images: torch.cat([features(images[at : at + BATCH]) for at in range(0, len(images), BATCH)]).numpy()
