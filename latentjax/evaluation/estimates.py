"""Each metric with every subject's influence on it. A subject weighs 1, however many visits they have."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from latentjax.evaluation.intervals import Estimate, average
from latentjax.features.examples import case_weights


@dataclass(frozen=True, eq=False)
class Answers:
    """What one method said of some cases, in each repeat. Classes and subjects are numbered from 0.

    Attributes:
        truth: `[cases]`.
        subject: `[cases]`.
        predicted: `[repeats, cases]`, or -1 where the method gave no answer, which counts as wrong.
        probabilities: `[repeats, cases, classes]`, or None for a method that only names a class.
        site: `[cases]`, all 0 where sites are not known.
        fold: `[repeats, cases]`, in a cross-validation with random folds.
    """

    truth: np.ndarray
    subject: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray | None
    site: np.ndarray
    fold: np.ndarray | None = None

    @property
    def pooled(self) -> "Answers":
        """As if everyone came from one site."""
        return replace(self, site=np.zeros_like(self.site))

    @cached_property
    def weights(self) -> np.ndarray:
        return case_weights(self.subject)

    @cached_property
    def strata(self) -> np.ndarray:
        """`[repeats, cases]`. Scores are compared only within one: a site, as seen by one fold's model."""
        folds = np.zeros(self.predicted.shape, int) if self.fold is None else self.fold
        return folds * (self.site.max() + 1) + self.site

    @cached_property
    def subject_folds(self) -> np.ndarray | None:
        return None if self.fold is None else self.fold[:, np.unique(self.subject, return_index=True)[1]]

    @property
    def constant(self) -> bool:
        """Whether people of several classes all got the same answer, down to the probabilities."""
        same = self.probabilities is not None and not np.ptp(self.probabilities, axis=(0, 1)).any()
        return bool(same and np.ptp(self.truth) and not np.ptp(self.predicted))

    @property
    def stated(self) -> np.ndarray:
        """`[repeats, cases]`: the probability of the class that was named."""
        assert self.probabilities is not None
        return np.take_along_axis(self.probabilities, self.predicted[..., None], axis=-1)[..., 0] * (
            self.predicted >= 0
        )

    @property
    def right(self) -> np.ndarray:
        return self.predicted == self.truth

    def by_subject(self, values: np.ndarray) -> np.ndarray:
        """`[repeats, subjects]`: each subject's mean of `values`, which has an entry for each case."""
        weighted = np.broadcast_to(values * self.weights, self.predicted.shape)
        return np.stack([np.bincount(self.subject, row) for row in weighted])

    def mean(self, values: np.ndarray, among: np.ndarray | bool = True) -> Estimate | None:
        """The mean of `values` over the cases `among`, or None if there are none."""
        sums, counts = self.by_subject(values * among), self.by_subject(np.asarray(among))
        if (size := float(counts.sum(axis=1).mean())) == 0:
            return None
        value = float(sums.sum() / counts.sum())
        return Estimate(value, (sums - value * counts) / size, size, folds=self.subject_folds)


def estimate_all(answers: Answers, classes: int, positive: int | None) -> dict[str, Estimate | None]:
    """Every metric that applies to the method. One is None where these subjects leave it undefined."""
    recalls = [_rate(answers, answers.right, answers.truth == code) for code in range(classes)]
    found = {"accuracy": answers.mean(answers.right), "balanced_accuracy": _macro(recalls)}
    if answers.site.any():
        found["balanced_accuracy_within_sites"] = _balanced_within_sites(answers, classes)
    if positive is not None:
        found |= against_rest(answers, positive)
    if (probabilities := answers.probabilities) is None:
        return found
    errors = probabilities - np.eye(classes)[answers.truth]
    codes = [positive or 0] if classes == 2 else range(classes)
    aucs = [auc(answers, probabilities[..., code], answers.truth == code) for code in codes]
    found = {"auc": _macro(aucs), **found, "brier": _as("mean", answers.mean(np.square(errors).sum(axis=-1) / 2))}
    if answers.site.any():
        pooled = [auc(answers.pooled, probabilities[..., code], answers.truth == code) for code in codes]
        found["pooled_auc"] = _macro(pooled)
    found["overconfidence"] = _as("gap", answers.mean(answers.stated - answers.right))
    if positive is not None:
        if classes > 2:
            found["positive_auc"] = aucs[positive]
        found["calibration_bias"] = _as("gap", answers.mean(errors[..., positive]))
        found["calibration_slope"] = _slope(answers, probabilities[..., positive], answers.truth == positive)
    return found


def against_rest(answers: Answers, code: int) -> dict[str, Estimate | None]:
    has, called = answers.truth == code, answers.predicted == code
    cleared = ~called & (answers.predicted >= 0)
    return {
        "sensitivity": _rate(answers, called, has),
        "specificity": _rate(answers, cleared, ~has),
        "ppv": answers.mean(has, called),
        "npv": answers.mean(~has, cleared),
    }


def auc(answers: Answers, scores: np.ndarray, has: np.ndarray) -> Estimate | None:
    """The mean over repeats of the AUC of `scores` `[repeats, cases]`, with DeLong's influences.

    People are compared only within a site, so a score that tells sites apart earns nothing by that. They are also
    compared only within a fold, as different models' scores are not on quite the same scale.
    """
    shares = np.array([comparison_shares(strata, has, answers.weights) for strata in answers.strata])
    if not shares.any():
        return None
    placed = np.array([placements(*row, has, answers.weights) for row in zip(answers.strata, scores, strict=True)])
    value = np.average(placed, weights=shares * has)
    influence = (placed - value) * shares / answers.weights
    sizes = np.array([answers.weights[side].sum() for side in (~has, has)])
    influence *= np.sqrt(sizes / np.maximum(sizes - 1, 1))[has.astype(int)]
    kind: Any = "auc" if np.ptp(scores) else "certain"
    return Estimate(
        float(np.clip(value, 0, 1)),
        answers.by_subject(influence),
        float(sizes.min()),
        kind,
        answers.subject_folds,
    )


def comparison_shares(strata: np.ndarray, has: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each case's share of its side of `has`. Strata are weighted after van Elteren (1960), so some count for none."""
    ill, well = (np.bincount(strata, weights * side) for side in (has, ~has))
    worth = ill * well / (ill + well + 1e-30)
    return weights * worth[strata] / (worth.sum() + 1e-30) / np.where(has, ill[strata], well[strata])


def placements(strata: np.ndarray, scores: np.ndarray, has: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each case, the share of the other side in its stratum that it is rightly ordered with. A tie counts half."""
    cell = np.unique(strata * len(scores) + np.unique(scores, return_inverse=True)[1], return_inverse=True)[1]
    below = []
    for side in (weights * ~has, weights * has):
        tied, totals = np.bincount(cell, side), np.bincount(strata, side)
        below.append(
            ((np.cumsum(tied) - tied / 2)[cell] - (np.cumsum(totals) - totals)[strata])
            / np.where(totals > 0, totals, 1)[strata]
        )
    return np.where(has, below[0], 1 - below[1])


def _rate(answers: Answers, values: np.ndarray, among: np.ndarray) -> Estimate | None:
    """Within a class. A constant answer is right for all of it, or for none."""
    return _as("certain" if answers.constant else "rate", answers.mean(values, among))


def _balanced_within_sites(answers: Answers, classes: int) -> Estimate | None:
    """Each class's accuracy, with the sites weighed as for its AUC and not by how many of the class they have."""
    recalls: list[Estimate | None] = []
    for has in (answers.truth == code for code in range(classes)):
        shares = comparison_shares(answers.site, has, answers.weights) * has / answers.weights
        if not shares.any():
            return None
        value = float((answers.right @ (shares * answers.weights)).mean())
        size = 1 / float(np.square(answers.by_subject(shares)[0]).sum())
        recalls.append(
            Estimate(
                value,
                answers.by_subject((answers.right - value) * shares),
                size,
                "certain" if answers.constant else "rate",
                answers.subject_folds,
            )
        )
    return _macro(recalls)


def _macro(estimates: list[Estimate | None]) -> Estimate | None:
    defined = [one for one in estimates if one is not None]
    return average(defined) if len(defined) == len(estimates) else None


def _as(kind: Any, estimate: Estimate | None) -> Estimate | None:
    return estimate and estimate._replace(kind=kind)


def _slope(answers: Answers, probability: np.ndarray, has: np.ndarray) -> Estimate | None:
    """Cox's calibration slope: of the outcome on the predicted log odds. Separated classes have none."""
    odds = logit(probability.clip(1e-6, 1 - 1e-6))
    ill, well = odds[:, has], odds[:, ~has]
    if not (ill.size and well.size and ill.min() < well.max() and well.min() < ill.max()):
        return None
    design, theta = np.stack([np.ones_like(odds), odds]), np.zeros(2)
    for _ in range(50):
        fitted = expit(np.tensordot(theta, design, 1))
        information = np.einsum("irc,jrc->ij", design * answers.weights * fitted * (1 - fitted), design)
        inverse = np.linalg.pinv(information / len(odds))
        pulls = np.tensordot(inverse, design * (has - fitted), 1)
        step = (pulls @ answers.weights).mean(axis=1)
        theta += step
        if abs(step).max() < 1e-8:
            size = float(answers.weights.sum())
            return Estimate(float(theta[1]), answers.by_subject(pulls[1]), size, "slope", answers.subject_folds)
    return None
