"""The weights of DINOv2-small, from a file with the tensor names of transformers."""

from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from latentjax.data.cohort import IMAGE_SIZE
from latentjax.errors import InputError
from latentjax.features.weights import locate_weights
from latentjax.models.dinov2 import DEPTH, PATCH, WIDTH

DINOV2_WEIGHTS = "facebook/dinov2-small"
# The checkpoint's positions are for this many patches along a side.
TRAINED_SIDE = 37


def load_dinov2(source: str = DINOV2_WEIGHTS) -> dict[str, Any]:
    """Parameters for `DINOv2()`, from a folder or a Hugging Face repository name."""
    path = locate_weights(source)
    try:
        return _convert({name: tensor.astype(np.float32) for name, tensor in load_file(path).items()})
    except (SafetensorError, TypeError, KeyError, ValueError) as error:
        raise InputError(f"{path} does not hold float DINOv2-small weights ({error}).") from None


def _convert(tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    def norm(name: str) -> dict[str, np.ndarray]:
        return {"scale": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}

    def dense(*names: str, scale: str | None = None) -> dict[str, np.ndarray]:
        weight, bias = (np.concatenate([tensors[f"{name}.{part}"] for name in names]) for part in ("weight", "bias"))
        factor = tensors[f"{scale}.lambda1"] if scale else 1
        return {"kernel": np.multiply(weight.T, factor, order="C"), "bias": bias * factor}

    first, grid = np.split(tensors["embeddings.position_embeddings"].reshape(1 + TRAINED_SIDE**2, WIDTH), [1])
    resize = _bicubic(TRAINED_SIDE, IMAGE_SIZE // PATCH)
    positions = np.vstack([first + tensors["embeddings.cls_token"][0], np.kron(resize, resize) @ grid])
    kernel, bias = (tensors[f"embeddings.patch_embeddings.projection.{part}"] for part in ("weight", "bias"))
    params: dict[str, Any] = {
        "patches": {"kernel": kernel.transpose(2, 3, 1, 0).reshape(-1, WIDTH), "bias": bias},
        "positions": positions.astype(np.float32),
        "norm": norm("layernorm"),
    }
    for depth in range(DEPTH):
        layer = f"encoder.layer.{depth}"
        params[f"block_{depth}"] = {
            "attention_norm": norm(f"{layer}.norm1"),
            "qkv": dense(*(f"{layer}.attention.attention.{name}" for name in ("query", "key", "value"))),
            "attended": dense(f"{layer}.attention.output.dense", scale=f"{layer}.layer_scale1"),
            "mlp_norm": norm(f"{layer}.norm2"),
            "expand": dense(f"{layer}.mlp.fc1"),
            "reduce": dense(f"{layer}.mlp.fc2", scale=f"{layer}.layer_scale2"),
        }
    return params


def _bicubic(old: int, new: int) -> np.ndarray:
    """The `[new, old]` matrix of PyTorch's bicubic resizing: Keys's kernel with a = -0.75, where JAX's has -0.5."""
    places = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(places).astype(int) + np.arange(-1, 3)
    x = abs(places - taps)
    weights = np.where(x <= 1, (1.25 * x - 2.25) * x**2 + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)])
