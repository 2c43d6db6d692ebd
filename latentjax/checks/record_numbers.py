"""Columns of whole numbers that count people or rows, and measure nothing. No label is read here."""

import re

import numpy as np
import pandas as pd
from scipy.special import bdtrc, pdtr

from latentjax.data.cohort import Cohort

FEWEST_VALUES = 8
# A record number may be mistyped or reused, so this share of its values may tie or be out of order.
SLIPS = 0.1
# How often a table of honest measurements may lose a column by chance.
CHANCE = 1e-3
# Anything that is measured to five digits or more varies between people by more than this share of its mean.
LEAST_VARIATION = 0.04
# The ends of a bell curve are 2 to 6 times as sparse as its middle, and those of a counter are not.
THIN_ENDS = 2.2
# A heading with a unit of volume is that of a measure, however its values fall.
_MEASURED = re.compile(r"(?i)(?<![a-z])(mm\^?[3³]|vol|volume|voxels)(?![a-z])")


def find_record_numbers(cohort: Cohort) -> dict[str, str]:
    """The scores that are record numbers, each with the reason."""
    numbers = cohort.scores.select_dtypes(float)
    values, order = numbers.to_numpy(), np.argsort(cohort.row_numbers, kind="stable")
    people = pd.factorize(cohort.row_subjects)[0][order]
    found = {}
    for at in np.flatnonzero(~(values % 1 > 0).any(axis=0)):
        if _MEASURED.search(numbers.columns[at]):
            continue
        if why := _why_record_number(held_values(values[order, at], people), CHANCE / values.shape[1]):
            found[numbers.columns[at]] = f"a record number: {why}"
    return found


def held_values(values: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Each known value once for each person who has it, in the order given."""
    known = ~np.isnan(values)
    return pd.unique(values[known] + 1j * people[known]).real


def follows_rows(values: np.ndarray, chance: float) -> bool:
    """Whether nearly every value differs from the others, and goes on from the one above in one direction."""
    steps = np.diff(values)
    onward = max(np.sum(steps > 0), np.sum(steps < 0))
    distinct = len(np.unique(values)) >= (1 - SLIPS) * len(values)
    return bool(distinct and onward >= (1 - SLIPS) * len(steps) and bdtrc(onward - 1, len(steps), 0.5) < chance)


def is_spread_evenly(values: np.ndarray) -> bool:
    """Whether these are whole numbers that seldom tie, and end abruptly where measurements would thin out."""
    gaps = np.diff(np.unique(values))
    if (values % 1).any() or len(gaps) + 1 < max(FEWEST_VALUES, (1 - SLIPS) * len(values)):
        return False
    end = min(4, len(gaps) // 3)
    return bool(gaps[:end].mean() + gaps[-end:].mean() < 2 * THIN_ENDS * gaps[end:-end].mean())


def _why_record_number(values: np.ndarray, chance: float) -> str | None:
    distinct = np.unique(values)
    if len(distinct) < FEWEST_VALUES:
        return None
    if distinct[0] >= 1e4 and values.std() < LEAST_VARIATION * values.mean():
        return "long numbers that differ only in their last digits"
    ties = len(values) - len(distinct)
    if ties > SLIPS * len(values):
        return None
    gaps = np.diff(distinct)
    unit = np.gcd.reduce(gaps.astype(np.int64)) if gaps.max() < 2**62 else 1
    # Measurements whose median gap is g units tie about ln(2) / 2g of the time.
    expected_ties = len(values) * np.log(2) / 2 * unit / np.median(gaps)
    if len(distinct) > (1 - SLIPS) * (gaps.sum() + 1) or pdtr(ties, expected_ties) < chance:
        return "its values lie too close together to tie so seldom"
    if distinct[0] >= 1e8:
        return "whole numbers of nine digits or more"
    if not is_spread_evenly(values):
        return None
    if follows_rows(values, chance):
        return "it follows the order of the rows, and is spread evenly"
    same_length = distinct[0] >= 1e4 and len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}")
    if same_length and distinct[-1] > 5 * distinct[0] and len(distinct) >= 30:
        return "it is spread evenly over the numbers of one length"
    return None
