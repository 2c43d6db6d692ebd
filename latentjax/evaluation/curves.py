"""Curves of one class against the rest, each averaged over the repeats."""

import numpy as np

from latentjax.evaluation.estimates import Answers, comparison_shares
from latentjax.evaluation.intervals import wilson

MOST_STEPS = 200
THRESHOLDS = np.linspace(0.01, 0.99, 99)


def roc_curve(answers: Answers, code: int) -> np.ndarray:
    """`[points, 2]`, averaged vertically over the repeats, folds and sites, as the AUC is."""
    assert answers.probabilities is not None
    has, curves, weights = answers.truth == code, [], []
    for scores, strata in zip(answers.probabilities[..., code], answers.strata, strict=True):
        shares = comparison_shares(strata, has, answers.weights)
        for members in (strata == stratum for stratum in np.unique(strata[shares > 0])):
            curves.append(
                [each / each[-1] for each in _called(scores[members], has[members], answers.weights[members])]
            )
            weights.append(shares[members].sum())
    steps = np.unique(np.round(np.concatenate([false for false, _ in curves]), 9))
    if len(steps) > MOST_STEPS:
        steps = np.linspace(0, 1, MOST_STEPS)
    x = (steps[:, None] + [-1e-6, 1e-6]).ravel()
    y = np.average([np.interp(x, false, true, left=0) for false, true in curves], axis=0, weights=weights)
    return np.column_stack([x.clip(0, 1), y])


def roc_band(answers: Answers, code: int, curve: np.ndarray) -> np.ndarray:
    """`[points, 2]`: limits of the sensitivity along `curve`, through the corners of both rates' Wilson intervals.

    That is Hilgers' (1991) band. It holds at each point, and not for the whole curve at once.
    """
    sizes = [answers.weights[side].sum() for side in (answers.truth != code, answers.truth == code)]
    false, true = (
        np.array([[one["low"], one["high"]] for one in (wilson(rate, size) for rate in rates)]).T
        for rates, size in zip(curve.T, sizes, strict=True)
    )
    return np.column_stack([np.interp(curve[:, 0], false[1], true[0]), np.interp(curve[:, 0], false[0], true[1])])


def precision_recall(answers: Answers, code: int) -> np.ndarray:
    """`[points, 2]`: each sensitivity, and the positive predictive value of the first threshold that reaches it."""
    assert answers.probabilities is not None
    recalls, precisions = np.linspace(0, 1, MOST_STEPS + 1)[1:], []
    for scores in answers.probabilities[..., code]:
        false, true = _called(scores, answers.truth == code, answers.weights)
        first = np.searchsorted(true, recalls * true[-1] * (1 - 1e-9))
        precisions.append(true[first] / (true + false)[first])
    return np.column_stack([recalls, np.mean(precisions, axis=0)])


def net_benefit(answers: Answers, code: int) -> np.ndarray:
    """`[THRESHOLDS, 2]`: of acting on those whose probability reaches each, and on all (Vickers and Elkin 2006)."""
    assert answers.probabilities is not None
    worth = np.where(answers.truth == code, 1, -(THRESHOLDS / (1 - THRESHOLDS))[:, None]) * answers.weights
    called = np.array([(answers.probabilities[..., code] >= threshold).mean(axis=0) for threshold in THRESHOLDS])
    return np.column_stack([(worth * called).sum(axis=1), worth.sum(axis=1)]) / answers.weights.sum()


def _called(scores: np.ndarray, has: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The false and the true alarms at each threshold, from above the highest score down."""
    rank = np.unique(-scores, return_inverse=True)[1]
    return [np.cumsum(np.bincount(rank + 1, weights * side)) for side in (~has, has)]
