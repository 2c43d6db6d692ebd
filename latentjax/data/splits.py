"""Splits by subject. All the cases of a subject fall on one side."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentjax.errors import InputError


class Labels(NamedTuple):
    """For each case of a cohort: its class (a position in `classes`, or -1 if unknown) and its subject."""

    codes: np.ndarray
    subjects: np.ndarray
    classes: tuple[str, ...]

    def labelled(self, cases: np.ndarray) -> np.ndarray:
        return cases[self.codes[cases] >= 0]

    def subject_counts(self, cases: np.ndarray) -> np.ndarray:
        """How many subjects of each class are among `cases`."""
        codes, subjects = self.codes[cases], self.subjects[cases]
        return np.array([len(set(subjects[codes == code])) for code in range(len(self.classes))])


class Split(NamedTuple):
    """Positions of cases. `train` keeps unlabelled cases for pretraining, unless their subject is tested."""

    train: np.ndarray
    test: np.ndarray


def stratified_folds(labels: Labels, cases: np.ndarray, folds: int, seed: Sequence[int]) -> list[Split]:
    """Deals the labelled subjects among `cases` into folds that each hold every class.

    Classes are dealt from the rarest on, each subject to the fold that has least of that class. A subject whose
    label changes between visits counts for each of their classes.
    """
    counts = labels.subject_counts(cases)
    if counts.min() < folds:
        raise InputError(
            f"Class '{labels.classes[counts.argmin()]}' has {counts.min()} subject(s), too few for {folds} folds "
            "that each hold every class. Use fewer folds, or merge or drop that class."
        )
    labelled = labels.labelled(cases)
    subject, names = pd.factorize(labels.subjects[labelled], sort=True)
    has = np.zeros((len(names), len(counts)), bool)
    has[subject, labels.codes[labelled]] = True
    order = np.random.default_rng(seed).permutation(len(names))
    fold_of = np.full(len(names), -1)
    held, sizes = np.zeros((folds, len(counts)), int), np.zeros(folds, int)
    for code in np.argsort(counts, kind="stable"):
        for one in order[has[order, code] & (fold_of[order] < 0)]:
            fold = np.lexsort((sizes, held[:, code]))[0]
            fold_of[one] = fold
            held[fold] += has[one]
            sizes[fold] += 1
    if not held.all():
        raise InputError(
            f"Class '{labels.classes[held.min(axis=0).argmin()]}' could not be put in each of {folds} folds, as "
            "its subjects also have other labels. Use fewer folds."
        )
    return [hold_out(labels, cases, names[fold_of == fold]) for fold in range(folds)]


def hold_out(labels: Labels, cases: np.ndarray, subjects: np.ndarray) -> Split:
    """The split of `cases` that tests `subjects`."""
    tested = pd.Index(labels.subjects[cases]).isin(subjects)
    return Split(cases[~tested], labels.labelled(cases[tested]))
