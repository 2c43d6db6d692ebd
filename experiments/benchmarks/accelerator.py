"""One GPU against PyTorch with `torch.compile`, channels-last and bfloat16. Weights and data are random.

    CUDA_VISIBLE_DEVICES=0 XLA_PYTHON_CLIENT_PREALLOCATE=false python -m experiments.benchmarks.accelerator

Both sides start from uint8 images in host memory, and compilation is not timed. With no GPU the command runs
a tiny case on the CPU, which shows that the code works and says nothing of speed.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from transformers import ResNetConfig, ResNetModel

from experiments.benchmarks.timing import Row, extract_all, race
from latentjax.config.training import Settings
from latentjax.data.cohort import IMAGE_SIZE
from latentjax.data.splits import Labels
from latentjax.features.backbones import Pretrained, pretrained
from latentjax.features.examples import Examples
from latentjax.models.resnet import BLOCKS, IMAGENET_MEAN, IMAGENET_SPREAD
from latentjax.runtime import machine
from latentjax.training.fine_tuning import fine_tune
from latentjax.training.heads import train_scan_head

PEER = "PyTorch, compiled, channels-last, bfloat16"
PEER_BATCH = 256
MODALITIES, PEOPLE = ("mri", "dat"), 80


class Size(NamedTuple):
    images: int
    heads: int
    settings: Settings


# Cross-validation trains 60 heads by default: 3 repeats of 5 folds, each with 3 inner folds.
FULL = Size(8192, 60, Settings(fine_tune=3))
TINY = Size(2, 1, Settings(stage=1, steps=5, fine_tune=1, tune_steps=2, tune_pairs=(1, 1)))


class Decoded:
    """Stands in for `ImageStream`, so that neither side decodes or augments."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._pixels = pixels

    def images(self, modality: str, index: np.ndarray, *_: np.ndarray) -> np.ndarray:
        return self._pixels[index[..., None] % len(self._pixels)]


class TorchBackbone(torch.nn.Module):
    """The same stages and pooling. Batch norm is left in evaluation mode, as ours is."""

    def __init__(self, stage: int) -> None:
        super().__init__()
        widths = [256 * 2**at for at in range(stage)]
        self.resnet = ResNetModel(ResNetConfig(depths=list(BLOCKS[:stage]), hidden_sizes=widths))
        self.mean = torch.nn.Buffer(torch.from_numpy(255 * IMAGENET_MEAN))
        self.spread = torch.nn.Buffer(torch.from_numpy(255 * IMAGENET_SPREAD))
        self.eval().to(_device()).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        with torch.autocast(pixels.device.type, torch.bfloat16):
            x = self.resnet(((pixels - self.mean) / self.spread).permute(0, 3, 1, 2)).last_hidden_state
        return torch.cat([x.mean((2, 3)), x.amax((2, 3))], 1).float()


class TorchHead(torch.nn.Module):
    """From each modality's features `[rows, classes, features]` to the loss on their grid of pairs."""

    def __init__(self, features: int, settings: Settings) -> None:
        super().__init__()
        self.first = torch.nn.ModuleList(torch.nn.Linear(features, settings.dense[0]) for _ in MODALITIES)
        self.output, self.dropout = torch.nn.Linear(settings.dense[0], 2), torch.nn.Dropout(settings.dropout)
        self.targets = torch.nn.Buffer(torch.eye(2) * (1 - settings.label_smoothing) + settings.label_smoothing / 2)
        self.to(_device())

    def forward(self, *features: torch.Tensor) -> torch.Tensor:
        down, across = (layer(self.dropout(x)) for layer, x in zip(self.first, features, strict=True))
        logits = self.output(torch.relu(down[:, None] + across[None]))
        return -(self.targets * logits.log_softmax(-1)).sum(-1).mean()


def extraction(backbone: Pretrained, pixels: np.ndarray) -> list[float]:
    """Seconds for ours in bfloat16, ours in the default float32, and the peer."""

    def ours(precision: Any) -> Callable[[], object]:
        own = dataclasses.replace(backbone, options=dataclasses.replace(backbone.options, precision=precision))
        return lambda: extract_all(own, pixels)

    model, host = torch.compile(TorchBackbone(backbone.options.stage), options={"freezing": True}), _pinned(pixels)

    @torch.no_grad()
    def peer() -> object:
        return torch.cat([model(x.to(_device(), non_blocking=True)) for x in host.split(PEER_BATCH)]).cpu()

    return race(ours("bfloat16"), ours("float32"), peer)


def heads(examples: Examples, labels: Labels, size: Size) -> list[float]:
    """Seconds for ours and the peer, on cached features."""
    settings, cases = size.settings, np.arange(PEOPLE)

    def ours() -> None:
        def train(seed: int) -> object:
            return train_scan_head(examples, labels, cases, settings, (seed,))

        list(machine.ahead(train, range(size.heads), machine.concurrent_programs()))

    features = [torch.from_numpy(items).to(_device()) for items in examples.features.values()]
    head = TorchHead(features[0].shape[1], settings)
    compiled = torch.compile(head, mode="reduce-overhead")

    def loss() -> torch.Tensor:
        rows = [torch.randint(PEOPLE, (count, 2), device=_device()) for count in settings.pairs]
        return compiled(*(items[each] for items, each in zip(features, rows, strict=True)))

    def peer() -> None:
        for _ in range(size.heads):
            _minimise(loss, list(head.parameters()), settings.steps, settings.learning_rate)

    return race(ours, peer)


def tuning(
    backbone: Pretrained, pixels: np.ndarray, examples: Examples, labels: Labels, settings: Settings
) -> list[float]:
    """Seconds for ours and the peer, for all the steps of one network."""
    cases, stream = np.arange(PEOPLE), Decoded(pixels)
    network = train_scan_head(examples, labels, cases, settings, (0,))

    def ours() -> object:
        return fine_tune(network, backbone, examples, stream, labels, cases, settings, (0,))  # type: ignore[arg-type]

    body, head = TorchBackbone(backbone.options.stage), TorchHead(backbone.module.features, settings)
    body.resnet.embedder.requires_grad_(settings.fine_tune == 1)
    body.resnet.encoder.stages[: settings.fine_tune - 1].requires_grad_(False)
    counts = list(settings.tune_pairs)
    host = _pinned(stream.images("", np.arange(2 * sum(counts)))[:, 0])

    @torch.compile(mode="reduce-overhead")
    def loss(images: torch.Tensor) -> torch.Tensor:
        return head(*body(images).unflatten(0, (-1, 2)).split(counts))

    def peer() -> None:
        weights = [each for each in (*body.parameters(), *head.parameters()) if each.requires_grad]
        steps, rate = settings.tune_steps, settings.tune_learning_rate
        _minimise(lambda: loss(host.to(_device(), non_blocking=True)), weights, steps, rate)

    return race(ours, peer)


def measure(size: Size) -> list[Row]:
    torch.backends.cudnn.benchmark = True
    settings, rng = size.settings, np.random.default_rng(0)
    pixels = rng.integers(256, size=(size.images, IMAGE_SIZE, IMAGE_SIZE, 3), dtype=np.uint8)
    backbone = pretrained(settings, "random")
    backbone = backbone.tuned_to(jax.jit(backbone.module.init)(jax.random.key(0), pixels[:1])["params"])
    people = np.arange(PEOPLE, dtype=np.int32)
    features = {name: rng.random((PEOPLE, backbone.module.features), np.float32) for name in MODALITIES}
    examples = Examples(features, dict.fromkeys(MODALITIES, people[:, None]), people)
    labels = Labels(people % 2, people.astype(str), ("a", "b"))

    encoding, in_float32, peer_encoding = extraction(backbone, pixels)
    training, peer_training = heads(examples, labels, size)
    tuned, peer_tuned = tuning(backbone, pixels, examples, labels, settings)

    def images(name: str, count: int, own: float, peer: float, target: float | None) -> Row:
        return Row(name, PEER, peer / own, target, f"{count / own:,.0f} images/s against {count / peer:,.0f}")

    def seconds(name: str, own: float, peer: float, target: float) -> Row:
        return Row(name, PEER, peer / own, target, f"{own:.2f} s against {peer:.2f} s")

    return [
        images("Feature extraction, bfloat16", size.images, encoding, peer_encoding, 1),
        images("Feature extraction, our default float32", size.images, in_float32, peer_encoding, None),
        images("Fine-tuning step", 2 * sum(settings.tune_pairs) * settings.tune_steps, tuned, peer_tuned, 1),
        seconds(f"Training {size.heads} head(s)", training, peer_training, 1),
        seconds("Study: extraction in bfloat16, then the heads", encoding + training, peer_encoding + peer_training, 2),
    ]


def run() -> list[Row]:
    """No rows unless both libraries see one GPU, since the peer would use only one."""
    on_one_gpu = jax.default_backend() == "gpu" and jax.device_count() == 1 and torch.cuda.is_available()
    return measure(FULL) if on_one_gpu else []


def _device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def _pinned(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(pixels).pin_memory() if _device() == "cuda" else torch.from_numpy(pixels)


def _minimise(loss: Callable[[], torch.Tensor], weights: list[Any], steps: int, rate: float) -> None:
    optimizer = torch.optim.AdamW(weights, rate, fused=True)
    for _ in range(steps):
        optimizer.zero_grad()
        (value := loss()).backward()
        optimizer.step()
    value.item()


if __name__ == "__main__":
    if not (rows := run()):
        print("JAX and PyTorch do not see exactly one GPU. This tiny case says nothing of speed.")
    for row in rows or measure(TINY):
        print(f"{row.name}: {row.ratio:.2f} times the peer's speed ({row.detail})")
