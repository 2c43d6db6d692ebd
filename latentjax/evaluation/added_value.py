"""What the inputs add to covariates: a regression on the covariates, with and without the network's answer."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentjax.config.decision import OperatingPoint
from latentjax.data.cohort import Cohort
from latentjax.data.splits import Labels, Split, stratified_folds
from latentjax.evaluation.baselines import plain_decision, table_of
from latentjax.evaluation.cross_validation import Fold, join_folds
from latentjax.evaluation.metrics import Scorer, with_sites
from latentjax.features.covariates import code_covariates, covariate_design
from latentjax.training.learner import out_of_fold

FOLDS, REPEATS, FEWEST_FOLDS = 5, 3, 3


class Stage(NamedTuple):
    """One fold. `evidence` has the network's log probabilities of the split's cases, none of which it had seen."""

    repeat: int
    fold: int
    split: Split
    evidence: np.ndarray


def stage_of(fold: Fold, cases: int) -> Stage:
    """The training subjects' answers come from the inner folds, so no tested subject has any part in them."""
    (model, nested), test = (fold.fitted.model, fold.fitted.nested), fold.table.index.to_numpy()
    train, evidence = (
        np.concatenate([one.training_set.held_out for one in nested]),
        np.zeros((cases, len(model.classes))),
    )
    evidence[train] = model.calibration.log_probabilities(out_of_fold(nested))
    evidence[test] = log_probabilities(fold.diagnoses.table, model.classes)
    return Stage(fold.table["repeat"].iloc[0], fold.table["fold"].iloc[0], Split(np.sort(train), test), evidence)


def fixed_stages(labels: Labels, cases: np.ndarray, table: pd.DataFrame, seed: int) -> list[Stage]:
    """A fixed model has seen nobody, so only the regressions need folds. There are none if a class is too small."""
    evidence, folds = np.zeros((len(labels.codes), len(labels.classes))), min(FOLDS, labels.subject_counts(cases).min())
    evidence[cases] = log_probabilities(table, labels.classes)
    return [
        Stage(repeat + 1, fold + 1, split, evidence)
        for repeat in range(REPEATS * (folds >= FEWEST_FOLDS))
        for fold, split in enumerate(stratified_folds(labels, cases, folds, (seed, repeat)))
    ]


def log_probabilities(table: pd.DataFrame, classes: Sequence[str]) -> np.ndarray:
    return np.log(table[[f"p_{name}" for name in classes]].to_numpy(float).clip(1e-6))


def added_value(
    scorer: Scorer, cohort: Cohort, labels: Labels, names: Sequence[str], stages: Iterable[Stage]
) -> dict[str, Any]:
    from latentjax.evaluation.conventional import logistic_regression  # Slow to import.

    tables: dict[str, list[pd.DataFrame]] = {"alone": [], "with_inputs": []}
    for repeat, fold, split, evidence in stages:
        design = covariate_design(cohort.cases, code_covariates([cohort.cases[at] for at in split.train], names))
        # The column of zeros serves where no covariate varies.
        extra = {"alone": 0 * evidence[:, :1], "with_inputs": evidence - evidence.mean(axis=1, keepdims=True)}
        for name, columns in extra.items():
            probabilities = logistic_regression(np.hstack([design, columns]), labels, split, ())
            table = table_of(
                cohort, labels, split.test, probabilities, plain_decision(OperatingPoint(), labels, split.train, None)
            )
            tables[name].append(table.assign(repeat=repeat, fold=fold))
    alone, both = (with_sites(join_folds(each), cohort) for each in tables.values())
    figures = {"alone": scorer.figures(alone), "with_inputs": scorer.figures(both)}
    return {"names": list(names), **figures, "added": scorer.paired_difference(both, alone)}
