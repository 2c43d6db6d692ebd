"""Columns that give the label away. These checks only stop a run: they never choose what a model sees."""

from collections.abc import Collection, Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import gammaln

from latentjax.checks.record_numbers import follows_rows, is_spread_evenly
from latentjax.data.cohort import Cohort

# A copy of the label may be mistyped for this share of each class. Real diagnostic tests err more often.
SLIPS = 0.03
# How often a table of honest measurements may be stopped by chance.
CHANCE = 0.02
# With fewer people on each side of a boundary, a cut cannot be told from two classes that lie apart.
FEWEST_AT_CUT = 20
# Where a biomarker parts two classes, values are sparser than this many times those in the middle of a class.
THIN_BOUNDARY = 1.8


def find_leaks(cohort: Cohort, trusted: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each score, other than the `trusted` ones, that gives the label away, and how."""
    # A person's other rows with the same label are no further evidence.
    cases = {(case.subject, case.label): case for case in cohort.cases if case.label is not None and case.rows}
    if len(cohort.classes) < 2 or not cases or cohort.scores.empty:
        return
    labels = np.array([case.label for case in cases.values()], dtype=object)
    fullest = cohort.scores.notna().to_numpy().sum(axis=1)
    rows = np.array([max(case.rows, key=fullest.__getitem__) for case in cases.values()])
    order = np.argsort(cohort.row_numbers[rows], kind="stable")
    table, (codes, classes) = cohort.scores.iloc[rows[order]], pd.factorize(labels[order], sort=True)
    # The classes that are large enough for a perfect split of them to be no accident.
    sizes, chance = np.bincount(codes), CHANCE / table.shape[1]
    telling = _log_ways(len(codes), sizes) > -np.log(chance / 2)
    for name, column in table.items():
        if name in trusted:
            continue
        levels = pd.factorize(column, use_na_sentinel=False)[0]
        counts = np.bincount(levels * len(sizes) + codes, minlength=(levels.max() + 1) * len(sizes))
        why = _only_some_have(column.notna().to_numpy(), codes, classes, chance) or _names_classes(
            counts.reshape(-1, len(sizes)), classes, telling
        )
        if not why and column.dtype.kind == "f":
            why = _parts_classes(column.to_numpy(), codes, chance)
        if why:
            yield name, why


def sites_give_label_away(cohort: Cohort) -> bool:
    """Whether there are several sites, and none has two classes."""
    pairs = {(case.site, case.label) for case in cohort.cases if case.label is not None}
    return len(cohort.classes) > 1 and len(pairs) == len({site for site, _ in pairs})


def _only_some_have(known: np.ndarray, codes: np.ndarray, classes: np.ndarray, chance: float) -> str | None:
    if known.all():
        return None
    have, sizes = np.bincount(codes, known), np.bincount(codes)
    shares = have / sizes
    most = int(shares.argmax())
    for least in np.flatnonzero(shares <= 0.1 * shares[most]).tolist():
        from scipy.stats import hypergeom  # Slow to import, and most tables do not get here.

        both = [least, most]
        luck = hypergeom.cdf(have[least], sizes[both].sum(), have[both].sum(), sizes[least])
        if shares[most] >= 0.2 and luck < chance / len(sizes):
            return (
                f"{have[most]:.0f} of {sizes[most]} people labelled {classes[most]!r} have a value in it, and "
                f"{have[least]:.0f} of {sizes[least]} labelled {classes[least]!r}"
            )
    return None


def _names_classes(counts: np.ndarray, classes: np.ndarray, telling: np.ndarray) -> str | None:
    """From `counts` `[values, classes]`: one value stands for a class, or every value for some class."""
    sizes = counts.sum(axis=0)
    others = (counts.sum(axis=1, keepdims=True) - counts) / (sizes.sum() - sizes)
    errors = (1 - counts / sizes + others) / 2
    marked = telling & (errors.min(axis=0) <= SLIPS)
    if len(sizes) > 2:
        # A sign of one among several diseases is absent in the others and graded in its own. A copy is not.
        marked &= (errors.min(axis=0) == 0) & ((len(counts) == 2) | (others.max(axis=0) < 0.9))
    if marked.any():
        return f"one value in it marks the people labelled {classes[marked.argmax()]!r}"
    # A value that only one person has would trivially have one class, so it counts as an error.
    right = counts * (counts > 1) * (np.arange(len(sizes)) == counts.argmax(axis=1)[:, None])
    repeats = sizes.sum() >= 3 * len(counts)
    if repeats and telling.any() and np.mean(1 - right.sum(axis=0) / sizes) <= SLIPS:
        return "each of its values goes with one class"
    return None


def _parts_classes(values: np.ndarray, codes: np.ndarray, chance: float) -> str | None:
    """Each class has its own range of `values`, and the ranges meet in a way that a measurement's do not."""
    known = ~np.isnan(values)
    values, codes = values[known], codes[known]
    order = np.argsort(values, kind="stable")
    starts = np.flatnonzero(np.diff(codes[order])) + 1
    if not 0 < len(starts) == len(set(codes)) - 1 or (values[order][starts] == values[order][starts - 1]).any():
        return None
    ranges = np.split(values[order], starts)
    below, above = max(pairwise(ranges), key=lambda pair: min(map(len, pair)))
    if _log_ways(len(below) + len(above), len(below)) < -np.log(chance / 2):
        return None
    if above[0] - below[-1] > max(np.ptp(below), np.ptp(above)):
        return "each class has its own narrow band of values"
    if not (values % 1).any() and follows_rows(values, chance):
        return "it follows the order of the rows, which are sorted by label"
    if min(len(below), len(above)) >= FEWEST_AT_CUT:
        if all(map(is_spread_evenly, (values, below, above))):
            return "it numbers one class after the other"
        usual_gap = min(np.ptp(np.quantile(side, [0.2, 0.8])) / (0.6 * len(side)) for side in (below, above))
        if (above[4] - below[-5]) / 9 < THIN_BOUNDARY * usual_gap:
            return "the classes are cut from it at a sharp threshold"
    return None


def _log_ways(total: int, chosen: np.ndarray | int) -> np.ndarray:
    return gammaln(total + 1) - gammaln(np.add(chosen, 1)) - gammaln(np.subtract(total + 1, chosen))
