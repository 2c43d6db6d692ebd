"""Each metric with every subject's influence on it. A subject weighs 1, however many visits they have."""

from dataclasses import dataclass, replace
from functools import cached_property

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
    """

    truth: np.ndarray
    subject: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray | None
    site: np.ndarray

    @property
    def pooled(self) -> "Answers":
        """As if everyone came from one site."""
        return replace(self, site=np.zeros_like(self.site))

    @cached_property
    def weights(self) -> np.ndarray:
        return case_weights(self.subject)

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
        return Estimate(value, (sums - value * counts) / size, size)


def estimate_all(answers: Answers, classes: int, positive: int | None) -> dict[str, Estimate | None]:
    """Every metric that applies to the method. One is None where these subjects leave it undefined."""
    recalls = [answers.mean(answers.right, answers.truth == code) for code in range(classes)]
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
    found = {"auc": _macro(aucs), **found, "brier": answers.mean(np.square(errors).sum(axis=-1) / 2)}
    if answers.site.any():
        pooled = [auc(answers.pooled, probabilities[..., code], answers.truth == code) for code in codes]
        found["pooled_auc"] = _macro(pooled)
    found["overconfidence"] = _signed(answers.mean(probabilities.max(axis=-1) - answers.right))
    if positive is not None:
        if classes > 2:
            found["positive_auc"] = aucs[positive]
        found["calibration_bias"] = _signed(answers.mean(errors[..., positive]))
        found["calibration_slope"] = _slope(answers, probabilities[..., positive], answers.truth == positive)
    return found


def against_rest(answers: Answers, code: int) -> dict[str, Estimate | None]:
    has, called = answers.truth == code, answers.predicted == code
    cleared = ~called & (answers.predicted >= 0)
    return {
        "sensitivity": answers.mean(called, has),
        "specificity": answers.mean(cleared, ~has),
        "ppv": answers.mean(has, called),
        "npv": answers.mean(~has, cleared),
    }


def auc(answers: Answers, scores: np.ndarray, has: np.ndarray) -> Estimate | None:
    """The mean over repeats of the AUC of `scores` `[repeats, cases]`, with DeLong's influences.

    People are compared only within a site, so a score that tells sites apart earns nothing by that.
    """
    if not (sites := site_weights(answers, has)):
        return None
    placements, shares = np.zeros(scores.shape), np.zeros(len(has))
    for members, weight in sites:
        own = has[members]
        ill, well = (side / side.sum() for side in (answers.weights[members] * own, answers.weights[members] * ~own))
        shares[members] = weight * (ill + well)
        for row, placement in zip(scores[:, members], placements, strict=True):
            rank = np.unique(row, return_inverse=True)[1]
            tied = [np.bincount(rank, side) for side in (well, ill)]
            well_below, ill_below = ((np.cumsum(share) - share / 2)[rank] for share in tied)
            placement[members] = np.where(own, well_below, 1 - ill_below)
    values = placements @ (shares * has)
    influence = answers.by_subject((placements - values[:, None]) * shares / answers.weights)
    size = min(answers.weights[side & (shares > 0)].sum() for side in (has, ~has))
    return Estimate(float(values.mean().clip(0, 1)), influence, float(size))


def site_weights(answers: Answers, has: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """The cases of each site that has people on both sides of `has`, and its weight after van Elteren (1960)."""
    ill, well = (np.bincount(answers.site, answers.weights * side) for side in (has, ~has))
    weights = ill * well / (ill + well)
    return [(np.flatnonzero(answers.site == site), weights[site] / weights.sum()) for site in np.flatnonzero(weights)]


def _balanced_within_sites(answers: Answers, classes: int) -> Estimate | None:
    """Each class's accuracy, with the sites weighed as for its AUC and not by how many of the class they have."""
    recalls: list[Estimate | None] = []
    for has in (answers.truth == code for code in range(classes)):
        shares = np.zeros(len(has))
        for members, weight in site_weights(answers, has):
            own = members[has[members]]
            shares[own] = weight / answers.weights[own].sum()
        if not shares.any():
            return None
        value = float((answers.right @ (shares * answers.weights)).mean())
        size = 1 / float(np.square(answers.by_subject(shares)[0]).sum())
        recalls.append(Estimate(value, answers.by_subject((answers.right - value) * shares), size))
    return _macro(recalls)


def _macro(estimates: list[Estimate | None]) -> Estimate | None:
    defined = [one for one in estimates if one is not None]
    return average(defined) if len(defined) == len(estimates) else None


def _signed(estimate: Estimate | None) -> Estimate | None:
    return estimate and estimate._replace(limits=(-1.0, 1.0))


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
            return Estimate(float(theta[1]), answers.by_subject(pulls[1]), size, (-np.inf, np.inf))
    return None
