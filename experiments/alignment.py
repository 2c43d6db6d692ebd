"""How well and how fast real heads are aligned, beside SimpleITK.

    python -m experiments.alignment --data FOLDER

FOLDER holds `ixi/` and `ms_heads/`, which third_party/README.md describes.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jax
import nibabel
import numpy as np
import pandas as pd
import SimpleITK

from experiments.altered_heads import CHANGES, distance
from experiments.benchmarks import simpleitk_peer
from latentjax.alignment.phantom import Head
from latentjax.alignment.registration import align
from latentjax.cli.flags import Command
from latentjax.config.options import option, required
from latentjax.runtime import machine


@dataclass
class Flags:
    data: str = required("Folder that holds ixi/ and ms_heads/.")
    every: int = option(6, "Alter every so many of the IXI heads, and all the others.", 1, 120)


def run(data: str, every: int = Flags.every) -> None:
    """Print the scores, the distance from SimpleITK's answer, the error after each known change, and the times."""
    ixi, others = (sorted(Path(data, name).rglob("*.nii.gz")) for name in ("ixi", "ms_heads"))
    images = [nibabel.Nifti1Image.from_filename(path) for path in (*ixi, *others)]
    volumes = [(image.get_fdata(dtype=np.float32), image.affine) for image in images]
    # Both sides align one head on each core.
    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    (ours, cold), (_, warm) = (_timed(lambda one: jax.device_get(align(*one)), volumes) for _ in range(2))
    theirs, peer = _timed(lambda one: simpleitk_peer.register(*one), volumes)
    apart = [distance(one.matrix, other) for one, other in zip(ours, theirs, strict=True)]
    scores = [one.score for one in ours]
    print(f"{len(volumes)} heads. Scores from {min(scores):.2f} to {max(scores):.2f}.")
    print(f"From SimpleITK's answer: median {np.median(apart):.1f} mm, and {np.sum(np.array(apart) > 5)} over 5 mm.")
    print(f"Seconds: {warm:.1f}, or {cold:.1f} with compiling, against SimpleITK's {peer:.1f}.")

    def errors(at: int) -> list[tuple]:
        head, rows = Head(*volumes[at], ours[at].matrix.astype(float)), []
        for number, change in enumerate(CHANGES):
            altered = change(head, np.random.default_rng((at, number)))
            found, moved = jax.device_get(align(*altered[:2])), altered.matrix @ np.linalg.inv(head.matrix)
            by_peer = distance(simpleitk_peer.register(*altered[:2]), moved @ theirs[at])
            rows.append((change.__name__, distance(found.matrix, altered.matrix), float(found.score), by_peer))
        return rows

    chosen = [*range(every // 2, len(ixi), every), *range(len(ixi), len(volumes))]
    rows = [row for some in machine.ahead(errors, chosen, machine.cores()) for row in some]
    table = pd.DataFrame(rows, columns=["change", "mm", "score", "SimpleITK's mm"]).groupby("change", sort=False)
    print(f"Against each method's own answer before the change, on {len(chosen)} heads:")
    print(table.agg({"mm": ["median", "max"], "score": "min", "SimpleITK's mm": ["median", "max"]}).round(2))


def _timed(work: Callable, items: list) -> tuple[list, float]:
    start = time.perf_counter()
    return list(machine.ahead(work, items, machine.cores())), time.perf_counter() - start


COMMAND = Command(run, (Flags,))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.alignment", sys.argv[1:]))
