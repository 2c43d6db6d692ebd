"""A whole column in other units than a model was trained on.

A clinic with other patients or another scanner moves a column by a few standard deviations. Other units multiply
it, or take it where no class of the training data was.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from latentjax.features.score_encoding import weighted_quantiles

LEVELS = np.array([0, 0.1, 0.25, 0.5, 0.75, 0.9, 1])
LEAST, LOW, FIRST, MEDIAN, THIRD, HIGH, MOST = range(len(LEVELS))
# Fewer people cannot show what a whole column does. They are referred one by one.
FEWEST_PEOPLE = 5
# The range of fewer training subjects is too narrow by chance to go by.
FEWEST_TRAINED = 20
CHANCE = 1e-4
# Pounds are 2.2 kilograms, the smallest common factor.
SMALLEST_FACTOR = 1.9
# Columns with less than this share of the influence on a model barely change its answers.
LEAST_INFLUENCE = 0.03


class Ranges(NamedTuple):
    """Where each column of numbers lay in training.

    Attributes:
        lowest: `[levels, columns]`: each quantile of `LEVELS`, in the class where it is lowest.
        highest: The same, in the class where it is highest.
        narrowest: The smallest distance from the 10% to the 90% quantile in any class.
        whole: Whether the column held only whole numbers.
        two_valued: Whether it held exactly two values.
        subjects: How many training subjects had a value in it.
    """

    lowest: np.ndarray
    highest: np.ndarray
    narrowest: np.ndarray
    whole: np.ndarray
    two_valued: np.ndarray
    subjects: np.ndarray


def fit_ranges(numbers: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> Ranges:
    """From training rows `[rows, columns]`, with the class and the weight of each."""
    by_class = np.stack([_quantiles(numbers[codes == code], weights[codes == code]) for code in np.unique(codes)])
    lowest, highest = np.fmin.reduce(by_class), np.fmax.reduce(by_class)
    narrowest = np.fmin.reduce(by_class[:, HIGH] - by_class[:, LOW])
    whole = ~(numbers % 1 > 0).any(axis=0)
    return Ranges(lowest, highest, narrowest, whole, _is_two_valued(numbers), weights @ ~np.isnan(numbers))


def join_ranges(one: Ranges, other: Ranges) -> Ranges:
    same_ends = (one.lowest[LEAST] == other.lowest[LEAST]) & (one.highest[MOST] == other.highest[MOST])
    return Ranges(
        np.fmin(one.lowest, other.lowest),
        np.fmax(one.highest, other.highest),
        # A few new subjects can have any spread, even none.
        one.narrowest,
        one.whole & other.whole,
        one.two_valued & other.two_valued & same_ends,
        one.subjects + other.subjects,
    )


def find_other_units(
    ranges: Ranges,
    numbers: np.ndarray,
    weights: np.ndarray,
    names: Sequence[str],
    influence: np.ndarray,
    tolerant: np.ndarray,
) -> Iterator[tuple[str, str]]:
    """Each column of `numbers` that is in other units, and its values beside those of training.

    Each person's `weights` sum to 1. A `tolerant` column may lie anywhere, unless it is 8 times as large or small.
    A few columns of little `influence` may be off by 50 times: in the 1000 Functional Connectomes, a count of
    image faults differs 13-fold between scanners.
    """
    new, (lowest, highest, narrowest, whole, two_valued, trained_on) = _quantiles(numbers, weights), ranges
    least, most, people = lowest[LEAST], highest[MOST], weights @ ~np.isnan(numbers)
    spread = new[HIGH] - new[LOW]

    def often(marked: np.ndarray, share: float, usual: float) -> np.ndarray:
        """Whether over `share` of the people are `marked`, beyond chance if honest ones are at the `usual` rate."""
        count = (weights @ marked).round().astype(int)
        luck = bdtrc(count - 1, people.round().astype(int), usual)
        return (count > share * people) & (luck < CHANCE / len(names))

    def scaled_by(factor: float) -> np.ndarray:
        middle = slice(FIRST, THIRD + 1)
        up, down = new[middle] > factor * highest[middle], factor * new[middle] < lowest[middle]
        return (least >= 0) & (lowest[MEDIAN] > 0) & (up.all(axis=0) | down.all(axis=0))

    def resized_by(factor: float) -> np.ndarray:
        """For values of either sign. A narrow band of ages has a small spread too, but not small values."""
        shrunk = (spread > 0) & (factor * spread < narrowest) & (3 * _size(new) < _size(highest))
        grown = (spread > factor * (highest[HIGH] - lowest[LOW])) & (_size(new) > 5 * np.maximum(-least, most))
        return (shrunk & (fractional | (people >= 15))) | (grown & (most > least) & often(outside, 0.7, 0.1))

    outside = (numbers < least) | (numbers > most)
    unusual = often((numbers < lowest[LOW]) | (numbers > highest[HIGH]), 0.7, 0.15)
    fractional = whole & often(numbers % 1 > 0, 0.3, 0.01)
    negative = (least >= 0) & often(numbers < 0, 0.25, 0.02)
    certain = (scaled_by(50) & unusual) | resized_by(50) | (fractional & (negative | resized_by(3)))
    clear = (scaled_by(8) & unusual) | resized_by(8)
    likely = (
        (scaled_by(4) & unusual)
        | (scaled_by(SMALLEST_FACTOR) & often(outside, 0.7, 0.1))
        | ((most > least) & often(np.maximum(least - numbers, numbers - most) > 2 * (most - least), 0.5, 0.05))
        | negative
        | (two_valued & _is_two_valued(numbers) & often(outside, 0.15, 0.01))
    )
    suspect = clear | (likely & ~tolerant & (trained_on >= FEWEST_TRAINED))
    # Among hundreds of columns, a few are multiplied by any other scanner.
    suspect &= influence @ suspect >= LEAST_INFLUENCE * np.clip(len(names) / 40, 1, 8)
    for at in np.flatnonzero((certain | suspect) & (people >= FEWEST_PEOPLE)).tolist():
        yield (
            names[at],
            f"it runs from {new[LEAST, at]:.3g} to {new[MOST, at]:.3g} with a median of {new[MEDIAN, at]:.3g}, and "
            f"in training from {least[at]:.3g} to {most[at]:.3g} with a median near "
            f"{(lowest[MEDIAN, at] + highest[MEDIAN, at]) / 2:.3g}",
        )


def _quantiles(numbers: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`[levels, columns]`, NaN for a column with no value."""
    known = ~np.isnan(numbers)
    return np.where(known.any(axis=0), weighted_quantiles(numbers, weights[:, None] * known, LEVELS).T, np.nan)


def _size(quantiles: np.ndarray) -> np.ndarray:
    return np.maximum(abs(quantiles[LOW]), abs(quantiles[HIGH]))


def _is_two_valued(numbers: np.ndarray) -> np.ndarray:
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    return (high > low) & ~((numbers > low) & (numbers < high)).any(axis=0)
