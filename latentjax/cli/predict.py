"""`latentjax predict`."""

from dataclasses import dataclass
from typing import Any

import latentjax
from latentjax.cli.flags import Command
from latentjax.cli.printing import SYNTHETIC_NOTICE
from latentjax.options import FIXED_BY_MODEL, option, required
from latentjax.reading import Reading


@dataclass
class Flags:
    model: str = required("The model's folder.")
    data: str = required("Scans or a table. Labels are not needed.")
    out: str = required("New CSV file for the predictions.")
    page: str | None = option(None, "New HTML file that shows each subject beside the nearest exemplar.")
    latents: bool = option(False, "Add each subject's latent, as the columns latent_1, latent_2, ...")
    weights: str | None = option(None, "Folder with the ResNet-50 weights that the model was trained on.")


def run(**options: Any) -> None:
    """Diagnose each subject."""
    table = latentjax.predict(**options)
    if "synthetic" in table:
        print(SYNTHETIC_NOTICE)
    counts = ", ".join(f"{count} {name}" for name, count in table["predicted"].value_counts().items())
    print(f"{counts}; {table['refer'].sum()} of {len(table)} referred. Wrote {options['out']}.")


COMMAND = Command(run, (Flags, Reading), FIXED_BY_MODEL)
