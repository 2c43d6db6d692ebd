"""Numbers that stand for a missing value. Each is judged against the rest of its own column."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

FEWEST_OTHERS, MOST_CODES = 8, 12
_REPEATED = [int(str(digit) * length) for digit in range(1, 10) for length in (3, 4, 5)]
_NINES = [10**length - less for length in (2, 3, 4, 5) for less in range(1, 6)]
CODES = frozenset({sign * code for code in (77, 88, *_REPEATED, *_NINES) for sign in (1, -1)} | {-1, -4, -7, -8, -9})


def suspects(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values that look like codes and lie far from the others, and those others."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    coded = np.array([value in CODES for value in distinct.tolist()], bool)
    # Codes lie at the ends, and a short scale has few values.
    if len(distinct) < 2 or not (coded[0] or coded[-1] or len(distinct) <= MOST_CODES):
        return distinct[:0], distinct
    start = next(
        (
            at
            for at in range(max(len(distinct) - MOST_CODES, 1), len(distinct))
            if _begins_codes(distinct, counts, coded, at)
        ),
        len(distinct),
    )
    low = coded & (distinct < 0)
    rest = distinct[:start][~low[:start]]
    enough = counts[:start][~low[:start]].sum() >= FEWEST_OTHERS
    strays = [value for value in distinct[low] if enough and _is_stray(value, rest)]
    # Several small negative numbers, some of them next to the rest, are a scale that goes below zero.
    strays = (
        strays if len(strays) == low.sum() or set(distinct[low]) == {-1, -4} else [one for one in strays if one <= -77]
    )
    return np.array([*strays, *distinct[start:]]), rest


def _begins_codes(distinct: np.ndarray, counts: np.ndarray, coded: np.ndarray, at: int) -> bool:
    """Whether the values from `at` on lie far above the rest, and look like codes or tower over a short scale."""
    below, above = distinct[:at][~(coded[:at] & (distinct[:at] < 0))], distinct[at:]
    if counts[:at].sum() < FEWEST_OTHERS or not _is_stray(above[0], below):
        return False
    short_scale = 3 <= len(below) <= 8 and (np.diff(below) == 1).all() and above[0] >= 20 * abs(below).max()
    return bool(coded[at:].all() or (short_scale and len(above) <= 2))


def count_strays(columns: Iterable[np.ndarray]) -> Counter[tuple[bool, bool]]:
    """How many columns have a lone extreme value, by whether it is negative and whether it looks like a code."""
    strays: Counter[tuple[bool, bool]] = Counter()
    for values in (np.sort(values[~np.isnan(values)]) for values in columns):
        if len(values) > FEWEST_OTHERS:
            for extreme, rest in ((values[0], values[1:]), (values[-1], values[:-1])):
                strays[bool(extreme < 0), extreme in CODES] += _is_stray(extreme, rest)
    return strays


def _is_stray(value: float, rest: np.ndarray) -> bool:
    if not len(rest):
        return False
    if value < 0 <= rest.min():
        return bool(value <= -4 or rest.min() - value > max(2, np.ptp(rest) / 3))
    return bool(abs(value) > 2.4 * abs(rest).max())
