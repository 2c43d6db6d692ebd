"""The real cohorts on which updates and students are measured, and how their figures are summed up."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t
from sklearn.metrics import roc_auc_score

from experiments.table_suite import SET_ASIDE, sources
from latentjax.api.inputs import open_study
from latentjax.data.cohort import Cohort
from latentjax.diagnosis.fitting import fit
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prediction import diagnose
from latentjax.inputs.kind import EncodedCases
from latentjax.training.study import Study, prepare

HEADS = {"label": "dx", "subject": "id"}


def studies(data: Path, names: tuple[str, ...], options: dict[str, Any]) -> Iterator[tuple[str, Study]]:
    """By default every table. A name may also be a folder of scans in `data`, or the path of a table of heads."""
    tables = sources(data)
    for name in names or tables:
        if name in tables:
            yield name, open_study(tables[name][0], tables[name][1] | options)
        elif name.endswith(".csv"):
            images = [column for column in pd.read_csv(name, nrows=0) if column in ("mri", "dat")]
            yield Path(name).parent.name, open_study(name, HEADS | {"images": images} | options)
        else:
            yield name, open_study(data / name, options)


def train_on(study: Study, cases: np.ndarray) -> Model:
    """As `train` would, given only these cases."""
    own = prepare(study.cohort.select(cases), study.reading, study.settings, study.preprocessor.backbone)
    (fitted,) = fit(own, [own.cases])
    return fitted.finished(own.cohort)


def encoded(model: Model, cohort: Cohort, cases: np.ndarray) -> EncodedCases:
    """As a file of only these cases would be read."""
    own = cohort.select(cases)
    return EncodedCases(own, model.preprocessor(own), np.arange(len(cases)))


def score(model: Model, cohort: Cohort, cases: np.ndarray) -> tuple[dict[str, float], pd.DataFrame]:
    table = diagnose(model, *encoded(model, cohort, cases), own_cohort=True).table
    truth = table["label"].to_numpy()[:, None] == np.array(model.classes)
    probabilities, present = table[[f"p_{name}" for name in model.classes]].to_numpy(), truth.any(axis=0)
    figures = {
        "auc": roc_auc_score(truth[:, present], probabilities[:, present]),
        "brier": ((probabilities - truth) ** 2).sum(axis=1).mean() / 2,
        "agreeing": (table["predicted"] == table["prototype_label"]).mean(),
        "missed": ((table["predicted"] != table["label"]) & ~table["refer"]).mean(),
        "referred": table["refer"].mean(),
    }
    return figures, table


def interval(differences: pd.Series) -> str:
    """The mean over cohorts, with Student's 95% interval."""
    half = t.ppf(0.975, len(differences) - 1) * differences.sem()
    return f"{differences.mean():+.3f} ({differences.mean() - half:+.3f} to {differences.mean() + half:+.3f})"


def groups_of(cohorts: pd.Index) -> dict[str, pd.Index]:
    aside = cohorts[cohorts.isin(SET_ASIDE)]
    return {"all": cohorts} | ({"set aside": aside} if 0 < len(aside) < len(cohorts) else {})
