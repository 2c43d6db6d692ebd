"""Whether more subjects would help: the same folds, with part of each one's training subjects."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from latentjax.data.splits import Labels, Split
from latentjax.evaluation.cross_validation import Repeats, out_of_fold
from latentjax.evaluation.metrics import Scorer
from latentjax.training.checkpoints import Run
from latentjax.training.study import Study

SHARES, HALF = (0.25, 0.5, 0.75), 0.5
FEWEST_IN_CLASS = 3
# A gain in AUC below this is too small to matter.
LEAST_GAIN = 0.02


def learning_curve(scorer: Scorer, study: Study, repeats: Repeats, table: pd.DataFrame) -> dict[str, Any]:
    """`table` has the predictions from all of each fold's training subjects."""
    labels, tables = study.labels, {1.0: table}
    points: list[dict[str, Any]] = []
    for share in (*SHARES, 1.0):
        smaller = [
            [Split(_part(labels, train, share, (study.settings.seed, at)), test) for train, test in splits]
            for at, splits in enumerate(repeats)
        ]
        if share not in tables:
            tables[share] = out_of_fold(dataclasses.replace(study, run=Run()), smaller)
        sizes = [len(set(labels.subjects[labels.labelled(train)])) for splits in smaller for train, _ in splits]
        points.append({"subjects": round(np.mean(sizes)), "auc": scorer.figures(tables[share])["auc"]})
    gain = scorer.paired_difference(table, tables[HALF])["auc"]
    halved = points[SHARES.index(HALF)]["subjects"] < 0.7 * points[-1]["subjects"]
    verdict = "unclear"
    if gain and halved:
        verdict = "rising" if gain["low"] > 0 else "level" if gain["high"] < LEAST_GAIN else verdict
    return {"points": points, "gain_from_doubling": gain, "verdict": verdict}


def _part(labels: Labels, cases: np.ndarray, share: float, seed: tuple[int, ...]) -> np.ndarray:
    """That share of each class's subjects. A larger share holds every smaller one."""
    rng, chosen = np.random.default_rng(seed), set()
    for code in np.unique(labels.codes[cases]):
        subjects = rng.permutation(np.unique(labels.subjects[cases[labels.codes[cases] == code]]))
        chosen |= set(subjects[: max(round(share * len(subjects)), FEWEST_IN_CLASS)])
    return cases[pd.Index(labels.subjects[cases]).isin(chosen)]
