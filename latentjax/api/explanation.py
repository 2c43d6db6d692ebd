"""`explain`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from latentjax.alignment.template import as_nifti, peak_of
from latentjax.api.inputs import at_operating_point, open_data, open_model, with_positive
from latentjax.api.prediction import with_unread
from latentjax.data.sources import Data, as_data
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prediction import diagnose
from latentjax.explanation.attributions import attribute, leading_inputs
from latentjax.explanation.contributions import explained_codes
from latentjax.explanation.maps import cohort_maps, write_maps
from latentjax.explanation.reference import describe_reference
from latentjax.features.examples import case_weights
from latentjax.runtime.outputs import PathLike, check_free, staged, write_csv


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The content of `attributions.csv` and `predictions.csv`, and for each aligned modality a nibabel image."""

    attributions: pd.DataFrame
    predictions: pd.DataFrame
    maps: Mapping[str, Any]
    reference: str

    def __repr__(self) -> str:
        lines = [f"Mean size of each contribution, in log odds against {self.reference}:"]
        lines += [f"  {size:5.2f}  {name}" for name, size in leading_inputs(self.attributions).items()]
        for name, image in self.maps.items():
            lines.append(f"The {name} map peaks at MNI {', '.join(map(str, peak_of(image.get_fdata())))}.")
        return "\n".join(lines)


def explain(
    model: Model | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    positive: str | None = None,
    weights: str | None = None,
    **options: Any,
) -> Explanation:
    """What each score and modality adds to each subject's log odds.

    The new folder `out` gets `attributions.csv`, `predictions.csv`, `explanation.html` with heat maps, and for each
    aligned modality `<modality>_map.nii.gz`. `options` are fields of `OperatingPoint` and `Reading`.
    """
    check_free(out)
    data = as_data(data, options)
    model = at_operating_point(with_positive(open_model(model, weights), positive), options)
    cohort, examples = open_data(model, data, options, "predict")
    diagnoses = diagnose(model, cohort, examples)
    table, attributions = with_unread(diagnoses.answers, cohort), attribute(model, examples, diagnoses)
    cases = np.flatnonzero(~diagnoses.unanswered)
    codes, shares = explained_codes(model, table["predicted"].to_numpy()[cases]), case_weights(cohort.subjects[cases])
    maps = cohort_maps(model, examples, cases, codes, shares / shares.sum()) if len(cases) else {}
    if out is not None:
        from latentjax.report.subjects_page import write_subjects_page

        with staged(out) as folder:
            folder.mkdir()
            write_csv(attributions, folder / "attributions.csv")
            write_csv(table, folder / "predictions.csv")
            write_maps(maps, folder)
            write_subjects_page(model, examples, diagnoses, table, attributions, folder / "explanation.html", maps)
    images = {name: as_nifti(grid) for name, grid in maps.items()}
    return Explanation(attributions.reset_index(drop=True), table, images, describe_reference(model))
