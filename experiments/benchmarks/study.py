"""A whole study of the paper's recipe from a cold cache: features, five folds of 66,176 pairs, prototypes.

Both sides run as a new process, so imports and compiling count.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from experiments.benchmarks.timing import Row, seconds


def run(scans: str | None) -> list[Row]:
    with workspace(scans) as (data, folder):
        flags = ["--preset=paper", "--inner_folds=0", "--repeats=1", "--nobaselines"]
        ours = time_process(folder, "latentjax", "cross_validate", f"--data={data}", f"--out={folder}/out", *flags)
        theirs = time_process(folder, "experiments.benchmarks.torch_study", str(data))
    detail = f"{ours:.0f} s against {theirs:.0f} s, on {data.name}"
    return [Row("whole study from a cold cache", "PyTorch and scikit-learn", theirs / ours, 3.0, detail)]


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
