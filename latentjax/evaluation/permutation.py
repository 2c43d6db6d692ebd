"""Permutation tests of the AUC, in which labels are shuffled between subjects."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from latentjax.config.evaluation import Folding
from latentjax.data.splits import Labels
from latentjax.errors import InputError
from latentjax.evaluation.cross_validation import make_splits, out_of_fold
from latentjax.evaluation.metrics import Scorer
from latentjax.runtime import machine
from latentjax.training.checkpoints import Run
from latentjax.training.study import Study


def permute_and_refit(
    scorer: Scorer, study: Study, folding: Folding, table: pd.DataFrame, permutations: int
) -> dict[str, Any]:
    """Runs one whole repeat for each shuffle, and compares with the first repeat in `table`."""
    once = dataclasses.replace(folding, repeats=1)
    sites = np.array([case.site or "" for case in study.cohort.cases])

    def shuffled_table(rng: np.random.Generator) -> pd.DataFrame:
        labels = shuffle_labels(study.labels, rng, sites)
        # These thousands of networks are not worth the space of checkpoints.
        shuffled = dataclasses.replace(study, labels=labels, run=Run())
        return _relabelled(out_of_fold(shuffled, make_splits(shuffled, once)), labels)

    return _test(scorer, table[table["repeat"] == 1], shuffled_table, permutations, study.settings.seed)


def permute(scorer: Scorer, labels: Labels, table: pd.DataFrame, permutations: int, seed: int) -> dict[str, Any]:
    """For a fixed model, whose predictions stay as they are."""
    sites = np.zeros(len(labels.codes), int)
    if "site" in table:
        sites[table.index] = pd.factorize(table["site"])[0]
    return _test(scorer, table, lambda rng: _relabelled(table, shuffle_labels(labels, rng, sites)), permutations, seed)


def shuffle_labels(labels: Labels, rng: np.random.Generator, sites: np.ndarray) -> Labels:
    """Subjects swap labels within a site. Where labels change, they swap histories of equal length."""
    labelled = labels.labelled(np.arange(len(labels.codes)))
    subjects = [cases.to_numpy() for _, cases in pd.Series(labelled).groupby(labels.subjects[labelled])]
    changing = any(len(set(labels.codes[cases])) > 1 for cases in subjects)
    blocks: dict[tuple, list[np.ndarray]] = {}
    for cases in subjects:
        blocks.setdefault((sites[cases[0]], changing and len(cases)), []).append(cases)
    codes = labels.codes.copy()
    for block in blocks.values():
        for cases, donor in zip(block, rng.permutation(len(block)), strict=True):
            codes[cases] = labels.codes[block[donor] if changing else block[donor][0]]
    return labels._replace(codes=codes)


def _relabelled(table: pd.DataFrame, labels: Labels) -> pd.DataFrame:
    return table.assign(label=np.array(labels.classes)[labels.codes[table.index]])


def _test(
    scorer: Scorer,
    table: pd.DataFrame,
    shuffled_table: Callable[[np.random.Generator], pd.DataFrame],
    permutations: int,
    seed: int,
) -> dict[str, Any]:
    def auc(of: pd.DataFrame) -> float:
        if (figure := scorer.figures(of)["auc"]) is None:
            raise InputError("--permutations tests the AUC, which these subjects leave undefined. Leave it out.")
        return figure["value"]

    observed, rng, null = auc(table), np.random.default_rng(seed), np.empty(permutations)
    with machine.progress("Shuffling labels", permutations, "shuffle") as bar:
        for at in range(permutations):
            null[at] = auc(shuffled_table(rng))
            bar.update()
    return {
        "permutations": permutations,
        "auc": observed,
        "mean_shuffled_auc": float(null.mean()),
        "p_value": float((1 + (null >= observed - 1e-12).sum()) / (1 + permutations)),
    }
