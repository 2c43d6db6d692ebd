"""Peak memory of `train` on a cohort of the NTUA data set's size: 78 people and 43,000 slices.

The slices repeat a few phantom ones, which spares the backbone half an hour. Each is still decoded, and has its own
row of features in memory.
"""

import itertools
import tempfile
from pathlib import Path

from experiments.benchmarks.timing import Row, run_command
from latentjax.data.phantom import write_phantom

PEOPLE, SERIES, SLICES, DAT_IMAGES = 78, 12, 46, 12
BUDGET_GB = 4


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_phantom(folder / "few", 2, 0, mri_slices=3)
        originals = sorted((folder / "few").glob("*/*"))
        for person, original in zip(range(PEOPLE), itertools.cycle(originals)):
            place = folder / "scans" / original.parent.name / f"Subject{person}"
            files = {
                "mri": [f"series{series}_{at:03}.png" for series in range(SERIES) for at in range(SLICES)],
                "dat": [f"{at:03}.png" for at in range(DAT_IMAGES)],
            }
            for modality, names in files.items():
                (place / modality).mkdir(parents=True)
                for file, source in zip(names, itertools.cycle(sorted((original / modality).iterdir()))):
                    (place / modality / file).hardlink_to(source)
        return [_train(folder, preset) for preset in ("default", "paper")]


def _train(folder: Path, preset: str) -> Row:
    flags = [f"--data={folder}/scans", f"--out={folder}/{preset}", f"--preset={preset}", "--trust=subjects"]
    seconds, peak = run_command("train", *flags, cache=folder / "cache")
    detail = f"{peak:.2f} GB; {seconds:.0f} s"
    return Row(
        f"memory of train on 43,000 slices, {preset} preset",
        f"a budget of {BUDGET_GB} GB",
        BUDGET_GB / peak,
        1.0,
        detail,
    )
