"""95% intervals over subjects, by published methods. experiments/coverage.py measures how often they cover."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict

import numpy as np
from scipy.special import expit, logit, ndtri, stdtrit

LEVEL = 0.975
# Nadeau and Bengio's factor for five folds and three repeats. It serves where folds are unknown, or are not random.
USUAL_CORRECTION = 1 / 3 + 5 / 4


class Figure(TypedDict):
    """A value with its 95% interval. One that is certain, such as a constant answer's AUC, has both limits at it."""

    value: float
    low: float
    high: float


class Estimate(NamedTuple):
    """A figure with what its interval needs.

    Attributes:
        influence: `[repeats, subjects]`: each subject's part in the error. Its squares sum to the variance.
        size: How many subjects it rests on.
        kind: A `rate` is a proportion within a class. A `mean` lies from 0 to 1, and a `gap` from -1 to 1.
        folds: `[repeats, subjects]`, in a cross-validation with random folds.
    """

    value: float
    influence: np.ndarray
    size: float
    kind: Literal["proportion", "rate", "auc", "mean", "gap", "slope", "certain"] = "proportion"
    folds: np.ndarray | None = None

    @property
    def variance(self) -> float:
        """That of a single repeat, as repeats add no subjects."""
        return float(np.square(self.influence).sum(axis=1).mean())


def average(estimates: Sequence[Estimate]) -> Estimate:
    """The mean over classes."""
    values, influences, sizes, *_ = zip(*estimates, strict=True)
    size = len(sizes) ** 2 / np.reciprocal(sizes).sum() if estimates[0].kind == "rate" else min(sizes)
    return estimates[0]._replace(value=float(np.mean(values)), influence=np.mean(influences, axis=0), size=float(size))


def spread(estimate: Estimate, refitted: bool) -> tuple[float, float]:
    """Its variance, and how many standard errors an interval reaches.

    In cross-validation each subject also trains the models that test the others, so errors go together. Nadeau and
    Bengio (2003) correct the variance between folds for that, and Bouckaert and Frank (2004) add the repeats.
    """
    if refitted and estimate.folds is not None:
        repeats, folds = len(estimate.folds), estimate.folds.max() + 1
        errors = folds * np.array(
            [np.bincount(*row, folds) for row in zip(estimate.folds, estimate.influence, strict=True)]
        )
        # Each of an AUC's two sides holds the whole of its fold's error.
        if folds > 1 and (between := errors.var(ddof=1) / (4 if estimate.kind == "auc" else 1)) > 1e-12:
            variance = float(between * (1 / errors.size + 1 / (folds - 1)))
            # Folds can agree by chance, and all have one mix of classes, so the subjects' own variance is a floor.
            least = float(np.square(estimate.influence.mean(axis=0)).sum())
            return max(variance, least), float(stdtrit(repeats * folds - 1, LEVEL))
    return estimate.variance * (USUAL_CORRECTION if refitted else 1), float(ndtri(LEVEL))


def interval(estimate: Estimate, refitted: bool = False) -> Figure:
    """DeLong's on the logit scale for a fixed model's AUC, Wilson's for others from 0 to 1, and else Wald's."""
    (value, _, size, kind, _), (variance, reach) = estimate, spread(estimate, refitted)
    if kind == "certain":
        return Figure(value=value, low=value, high=value)
    if kind in ("gap", "slope"):
        return _wald(value, variance + (kind == "gap") / size**2, reach, 1 if kind == "gap" else np.inf)
    # A perfect score shows no spread, and is treated as a proportion of the subjects that it rests on.
    if (room := value * (1 - value)) < 1e-12 or variance < 1e-20:
        return wilson(value, size, reach)
    if kind != "auc" or refitted:
        # Kish's effective number of subjects. A mean of few small errors also allows for one large one.
        return wilson(value, room / (variance + (kind == "mean") * (0.5 / size) ** 2), reach)
    low, high = expit(logit(value) + np.array([-1, 1]) * reach * variance**0.5 / room)
    return Figure(value=value, low=float(low), high=float(high))


def wilson(value: float, size: float, reach: float = float(ndtri(LEVEL))) -> Figure:
    pull = reach**2 / size
    centre, half = value + pull / 2, np.sqrt(pull * max(value * (1 - value) + pull / 4, 0))
    low, high = (centre + np.array([-half, half])) / (1 + pull)
    return Figure(value=value, low=float(np.clip(low, 0, value)), high=float(np.clip(high, min(value, 1), 1)))


def difference(first: Estimate, second: Estimate, refitted: bool = False, identical: bool = False) -> Figure:
    """`first - second` on the same subjects: DeLong's for AUCs, and after Agresti and Min (2005) for proportions."""
    influences = [one.influence for one in (first, second)]
    if len(influences[0]) != len(influences[1]):
        influences = [one.mean(axis=0, keepdims=True) for one in influences]
    folds = [one.folds for one in (first, second) if one.folds is not None and one.folds.shape == influences[0].shape]
    shared = folds[0] if folds and all(np.array_equal(one, folds[0]) for one in folds) else None
    kind = second.kind if first.kind == "certain" else first.kind
    gap = Estimate(first.value - second.value, np.subtract(*influences), min(first.size, second.size), kind, shared)
    variance, reach = spread(gap, refitted)
    if variance > 1e-20:
        return _wald(gap.value, variance + (kind in ("proportion", "rate")) / gap.size**2, reach, 1)
    if abs(gap.value) < 1e-12 and (identical or first.variance > 1e-20):
        return Figure(value=0.0, low=0.0, high=0.0)
    # Neither shows any spread, as when one is perfect and the other constant. Newcombe (1998) joins their intervals.
    (down, up), (other_down, other_up) = (_margins(interval(one, refitted)) for one in (first, second))
    low, high = gap.value - np.hypot(down, other_up), gap.value + np.hypot(up, other_down)
    return Figure(value=gap.value, low=float(low), high=float(high))


def _wald(value: float, variance: float, reach: float, limit: float) -> Figure:
    half = reach * variance**0.5
    return Figure(value=value, low=max(value - half, -limit), high=min(value + half, limit))


def predictive_value(hits: Figure, rejections: Figure, prevalence: float) -> Figure | None:
    """From sensitivity and specificity. For the negative one, swap them and take `1 - prevalence`.

    The interval is Fieller's for the ratio of true to false alarms, with the variances recovered from each one's
    interval (Donner and Zou 2012).
    """
    true, false = prevalence * hits["value"], (1 - prevalence) * (1 - rejections["value"])
    if true + false < 1e-12:
        return None

    def least_share(part: float, down: float, other: float, up: float) -> float:
        kept = part**2 - down**2
        root = np.sqrt(max((part * other) ** 2 - kept * (other**2 - up**2), 0))
        return float(kept / (kept + part * other + root)) if kept > 0 else 0.0

    true_down, true_up = prevalence * _margins(hits)
    false_up, false_down = (1 - prevalence) * _margins(rejections)
    return Figure(
        value=true / (true + false),
        low=least_share(true, true_down, false, false_up),
        high=1 - least_share(false, false_down, true, true_up),
    )


def _margins(figure: Figure) -> np.ndarray:
    return np.array([figure["value"] - figure["low"], figure["high"] - figure["value"]])
