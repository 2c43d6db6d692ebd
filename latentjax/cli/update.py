"""`latentjax update`."""

from dataclasses import dataclass
from typing import Any

import latentjax
from latentjax.cli.flags import Command
from latentjax.cli.printing import SYNTHETIC_NOTICE
from latentjax.options import FIXED_BY_MODEL, option, required
from latentjax.reading import Reading
from latentjax.update_settings import UpdateSettings


@dataclass
class Flags:
    model: str = required("The model's folder. It is left untouched.")
    data: str = required("The new subjects, with labels.")
    out: str = required("New folder for the updated model.")
    old_data: str | None = option(None, "What the model was trained on, if it was kept.")
    changes: str | None = option(None, "New CSV file for each subject's diagnosis before and after.")
    weights: str | None = option(None, "Folder with the ResNet-50 weights that the model was trained on.")


def run(**options: Any) -> None:
    """Learn new subjects while the annotated prototypes stay valid, or refuse."""
    result = latentjax.update(**options)
    if result.model.synthetic:
        print(SYNTHETIC_NOTICE)
    print(f"{result}\nWrote {options['out']}.")


COMMAND = Command(run, (Flags, Reading, UpdateSettings), FIXED_BY_MODEL)
