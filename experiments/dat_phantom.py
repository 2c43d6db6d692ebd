"""SYNTHETIC DaT scans on real heads: how well the ratios recover the planted binding, with and without the MRI.

    python -m experiments.dat_phantom --data ixi --out FOLDER

The striata are put where our own alignment of the MRI finds them, so this tests the machinery and not the anatomy.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd

import latentjax
from latentjax.alignment.phantom import Head, draw_binding, generate_dat, save_head
from latentjax.alignment.template import striatum
from latentjax.cli.flags import Command
from latentjax.config.options import required
from latentjax.runtime import machine
from latentjax.runtime.outputs import staged


@dataclass
class Flags:
    data: str = required("Folder of T1 volumes, one for each person, as .nii.gz; or a table of them with dx and mri.")
    out: str = required("New folder for the scans and their table.")


def run(data: str, out: str) -> None:
    """Make patients of every second person, or as the table says. Print the ratios' accuracy and the AUCs."""
    if (source := Path(data).resolve()).is_file():
        table = pd.read_csv(source)
        paths, ill = [source.parent / path for path in table["mri"]], (table["dx"] == "patient").tolist()
    else:
        paths = sorted(source.rglob("*.nii.gz"))
        ill = [at % 2 == 1 for at in range(len(paths))]
    with staged(out) as folder:

        def scan(at: int) -> dict:
            image, rng = nibabel.Nifti1Image.from_filename(paths[at]), np.random.default_rng(at)
            volume, binding = image.get_fdata(dtype=np.float32), draw_binding(rng, ill=ill[at])
            head = Head(volume, image.affine, np.asarray(latentjax.align(volume, image.affine).matrix, float))
            save_head(generate_dat(rng, head, binding), folder / f"{at}.nii")
            return {
                "id": f"s{at:03}",
                "dx": ("control", "patient")[ill[at]],
                "mri": paths[at],
                "dat": f"{at}.nii",
                **binding,
            }

        people = pd.DataFrame(machine.ahead(scan, range(len(paths)), machine.cores()))
        people[["id", "dx", "mri", "dat"]].assign(synthetic=True).to_csv(folder / "cohort.csv", index=False)
    for inputs in ("dat", "dat,mri"):
        result = latentjax.cross_validate(
            Path(out, "cohort.csv"), label="dx", subject="id", images="dat,mri", inputs=inputs
        )
        found = result.predictions.query("repeat == 1").set_index("subject").loc[people["id"]]
        correlations = {name: round(np.corrcoef(found[f"dat_{name}"], people[name])[0, 1], 3) for name in striatum()}
        print(f"\n{inputs}: {pd.Series(correlations).to_dict()}\n{result}")


COMMAND = Command(run, (Flags,))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.dat_phantom", sys.argv[1:]))
