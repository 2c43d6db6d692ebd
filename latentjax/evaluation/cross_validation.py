"""Cross-validation by subject or by site."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentjax.config.evaluation import Folding
from latentjax.data.splits import Split, hold_out, stratified_folds
from latentjax.diagnosis.fitting import Fitted, fit
from latentjax.diagnosis.prediction import Diagnoses, diagnose
from latentjax.diagnosis.prototypes import Prototype
from latentjax.errors import InputError, name_some
from latentjax.evaluation.metrics import with_sites
from latentjax.training.study import Study, check_training_set

# For each repeat, its folds.
Repeats = Sequence[Sequence[Split]]
MOST_SITES = 200


class Fold(NamedTuple):
    """One fold's model and what it made of its test cases. `table` is indexed by their positions."""

    fitted: Fitted
    diagnoses: Diagnoses
    table: pd.DataFrame


class Tested(NamedTuple):
    """One model's prototypes, and its diagnoses of the cases that it was tested on."""

    cards: Sequence[Prototype]
    diagnoses: Diagnoses


def make_splits(study: Study, folding: Folding) -> Repeats:
    """The folds depend on the seed, the subjects and their labels, so runs on other inputs can be paired."""
    if folding.by_site:
        return [_site_splits(study)] * folding.repeats
    return [
        stratified_folds(study.labels, study.cases, folding.folds, (study.settings.seed, repeat))
        for repeat in range(folding.repeats)
    ]


def run_folds(study: Study, repeats: Repeats) -> Iterator[Fold]:
    for repeat, splits in enumerate(repeats):
        models = fit(study, [split.train for split in splits], repeat)
        for fold, (split, fitted) in enumerate(zip(splits, models, strict=True)):
            diagnoses = diagnose(fitted.model, study.cohort, fitted.trained.examples, split.test, own_cohort=True)
            table = diagnoses.answers.set_axis(split.test).assign(fold=fold + 1, repeat=repeat + 1)
            yield Fold(fitted, diagnoses, table)


def out_of_fold(study: Study, repeats: Repeats) -> pd.DataFrame:
    """A prediction for each labelled case in each repeat, by a model that never saw its subject."""
    return with_sites(join_folds([fold.table for fold in run_folds(study, repeats)]), study.cohort)


def join_folds(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Repeat after repeat, each in the cohort's order. The index still gives the cases' positions."""
    return pd.concat(tables).sort_index(kind="stable").sort_values("repeat", kind="stable")


def _site_splits(study: Study) -> list[Split]:
    """A subject who was seen at the tested site is not trained on, even for a visit elsewhere."""
    labels, sites = study.labels, np.array([case.site or "" for case in study.cohort.cases], dtype=object)
    labelled = labels.labelled(study.cases)
    names = sorted(set(sites[labelled]) - {""})
    if not 2 <= len(names) <= MOST_SITES:
        raise InputError(
            f"--by_site needs from 2 to {MOST_SITES} sites, and the data has {len(names)}. "
            "Name their column with --site."
        )
    if lacking := list(dict.fromkeys(labels.subjects[labelled[sites[labelled] == ""]])):
        raise InputError(f"--by_site needs everyone's site. Fill it in for: {name_some(lacking)}.")
    splits = []
    for name in names:
        train, test = hold_out(labels, study.cases, labels.subjects[sites == name])
        try:
            check_training_set(study.cohort, labels, train, study.settings)
        except InputError as error:
            raise InputError(f"Site '{name}' cannot be left out. {error}") from None
        splits.append(Split(train, test[sites[test] == name]))
    return splits
