"""The same networks in PyTorch, written as a practised user of it would write them."""

import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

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
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(10 * step / steps, (1 + math.cos(math.pi * step / steps)) / 2)
    )
    labels = torch.arange(2).repeat(grid[0] * grid[1])
    for _ in range(steps):
        a = torch.stack([own[torch.randint(len(own), (grid[0], 1))] for own in windows], dim=2)
        b = torch.stack([own[torch.randint(len(own), (1, grid[1]))] for own in images], dim=2)
        optimizer.zero_grad()
        nn.functional.cross_entropy(head(a, b)[0], labels).backward()
        optimizer.step()
        schedule.step()


def train_stack(
    x: torch.Tensor,
    y: torch.Tensor,
    widths: tuple[int, ...],
    point: tuple[float, float, float],
    steps: tuple[int, int],
    batch: int,
    rate: float,
) -> nn.Module:
    """Greedy pretraining on all rows, then fine-tuning on balanced batches of those with `y >= 0`."""
    sparsity, noise, decay = point
    encoders = [nn.Sequential(nn.Linear(*pair), nn.Tanh()) for pair in itertools.pairwise((x.shape[1], *widths))]

    def minimise(module: nn.Module, loss: Callable[[torch.Tensor], torch.Tensor], batches: torch.Tensor) -> None:
        optimizer = torch.optim.AdamW(module.parameters(), rate, weight_decay=decay, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
        for rows in batches:
            optimizer.zero_grad()
            loss(rows).backward()
            optimizer.step()
            schedule.step()

    def pretrain(encoder: nn.Sequential, below: torch.Tensor, first: bool) -> None:
        decoder = nn.Linear(encoder[0].out_features, below.shape[1])  # type: ignore[arg-type]

        def loss(rows: torch.Tensor) -> torch.Tensor:
            clean = below[rows]
            hidden = encoder(nn.functional.dropout(clean, noise) if first else clean)
            error = nn.functional.mse_loss(decoder(hidden), clean)
            if not (first and sparsity):
                return error
            mean = ((hidden + 1) / 2).mean(0).clamp(1e-6, 1 - 1e-6)
            return error + sparsity * (0.1 * (0.1 / mean).log() + 0.9 * (0.9 / (1 - mean)).log()).mean()

        minimise(nn.ModuleList([encoder, decoder]), loss, torch.randint(len(below), (steps[0], batch)))

    below = x
    for depth, encoder in enumerate(encoders):
        pretrain(encoder, below, depth == 0)
        below = encoder(below).detach()
    stack = nn.Sequential(nn.Dropout(noise), *encoders, nn.Linear(widths[-1], int(y.max()) + 1))
    chances = (y >= 0) / torch.bincount(y + 1)[y + 1]
    batches = torch.multinomial(chances, steps[1] * batch, replacement=True).view(steps[1], batch)
    minimise(stack, lambda rows: nn.functional.cross_entropy(stack(x[rows]), y[rows]), batches)
    return stack.eval()
