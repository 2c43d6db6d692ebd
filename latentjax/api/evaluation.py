"""`evaluate` and `cross_validate`."""

import json
import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentjax.api.inputs import at_operating_point, open_data, open_model, open_study, with_positive
from latentjax.api.running import open_run
from latentjax.checks.fingerprints import check_unseen
from latentjax.config.decision import OperatingPoint
from latentjax.config.evaluation import Folding, Scoring
from latentjax.config.options import split_options, take_options
from latentjax.config.reading import Reading
from latentjax.data.cohort import Cohort
from latentjax.data.sources import Data, as_data
from latentjax.data.splits import Split
from latentjax.diagnosis.fitting import Fitted
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prediction import diagnose
from latentjax.errors import InputError
from latentjax.evaluation import conventional
from latentjax.evaluation.added_value import Stage, added_value, fixed_stages, stage_of
from latentjax.evaluation.baselines import fixed_baselines, refitting_baselines
from latentjax.evaluation.cross_validation import Repeats, Tested, join_folds, make_splits, run_folds
from latentjax.evaluation.importance import Reliance, importance_of, joined_maps, reliance_of
from latentjax.evaluation.learning_curve import learning_curve
from latentjax.evaluation.metrics import Scorer, with_sites
from latentjax.evaluation.permutation import permute, permute_and_refit
from latentjax.evaluation.provenance import provenance
from latentjax.evaluation.summary import Metrics, summarise
from latentjax.evaluation.wording import as_text
from latentjax.explanation.maps import write_maps
from latentjax.features.covariates import values_of
from latentjax.runtime.outputs import PathLike, check_free, staged, write_csv
from latentjax.runtime.workers import import_elsewhere
from latentjax.storage.folders import identity
from latentjax.training.study import Study, label_cases

log = logging.getLogger(__name__)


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
    identifier is enough to refuse a subject. `options` are fields of `Scoring`, `OperatingPoint` and `Reading`.
    """
    check_free(out)
    data = as_data(data, options)
    scoring_options, point, reading = split_options(options, Scoring, OperatingPoint, Reading)
    scoring = Scoring(**scoring_options)
    if out is not None:
        import_elsewhere("latentjax.report.plots")
    stored = open_model(model, weights)
    model = at_operating_point(with_positive(stored, positive), point)
    positive = model.positive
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
    from latentjax.api.adaptation import check_unseen_by_teachers  # Slow to import.

    check_unseen_by_teachers(model, data, reading)
    diagnoses = diagnose(model, cohort, examples, cases)
    table = with_sites(diagnoses.answers.set_axis(cases), cohort)
    baselines = fixed_baselines(model, cohort, examples, labels, cases, positive) if scoring.baselines else {}
    test = None
    if scoring.permutations:
        test = permute(scorer, labels, table, scoring.permutations, model.settings.seed)
    used, added = replace(model.reading, **reading), None
    covariates = [name for name in used.covariates if values_of(cohort.cases, name).notna().any()]
    if covariates and (stages := fixed_stages(labels, cases, diagnoses.table, model.settings.seed)):
        added = added_value(replace(scorer, refitted=True), cohort, labels, covariates, stages)
    elif covariates:
        log.warning("A class has too few subjects to show what the inputs add to the covariates.")
    # A fixed model's training subjects are gone, so the tested ones lend each other their inputs.
    reliance = [reliance_of(model, examples, labels, Split(cases, cases), diagnoses)] if scoring.importance else []
    further = {"permutation_test": test, "covariates": added, "learning_curve": None}
    further |= {"importance": importance_of(scorer, table, reliance)}
    further |= provenance(replace(model, reading=used), cohort, examples, identity(stored))
    metrics = summarise(scorer, cohort, table, {"kind": "fixed_model"}, baselines, used.subgroups, further)
    if out is not None:
        _write(
            out,
            metrics,
            scorer,
            cohort,
            table,
            joined_maps(reliance),
            model,
            [Tested(model.prototypes.cards, diagnoses)],
        )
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
        if scoring.baselines:
            import_elsewhere(conventional.LIBRARIES)
        return _cross_validate(open_study(data, options, run), folding, scoring, run.out)


def _cross_validate(study: Study, folding: Folding, scoring: Scoring, out: Path | None) -> Evaluation:
    scorer = Scorer(study.labels.classes, study.positive, True, scoring.prevalence, folding.by_site)
    if study.reading.covariates and not study.settings.inner_folds:
        raise InputError("--covariates weighs the network's answer in the inner folds. Leave --inner_folds=0 out.")
    repeats = make_splits(study, folding)
    with ExitStack() as beside:
        pending = beside.enter_context(refitting_baselines(study, repeats)) if scoring.baselines else {}
        if out is not None:
            import_elsewhere("latentjax.report.plots")
        table, first, tested, stages, reliance = _run(study, repeats, scoring.importance)
        table, baselines = with_sites(table, study.cohort), {name: wait() for name, wait in pending.items()}
    test = None
    if scoring.permutations:
        test = permute_and_refit(scorer, study, folding, table, scoring.permutations)
    design = {
        "kind": "leave_one_site_out" if folding.by_site else "cross_validation",
        "folds": len(repeats[0]),
        "repeats": len(repeats),
        "seed": study.settings.seed,
    }
    covariates = study.reading.covariates
    further = {
        "permutation_test": test,
        "covariates": added_value(scorer, study.cohort, study.labels, covariates, stages) if covariates else None,
        "learning_curve": learning_curve(scorer, study, repeats, table) if folding.learning_curve else None,
        "importance": importance_of(scorer, table, reliance),
        **provenance(first.model, study.cohort, study.examples, None),
    }
    metrics = summarise(scorer, study.cohort, table, design, baselines, study.reading.subgroups, further)
    if out is not None:
        training = study.labels.labelled(repeats[0][0].train)
        trained_on = diagnose(first.model, study.cohort, first.trained.examples, training)
        _write(
            out,
            metrics,
            scorer,
            study.cohort,
            table,
            joined_maps(reliance),
            first.described(study.cohort),
            tested,
            trained_on,
        )
    return Evaluation(table.reset_index(drop=True), metrics)


def _run(
    study: Study, repeats: Repeats, importance: bool
) -> tuple[pd.DataFrame, Fitted, list[Tested], list[Stage], list[Reliance]]:
    """The predictions; for the report, the first fold's model and the first repeat's tests; any stages and reliance."""
    tables, tested, stages, reliance = [], [], [], []
    for at, fold in enumerate(run_folds(study, repeats)):
        tables.append(fold.table)
        if at == 0:
            first = fold.fitted
        if at < len(repeats[0]):
            tested.append(Tested(fold.fitted.model.prototypes.cards, fold.diagnoses))
        if study.reading.covariates:
            stages.append(stage_of(fold, len(study.cases)))
        if importance:
            repeat, number = divmod(at, len(repeats[0]))
            model, examples = fold.fitted.model, fold.fitted.trained.examples
            reliance.append(reliance_of(model, examples, study.labels, repeats[repeat][number], fold.diagnoses, repeat))
    return join_folds(tables), first, tested, stages, reliance


def _write(
    out: PathLike,
    metrics: Metrics,
    scorer: Scorer,
    cohort: Cohort,
    table: pd.DataFrame,
    maps: dict[str, np.ndarray],
    *shown: Any,
) -> None:
    from latentjax.report.evaluation_page import write_report  # Slow to import.

    with staged(out) as folder:
        folder.mkdir()
        write_csv(table, folder / "predictions.csv")
        (folder / "metrics.json").write_text(json.dumps(metrics, indent=1, allow_nan=False), encoding="utf-8")
        write_maps(maps, folder)
        write_report(folder, metrics, scorer, cohort, table, maps, *shown)
