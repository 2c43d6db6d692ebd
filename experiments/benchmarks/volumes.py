"""Whole studies of generated heads from a cold cache: aligned and not, with finer voxels, and ten times as many."""

import tempfile
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from experiments.benchmarks.timing import Row, run_command
from latentjax.alignment.phantom import generate_head, save_head
from latentjax.runtime import machine

HEADS, BUDGET_GB = 120, 4


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        usual, fine, many = (
            _write(Path(name, f"{count}-{mm}"), count, mm) for count, mm in ((HEADS, 2), (HEADS, 1), (10 * HEADS, 3))
        )
        ours, peak = _cross_validate(usual)
        slices, _ = _cross_validate(usual, "--noalign", "--nopool_slices")
        finer, _ = _cross_validate(fine)
        longer, most = _cross_validate(many, "--repeats=1")
    budget = f"a budget of {BUDGET_GB} GB"
    return [
        Row(f"study of {HEADS} heads", "every slice, unaligned", slices / ours, 8, f"{ours:.0f} s and {peak:.1f} GB"),
        Row("the same at 1 mm", "2 mm", ours / finer, None, f"{finer:.0f} s"),
        Row(
            f"memory for {10 * HEADS} heads, one repeat",
            budget,
            BUDGET_GB / most,
            1,
            f"{longer:.0f} s and {most:.1f} GB",
        ),
    ]


def _write(folder: Path, count: int, mm: int) -> Path:
    def write(at: int) -> None:
        rng = np.random.default_rng(at)
        head, step = generate_head(rng, 0.2 * (at % 2)), mm / 3
        shape = (np.array(head.volume.shape) / step).astype(int)
        volume = ndimage.affine_transform(head.volume, [step] * 3, output_shape=shape, order=1)
        # Noise in every voxel, without which a file would be quicker to unpack than a real one.
        head = head._replace(volume=volume + 4 * rng.random(shape), affine=head.affine @ from_matvec(step * np.eye(3)))
        save_head(head, folder / ("control", "patient")[at % 2] / f"s{at}" / "mri" / "t1.nii.gz")

    list(machine.ahead(write, range(count), machine.cores()))
    return folder


def _cross_validate(data: Path, *flags: str) -> tuple[float, float]:
    """Seconds and peak gigabytes."""
    with tempfile.TemporaryDirectory() as folder:
        return run_command(
            "cross_validate", f"--data={data}", f"--out={folder}/out", *flags, cache=Path(folder, "cache")
        )
