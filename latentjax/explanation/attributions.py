"""The rows of `attributions.csv`, and how a case differs from its exemplar."""

import numpy as np
import pandas as pd

from latentjax.alignment.brains import voxel_names
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prediction import Diagnoses
from latentjax.explanation.contributions import contributions_of, explained_codes
from latentjax.explanation.reference import reference_of
from latentjax.features.examples import Examples
from latentjax.models.batches import SCORES, measure_name


def attribute(model: Model, examples: Examples, diagnoses: Diagnoses) -> pd.DataFrame:
    """A row for each input of each case that has an answer, the largest first. The index is the case's position."""
    cases = np.flatnonzero(~diagnoses.unanswered)
    table = diagnoses.table.iloc[cases]
    found = contributions_of(model, examples, cases, explained_codes(model, table["predicted"].to_numpy()))
    names, each = list(found.names), len(found.names)
    columns = {"input": np.tile(np.array(names, object), len(cases)), "contribution": found.values.ravel()}
    if model.preprocessor.columns:
        scores = {
            "value": examples.features[SCORES][cases],
            "reference": reference_of(model)[SCORES].values[np.zeros_like(cases), 0],
            "exemplar": model.prototypes.exemplars[SCORES].values[table["prototype"] - 1, 0],
        }
        for name, features in scores.items():
            columns[name] = model.preprocessor.scores.decode(features, names).to_numpy(object).ravel()
    columns["class"] = np.array(model.classes, object)[found.codes].repeat(each)
    columns["reference_log_odds"] = found.reference.repeat(each)
    columns["log_odds"] = (found.reference + found.values.sum(axis=1)).repeat(each)
    rows = table.filter(["subject", "visit"]).loc[cases.repeat(each)].assign(**columns).infer_objects()
    rows = rows.assign(synthetic=True) if "synthetic" in table else rows
    return rows.iloc[np.lexsort((-abs(found.values.ravel()), rows.index))]


def leading_inputs(attributions: pd.DataFrame, count: int = 15) -> dict[str, float]:
    """The inputs whose contributions are largest in the mean over subjects, with that size."""
    sizes = attributions["contribution"].abs().groupby([attributions[name].to_numpy() for name in ("input", "subject")])
    return sizes.mean().groupby(level=0).mean().nlargest(count).to_dict()


def unlike_exemplar(model: Model, examples: Examples, case: int, prototype: int) -> list[str]:
    """For each aligned modality, where the case's voxels lie furthest from the exemplar's, in training deviations."""
    texts = []
    for modality in model.preprocessor.aligned:
        name = measure_name(modality, "voxels")
        values, present = model.prototypes.exemplars[name]
        if present[prototype] and examples.has(name)[case]:
            apart = np.nan_to_num((examples.features[name][case] - values[prototype, 0]) / model.ranges[name].width)
            at = abs(apart).argmax()
            texts.append(f"{modality.upper()} {voxel_names(at)} is {'higher' if apart[at] > 0 else 'lower'}")
    return texts
