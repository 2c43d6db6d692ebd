"""The same networks in PyTorch, written as a practised user of it would write them."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from latentjax.config.training import Settings

Features = Callable[[np.ndarray], np.ndarray]

MEAN = torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1)
SPREAD = torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1)


def backbone(weights: str, bfloat16: bool = False, compiled: bool = False) -> Features:
    """ResNet-50 from pixels to pooled features, with batch norm folded in and channels last."""
    from transformers import ResNetModel

    model = ResNetModel.from_pretrained(weights).eval()
    for layer in model.modules():
        if hasattr(layer, "convolution"):
            layer.convolution = fuse_conv_bn_eval(layer.convolution, layer.normalization)  # type: ignore[arg-type]
            layer.normalization = nn.Identity()
    dtype = torch.bfloat16 if bfloat16 else torch.float32
    model = model.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-arg]
    run = torch.compile(model, options={"freezing": True}) if compiled else model

    def features(pixels: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            x = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - MEAN) / SPREAD
            return run(x.to(dtype)).pooler_output.flatten(1).float().numpy()

    return features


class Head(nn.Module):
    """The `cnn_rnn` head. With `split`, its first layer is a sum of two products, as ours is."""

    def __init__(self, features: int, dense: int, recurrent: tuple[int, ...], split: bool) -> None:
        super().__init__()
        self.first = nn.ModuleList(
            [nn.Linear(features, dense) for _ in "ab"] if split else [nn.Linear(2 * features, dense)]
        )
        self.gru = nn.GRU(dense, recurrent[0], len(recurrent), batch_first=True)
        self.output = nn.Linear(recurrent[0], 2)

    def forward(self, windows: torch.Tensor, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """`windows` `[..., steps, features]` and `images` `[..., 1, features]` broadcast against each other."""
        if len(self.first) == 2:
            x = self.first[0](windows) + self.first[1](images)
        else:
            x = self.first[0](torch.cat(torch.broadcast_tensors(windows, images), dim=-1))
        latent = self.gru(x.relu().flatten(0, -3))[0][:, -1]
        return self.output(latent), latent


def train_head(
    head: Head, windows: list[torch.Tensor], images: list[torch.Tensor], steps: int, grid: tuple[int, ...], rate: float
) -> None:
    """Class-wise pairing: `windows` and `images` hold each class's standardised features."""
    optimizer = torch.optim.AdamW(head.parameters(), rate, weight_decay=0, fused=True)
    schedule = _schedule(optimizer, steps)
    labels = torch.arange(2).repeat(grid[0] * grid[1])
    for _ in range(steps):
        a = torch.stack([own[torch.randint(len(own), (grid[0], 1))] for own in windows], dim=2)
        b = torch.stack([own[torch.randint(len(own), (1, grid[1]))] for own in images], dim=2)
        optimizer.zero_grad()
        nn.functional.cross_entropy(head(a, b)[0], labels).backward()
        optimizer.step()
        schedule.step()


def fit_dense_head(
    inputs: list[torch.Tensor], weights: list[float], members: list[torch.Tensor], settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Everyone's log odds and latent under the default head. `members` are the training subjects of each class."""
    first, output = (
        nn.ModuleList(nn.Linear(each.shape[1], settings.dense[0]) for each in inputs),
        nn.Linear(settings.dense[0], 2),
    )
    layers: list = [*first, output]
    with torch.no_grad():
        output.weight *= 0.1
        for layer in layers[:-1]:
            layer.bias.fill_(settings.first_bias)
    groups: list = [
        {"params": [one.weight for one in layers]},
        {"params": [one.bias for one in layers], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, settings.learning_rate, weight_decay=settings.weight_decay, fused=True)
    schedule, size = _schedule(optimizer, settings.steps), settings.pairs[0]

    def latent(parts: list[torch.Tensor]) -> torch.Tensor:
        driven: Any = sum(weight * layer(part) for weight, layer, part in zip(weights, first, parts, strict=True))
        return (driven / math.hypot(*weights)).relu()

    for _ in range(settings.steps):
        # Each modality has an axis of its own, so the first layer is split as ours is.
        drawn = [torch.stack([own[torch.randint(len(own), (size,))] for own in members], 1) for _ in inputs]
        parts = [
            nn.functional.dropout(each[rows], settings.dropout).unsqueeze(1 - at)
            for at, (each, rows) in enumerate(zip(inputs, drawn, strict=True))
        ]
        logits = output(latent(parts)).reshape(-1, 2)
        optimizer.zero_grad()
        nn.functional.cross_entropy(
            logits, torch.arange(len(logits)) % 2, label_smoothing=settings.label_smoothing
        ).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return output(hidden := latent(inputs)).diff()[:, 0].numpy(), hidden.numpy()


def train_stacks(
    x: torch.Tensor, y: torch.Tensor, train: torch.Tensor, points: torch.Tensor, settings: Settings
) -> torch.Tensor:
    """The logits of many stacks, trained at once. Each has its own `x`, mask `train`, and point of the grid."""
    count, widths = len(x), (x.shape[2], *map(int, settings.layers[0].split("-")))
    (sparsity, noise, decay), each = points.T[:, :, None, None], torch.arange(count)[:, None]

    def dense(inputs: int, outputs: int, gain: float = 1.0) -> list[torch.Tensor]:
        kernel = (2 * torch.rand(count, inputs, outputs) - 1) * gain * (3 / inputs) ** 0.5
        return [torch.zeros(count, 1, outputs).requires_grad_(), kernel.requires_grad_()]

    def through(layer: list[torch.Tensor], values: torch.Tensor) -> torch.Tensor:
        return torch.baddbmm(layer[0], values, layer[1])

    def noisy(values: torch.Tensor) -> torch.Tensor:
        return values * (torch.rand_like(values) >= noise) / (1 - noise) if noise.any() else values

    def minimise(layers: list, loss: Callable[[torch.Tensor], torch.Tensor], chances: torch.Tensor, steps: int) -> None:
        optimizer = torch.optim.Adam(
            [part for layer in layers for part in layer], settings.sae_learning_rate, fused=True
        )
        schedule = _schedule(optimizer, steps)
        for rows in torch.multinomial(chances, steps * settings.sae_batch, True).view(count, steps, -1).unbind(1):
            optimizer.zero_grad()
            loss(rows).backward()
            with torch.no_grad():
                for _, kernel in layers:
                    kernel *= 1 - float(schedule.get_last_lr()[0]) * decay
            optimizer.step()
            schedule.step()

    def pretrain(encoder: list[torch.Tensor], below: torch.Tensor, first: bool) -> None:
        decoder = dense(encoder[1].shape[2], below.shape[2], 0.1)

        def loss(rows: torch.Tensor) -> torch.Tensor:
            hidden = through(
                encoder, noisy(clean := below[each, rows]) if first else (clean := below[each, rows])
            ).tanh()
            error = count * nn.functional.mse_loss(through(decoder, hidden), clean)
            mean = ((hidden.mean(1, keepdim=True) + 1) / 2).clamp(1e-6, 1 - 1e-6)
            return (
                error + (sparsity * (0.1 * (0.1 / mean).log() + 0.9 * (0.9 / (1 - mean)).log())).mean(2).sum()
                if first
                else error
            )

        minimise([encoder, decoder], loss, train.float(), settings.pretrain_steps)

    encoders, output, below = (
        [dense(*pair) for pair in itertools.pairwise(widths)],
        dense(widths[-1], int(y.max()) + 1, 0.1),
        x,
    )
    for depth, encoder in enumerate(encoders):
        pretrain(encoder, below, depth == 0)
        below = through(encoder, below).tanh().detach()

    def logits(values: torch.Tensor) -> torch.Tensor:
        for encoder in encoders:
            values = through(encoder, values).tanh()
        return through(output, values)

    def misfit(rows: torch.Tensor) -> torch.Tensor:
        return count * nn.functional.cross_entropy(logits(noisy(x[each, rows])).flatten(0, 1), y[rows].flatten())

    minimise([*encoders, output], misfit, train * (y >= 0) / torch.bincount(y + 1)[y + 1], settings.sae_steps)
    return logits(x).detach()


def _schedule(optimizer: torch.optim.Optimizer, steps: int) -> torch.optim.lr_scheduler.LambdaLR:
    return torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(10 * step / steps, (1 + math.cos(math.pi * step / steps)) / 2)
    )
