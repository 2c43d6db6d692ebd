"""`evaluate` and `cross_validate`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentjax.api.adaptation import check_unseen_by_teachers
from latentjax.api.inputs import open_data, open_model, open_study
from latentjax.api.running import open_run
from latentjax.checks.fingerprints import check_unseen
from latentjax.config.evaluation import Folding, Scoring
from latentjax.config.options import split_options, take_options
from latentjax.config.reading import Reading
from latentjax.data.sources import Data, as_data
from latentjax.diagnosis.fitting import Fitted
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prediction import diagnose
from latentjax.errors import InputError
from latentjax.evaluation.baselines import fixed_baselines, refitted_baselines
from latentjax.evaluation.cross_validation import Repeats, join_folds, make_splits, run_folds
from latentjax.evaluation.metrics import Scorer, with_sites
from latentjax.evaluation.permutation import permute, permute_and_refit
from latentjax.evaluation.summary import Metrics, summarise
from latentjax.evaluation.wording import as_text
from latentjax.report.evaluation_page import Tested, write_report
from latentjax.runtime.outputs import PathLike, check_free, staged, write_csv
from latentjax.training.study import Study, choose_positive, label_cases


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The content of `predictions.csv` and `metrics.json`. It prints as a table of the main figures."""

    predictions: pd.DataFrame
    metrics: Metrics

    def __repr__(self) -> str:
        return as_text(self.metrics)


def evaluate(
    model: Model | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    same_cohort: bool = False,
    positive: str | None = None,
    weights: str | None = None,
    **options: Any,
) -> Evaluation:
    """Scores a model on the labelled subjects of `data`, and refuses any that it was trained on.

    The new folder `out` gets `predictions.csv`, `metrics.json` and `report.html`. With `same_cohort`, a known
    identifier is enough to refuse a subject. `options` are fields of `Scoring` and `Reading`.
    """
    check_free(out)
    data = as_data(data, options)
    scoring_options, reading = split_options(options, Scoring, Reading)
    scoring = Scoring(**scoring_options)
    model = open_model(model, weights)
    # Release 0.1.0 stored a class chosen by the alphabet where the names did not settle it.
    named = model.settings.positive if positive is None else str(positive)
    positive = choose_positive(model.classes, named, model.reading.label)
    scorer = Scorer(model.classes, positive, refitted=False, prevalence=scoring.prevalence)
    cohort, examples = open_data(model, data, reading, "test")
    labels = label_cases(cohort, model.classes)
    cases = labels.labelled(np.arange(len(cohort.cases)))
    if not len(cases):
        raise InputError(
            "The data has no labels. For a table, name their column with --label. For scans, "
            "lay the folders out as <label>/<subject>/<modality>. Or use predict."
        )
    check_unseen(model.fingerprints, cohort, examples, same_cohort)
    check_unseen_by_teachers(model, data, reading)
    diagnoses = diagnose(model, cohort, examples, cases)
    table = with_sites(diagnoses.answers.set_axis(cases), cohort)
    baselines = fixed_baselines(model, cohort, examples, labels, cases, positive) if scoring.baselines else {}
    test = None
    if scoring.permutations:
        test = permute(scorer, labels, table, scoring.permutations, model.settings.seed)
    metrics = summarise(scorer, cohort, table, {"kind": "fixed_model"}, baselines, test)
    if out is not None:
        with _results(out, table, metrics) as page:
            write_report(page, metrics, scorer, table, model, [Tested(model.prototypes.cards, diagnoses)])
    return Evaluation(table.reset_index(drop=True), metrics)


def cross_validate(data: Data, out: PathLike | None = None, **options: Any) -> Evaluation:
    """Predicts each labelled subject of `data` with models that were trained and calibrated without them.

    The new folder `out` gets `predictions.csv`, `metrics.json` and `report.html`. `options` are `learner`, and
    fields of `Folding`, `Scoring`, `Reading`, `Settings` and `Running`.
    """
    folding_options = take_options(options, Folding)
    folding, scoring = Folding(**folding_options), Scoring(**take_options(options, Scoring))
    if folding.by_site and "folds" in folding_options:
        raise InputError("With --by_site each site is a fold. Leave --folds out.")
    with open_run("cross_validate", out, options, folding) as run:
        return _cross_validate(open_study(data, options, run), folding, scoring, run.out)


def _cross_validate(study: Study, folding: Folding, scoring: Scoring, out: Path | None) -> Evaluation:
    scorer = Scorer(study.labels.classes, study.positive, refitted=True, prevalence=scoring.prevalence)
    repeats = make_splits(study, folding)
    table, first, tested = _run(study, repeats)
    table = with_sites(table, study.cohort)
    baselines = refitted_baselines(study, repeats) if scoring.baselines else {}
    test = None
    if scoring.permutations:
        test = permute_and_refit(scorer, study, folding, table, scoring.permutations)
    design = {
        "kind": "leave_one_site_out" if folding.by_site else "cross_validation",
        "folds": len(repeats[0]),
        "repeats": len(repeats),
        "seed": study.settings.seed,
    }
    metrics = summarise(scorer, study.cohort, table, design, baselines, test)
    if out is not None:
        training = study.labels.labelled(repeats[0][0].train)
        trained_on = diagnose(first.model, study.cohort, first.trained.examples, training)
        with _results(out, table, metrics) as page:
            write_report(page, metrics, scorer, table, first.model, tested, trained_on)
    return Evaluation(table.reset_index(drop=True), metrics)


def _run(study: Study, repeats: Repeats) -> tuple[pd.DataFrame, Fitted, list[Tested]]:
    """The predictions, and what the report shows: the first fold's model, and the first repeat's tests."""
    tables, tested = [], []
    for at, (fitted, diagnoses, table) in enumerate(run_folds(study, repeats)):
        tables.append(table)
        if at == 0:
            first = fitted
        if at < len(repeats[0]):
            tested.append(Tested(fitted.model.prototypes.cards, diagnoses))
    return join_folds(tables), first, tested


@contextmanager
def _results(out: PathLike, table: pd.DataFrame, metrics: Metrics) -> Iterator[Path]:
    """Writes the folder of results whole, and gives the path of its report."""
    with staged(out) as folder:
        folder.mkdir()
        write_csv(table, folder / "predictions.csv")
        (folder / "metrics.json").write_text(json.dumps(metrics, indent=1, allow_nan=False), encoding="utf-8")
        yield folder / "report.html"
