"""Whole studies from a cold cache. Both sides run as a new process, so imports and compiling count."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from experiments.benchmarks.timing import Row, run_command, seconds

PEER = "experiments.benchmarks.torch_study"
PAPER = ("--preset=paper", "--inner_folds=0", "--repeats=1")


def run(scans: str | None, heads: str | None) -> Iterator[Row]:
    with workspace(scans) as (data, _):
        yield beside("default study of slices", "PyTorch", 2, data, (), (PEER, "default"))
        yield beside("paper's recipe on slices", "PyTorch", 1.5, data, PAPER, (PEER, "paper"))
    if heads:
        flags = ("--label=dx", "--subject=id", "--images=mri")
        yield beside("default study of heads", "SimpleITK and PyTorch", 3, Path(heads), flags, (PEER, "heads"))


def beside(
    name: str,
    peer: str,
    target: float,
    data: Path,
    flags: tuple[str, ...],
    theirs: tuple[str, ...],
    patience: float = 3600,
) -> Row:
    """`theirs` is a module with its first arguments, which prints an AUC. After `patience` seconds it is stopped."""
    with tempfile.TemporaryDirectory() as folder:
        ours, _ = run_command(
            "cross_validate", f"--data={data}", f"--out={folder}/out", *flags, cache=Path(folder, "cache")
        )
        auc = json.loads(Path(folder, "out", "metrics.json").read_text(encoding="utf-8"))["network"]["auc"]["value"]
    start = time.perf_counter()
    try:
        done = subprocess.run(
            [sys.executable, "-m", *theirs, data], check=True, stdout=subprocess.PIPE, timeout=patience
        )
        quality = f"{float(done.stdout):.3f}"
    except subprocess.TimeoutExpired:
        quality = "none, as it was stopped"
    other = time.perf_counter() - start
    return Row(name, peer, other / ours, target, f"{ours:.1f} s against {other:.1f} s; AUC {auc:.3f} against {quality}")


@contextmanager
def workspace(scans: str | None) -> Iterator[tuple[Path, Path]]:
    """The scans, or a phantom with as many images as glioma_slabs, and an empty folder."""
    from latentjax.data.phantom import write_phantom

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if scans is None:
            write_phantom(folder / "phantom", 15, 0, mri_slices=5, dat_slices=3)
        yield Path(scans) if scans else folder / "phantom", folder


def time_process(folder: Path, module: str, *arguments: str) -> float:
    """Seconds for `python -m module`, with its caches in `folder`."""
    environment = {**os.environ, "LATENTJAX_CACHE": str(folder / "cache")}
    command = [sys.executable, "-m", module, *arguments]
    return seconds(lambda: subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL))
