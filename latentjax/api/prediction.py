"""`predict`."""

from contextlib import ExitStack
from typing import Any

import pandas as pd

from latentjax.api.inputs import at_operating_point, open_data, open_model, with_positive
from latentjax.config.evaluation import Scoring
from latentjax.data.cohort import Cohort
from latentjax.data.sources import Data, as_data
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prediction import at_prevalence, diagnose
from latentjax.errors import InputError
from latentjax.explanation.attributions import attribute
from latentjax.runtime.outputs import PathLike, check_apart, staged, write_csv


def predict(
    model: Model | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    page: PathLike | None = None,
    latents: bool = False,
    prevalence: float | None = None,
    positive: str | None = None,
    weights: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """A row for each subject (or visit) of `data`, also written to the new CSV file `out`.

    `page` is a new HTML file with each answer, its reasons and the nearest exemplar. With `prevalence`, the
    probabilities are for a population in which that share is of the `positive` class. `options` are fields of
    `OperatingPoint`, and of `Reading` for where `data` differs from the training data.
    """
    check_apart(out=out, page=page)
    data = as_data(data, options)
    model, prevalence = open_model(model, weights), Scoring(prevalence=prevalence).prevalence
    model = with_positive(model, positive)
    if prevalence and model.positive is None:
        raise InputError(f"--prevalence is that of one class. Name it with --positive: {', '.join(model.classes)}.")
    model = at_operating_point(model, options, prevalence)
    cohort, examples = open_data(model, data, options, "predict")
    diagnoses = diagnose(model, cohort, examples)
    if prevalence:
        diagnoses = diagnoses._replace(table=at_prevalence(diagnoses.table, model, prevalence))
    table = diagnoses.answers
    if latents:
        table = table.join(pd.DataFrame(diagnoses.latents).rename(columns=lambda at: f"latent_{at + 1}"))
    table = with_unread(table, cohort)
    with ExitStack() as outputs:
        if out is not None:
            write_csv(table, outputs.enter_context(staged(out)))
        if page is not None:
            from latentjax.report.subjects_page import write_subjects_page

            reasons = attribute(model, examples, diagnoses)
            write_subjects_page(model, examples, diagnoses, table, reasons, outputs.enter_context(staged(page)))
    return table


def with_unread(table: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
    """With a last row, which refers them, for each subject who could not be read."""
    diagnosed = set(cohort.subjects)
    if not (unread := [item for item in cohort.left_out if item.subject and item.subject not in diagnosed]):
        return table
    rows = pd.DataFrame([{"subject": item.subject, "refer": True, "refer_reason": item.why} for item in unread])
    return pd.concat([table.astype({"prototype": "Int64"}), rows.drop_duplicates("subject")], ignore_index=True)
