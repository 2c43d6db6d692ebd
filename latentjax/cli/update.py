"""`latentjax update`."""

from dataclasses import dataclass
from typing import Any

import latentjax
from latentjax.cli.flags import Command
from latentjax.cli.printing import SYNTHETIC_NOTICE
from latentjax.options import FIXED_BY_MODEL, required
from latentjax.reading import Reading, option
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
    model, record, subjects = latentjax.update(**options)
    if model.synthetic:
        print(SYNTHETIC_NOTICE)
    new = record["new"]
    print(
        f"New subjects diagnosed correctly: {new['right']} of {new['subjects']} ({new['right_before']} before)."
    )
    drifts = ", ".join(f"{one['drift']:.3%}" for one in record["exemplars"])
    print(f"Drift of each exemplar, against the smallest gap between centroids: {drifts}.")
    if record["old"]:
        old = subjects[subjects["data"] == "old"]
        for what, column in (("prototype", "prototype"), ("diagnosis", "predicted")):
            names = old["subject"][old[column] != old[f"{column}_before"]].unique()
            some = f" ({', '.join(names[:8])}{', ...' * (len(names) > 8)})" if len(names) else ""
            print(f"Old subjects that changed {what}: {len(names)} of {record['old']['subjects']}{some}.")
    for what in record["not_checked"]:
        print(f"Not checked, without --old_data: {what}.")
    if not record["annotations_valid"]:
        print("The latents have moved, so the annotations may no longer hold. Have the prototypes reviewed.")
    print(f"The weights changed by {record['weight_change']['relative']:.1%}. Wrote {options['out']}.")


COMMAND = Command(run, (Flags, Reading, UpdateSettings), FIXED_BY_MODEL)
