"""95% intervals over subjects. experiments/coverage.py measures how often they cover."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from scipy.special import betaincinv, ndtri

TAIL = 0.025
# In cross-validation each subject also trains the models that test the others, so errors go together and a
# figure varies more than its subjects suggest. Its variance is multiplied by up to this.
REFITTING = 1.7
# Exact intervals on few subjects are wider than they need be, so at this size half the allowance is enough.
HALF_ALLOWANCE_SIZE = 20


class Figure(TypedDict):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


class Estimate(NamedTuple):
    """A figure with what its interval needs.

    Attributes:
        influence: `[repeats, subjects]`: each subject's part in the error. Its squares sum to the variance.
        size: How many subjects it rests on: one more at a limit moves it `1 / (size + 1)` of the way there.
        limits: The least and greatest value possible.
    """

    value: float
    influence: np.ndarray
    size: float
    limits: tuple[float, float] = (0.0, 1.0)

    @property
    def variance(self) -> float:
        """That of a single repeat, as repeats add no subjects."""
        return float(np.square(self.influence).sum(axis=1).mean())


def average(estimates: Sequence[Estimate]) -> Estimate:
    """The mean over classes. A subject moves only their own class's part of it."""
    values, influences, sizes, _ = zip(*estimates, strict=True)
    return Estimate(float(np.mean(values)), np.mean(influences, axis=0), len(sizes) * min(sizes))


def interval(estimate: Estimate, inflation: float = 1.0) -> Figure:
    """Clopper and Pearson's interval, extended from a proportion to any bounded figure.

    Each end imagines one more subject at that limit, and is a quantile of the beta distribution with the mean
    and variance that the Bayesian bootstrap then has. So a perfect score still has a wide interval.
    """
    least, most = estimate.limits
    if np.isinf(most):
        half = float(-ndtri(TAIL) * np.sqrt(estimate.variance * inflation))
        return Figure(value=estimate.value, low=estimate.value - half, high=estimate.value + half)
    value, size = (estimate.value - least) / (most - least), estimate.size
    spread = min(estimate.variance * estimate.size / (most - least) ** 2, value * (1 - value))
    inflation = 1 + (inflation - 1) * size / (size + HALF_ALLOWANCE_SIZE)
    ends = []
    for limit, level in ((0.0, TAIL), (1.0, 1 - TAIL)):
        if abs(value - limit) < 1e-9:
            ends.append(estimate.value)
            continue
        mean = (size * value + limit) / (size + 1)
        scatter = (size * (spread + (value - mean) ** 2) + (limit - mean) ** 2) / (size + 1)
        total = mean * (1 - mean) / scatter * ((size + 1) / inflation + 1) - 1
        ends.append(least + (most - least) * float(betaincinv(mean * total, (1 - mean) * total, level)))
    return Figure(value=estimate.value, low=min(ends[0], estimate.value), high=max(ends[1], estimate.value))


def difference(first: Estimate, second: Estimate, inflation: float = 1.0) -> Figure:
    """`first - second` on the same subjects, with the variances recovered from each one's interval."""
    (down, up), (other_down, other_up) = (_margins(interval(one, inflation)) for one in (first, second))
    # An exact interval allows for one more subject. The methods may disagree on them, so the correlation shrinks.
    variances = [one.variance + 0.5 / (one.size + 1) ** 2 for one in (first, second)]
    correlation = (first.influence * second.influence).sum(axis=1).mean() / np.sqrt(np.prod(variances))
    value = first.value - second.value
    return Figure(
        value=value,
        low=value - float(np.sqrt(down**2 + other_up**2 - 2 * correlation * down * other_up)),
        high=value + float(np.sqrt(up**2 + other_down**2 - 2 * correlation * up * other_down)),
    )


def predictive_value(hits: Figure, rejections: Figure, prevalence: float) -> Figure | None:
    """From sensitivity and specificity. For the negative one, swap them and take `1 - prevalence`.

    The interval is Fieller's for the ratio of true to false alarms, with variances as in `difference`.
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
