"""What the benchmarks share: a result row, and timing that alternates between the contestants."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from latentjax.features.backbones import Backbone
from latentjax.features.extraction import batch_size, extract
from latentjax.runtime import machine


class Row(NamedTuple):
    """One comparison. `ratio` is the peer's cost over ours, so more is better; `target` is its floor."""

    name: str
    peer: str
    ratio: float
    target: float | None
    detail: str = ""


def seconds(work: Callable[[], object]) -> float:
    """Wall time of one call. `work` must wait for its result."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(*contestants: Callable[[], object], rounds: int = 3, warm: bool = True) -> list[float]:
    """Median seconds of each contestant. They take turns, so that a busy machine slows all alike."""
    if warm:
        for work in contestants:
            work()
    times = [[seconds(work) for work in contestants] for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]


def extract_all(backbone: Backbone, pixels: np.ndarray) -> None:
    """As the product does with images that are not in its cache."""
    batches: list = [pixels[at : at + batch_size()] for at in range(0, len(pixels), batch_size())]
    list(machine.ahead(lambda batch: extract(backbone, batch), batches, max(2, machine.concurrent_programs())))


def run_command(*words: str, cache: Path) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a latentjax command in a process of its own."""
    start, environment = time.perf_counter(), {**os.environ, "LATENTJAX_CACHE": str(cache)}
    _, status, usage = os.wait4(
        os.posix_spawn(
            sys.executable,
            [sys.executable, "-m", "latentjax", *words],
            environment,
            file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)],
        ),
        0,
    )
    if status:
        raise RuntimeError(f"{words[0]} failed")
    # Linux counts in KiB.
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9
