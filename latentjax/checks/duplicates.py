"""One person's scores or scans under two subject names."""

import numpy as np
import pandas as pd
from scipy.special import gammaincc, ndtr, ndtri, pdtrc

from latentjax.checks.fingerprints import owned_slices
from latentjax.checks.scan_signatures import find_copies
from latentjax.data.cohort import Cohort
from latentjax.features.examples import Examples

# How often a table of different people may be stopped by chance.
CHANCE = 1e-4
# Rows that are close but not equal, or not rare enough to count singly, count once this share of people has one.
WIDESPREAD = 0.1
# These bound the work on a long or wide table. Rows with an exact twin are looked at first.
MOST_ROWS, MOST_COLUMNS = 1500, 60


def find_duplicate_rows(cohort: Cohort) -> list[tuple[str, str]]:
    """Pairs of subjects who have rows far more alike than chance explains.

    Equal rows are natural in a table of a few coarse scores, so each row and its nearest neighbour are
    weighed by how rare their agreement is, as in record linkage (Fellegi and Sunter 1969).
    """
    used = cohort.scores.notna().any(axis=1).to_numpy()
    table, subjects = cohort.scores[used], cohort.row_subjects[used]
    people = pd.factorize(subjects)[0]
    if not len(people) or people.max() < 3:
        return []
    twin = pd.factorize(pd.util.hash_pandas_object(table, index=False))[0]
    # Correlations are estimated below, which takes several people for each column. The finest columns tell most.
    finest = table.nunique().sort_values(ascending=False, kind="stable")
    columns = finest.index[: min(MOST_COLUMNS, max(people.max() // 2, 4))]
    low, high = np.stack([_rank_ranges(table[name]) for name in columns], axis=-1)
    z = ndtri((low + high) / 2)

    has_twin = pd.Series(people).groupby(twin).transform("nunique").to_numpy() > 1
    asked = np.lexsort((np.random.default_rng(0).random(len(people)), ~has_twin))[:MOST_ROWS]
    nearest = np.empty(len(asked), int)
    for block in np.array_split(np.arange(len(asked)), len(asked) * len(people) // 2**22 + 1):
        apart = (z**2).sum(axis=1) - 2 * z[asked[block]] @ z.T
        apart[people[asked[block], None] == people] = np.inf
        nearest[block] = apart.argmin(axis=1)
    luck = len(people) * _chance_of_agreement(z, low, high, asked, nearest)

    copied = (twin[asked] == twin[nearest]) & (luck * len(people) < CHANCE)
    for level in (1e-3, 1e-2, 5e-2):
        close = luck < level
        share = len(set(people[asked[close]])) / len(set(people[asked]))
        # Each close pair is counted from both of its ends.
        if share >= max(WIDESPREAD, 10 * level) and pdtrc(close.sum() // 2 - 1, level * len(asked) / 2) < CHANCE:
            copied |= close
    return _pairs(subjects[asked[copied]], subjects[nearest[copied]])


def find_duplicate_scans(cohort: Cohort, examples: Examples) -> list[tuple[str, str]]:
    """Pairs of subjects who share a slice, even after resizing or lossy compression."""
    if not any(map(len, examples.slice_prints)):
        return []
    prints, owners = owned_slices(cohort, examples, np.arange(len(cohort.cases)))
    people = pd.factorize(owners)[0]
    copies, originals = find_copies(prints["signature"], people, prints["signature"], people, same_people=True)
    _, first, digests = np.unique(prints["digest"], return_index=True, return_inverse=True)
    same = np.flatnonzero(people != people[first[digests]])
    return _pairs(owners[np.append(copies, same)], owners[np.append(originals, first[digests[same]])])


def _rank_ranges(column: pd.Series) -> np.ndarray:
    """`[2, rows]`: the ends of the range of ranks, from 0 to 1, that each value shares with its equals."""
    codes = pd.factorize(column, sort=True)[0]
    counts = np.bincount(codes + 1)[1:]
    middles = (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1)
    # A value is not made common by the row that is asked about.
    widths = np.maximum(counts - 1, 0.5) / max(counts.sum(), 1)
    # Tests are missed together, so a missing value could be anything, and agreeing on it shows nothing.
    return np.hstack([[middles - widths / 2, middles + widths / 2], [[0], [1]]])[:, codes]


def _chance_of_agreement(
    z: np.ndarray, low: np.ndarray, high: np.ndarray, rows: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """How likely a stranger is to lie as near to each of `rows` as its entry in `others` does.

    Each column counts only for what the earlier ones leave open, so totals and rescaled copies add nothing.
    """
    covariance = np.atleast_2d(np.cov(z, rowvar=False)) + 1e-6 * np.eye(z.shape[1])
    root = np.linalg.cholesky(covariance)
    open_spread = np.diag(root)
    expected = z[rows] - np.linalg.solve(root, (z[rows] - z.mean(axis=0)).T).T * open_spread
    start, stop = np.minimum(low[rows], low[others]), np.maximum(high[rows], high[others])
    differs = z[rows] != z[others]
    typical = (stop - start) * np.sqrt(np.diag(covariance)) / open_spread
    given_earlier = ndtr((ndtri(stop) - expected) / open_spread) - ndtr((ndtri(start) - expected) / open_spread)
    # A stranger could differ by as much in either direction.
    chances = np.minimum(np.maximum(typical, given_earlier) * (1 + differs), 1)
    # Fisher's method, with a degree of freedom for each column in which the rows differ.
    return gammaincc(1 + differs.sum(axis=1), -np.log(np.maximum(chances, 1e-300)).sum(axis=1))


def _pairs(first: np.ndarray, second: np.ndarray) -> list[tuple[str, str]]:
    return sorted({(min(pair), max(pair)) for pair in zip(first, second, strict=True)})
