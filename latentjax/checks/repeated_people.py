"""A column that names people, in a table whose rows were taken for different people.

Rows that share a value of such a column are alike in the other columns. So are rows that share a score, but
then rows with neighbouring scores are alike too, while neighbouring identifiers are strangers.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc, stdtr

from latentjax.data.cohort import Cohort
from latentjax.data.tables.identifiers import names_person

FEWEST_PEOPLE = 8
# Larger groups that only look alike are more often sites or scanners than people.
MOST_ROWS = 10
# How often a table of different people may be stopped by chance.
CHANCE = 1e-4
# Rows of one person are closer than those of strangers by at least this share, averaged over the columns.
LIKENESS = 0.2
# These bound the work on a long or wide table.
MOST_PAIRS, MOST_COLUMNS = 2000, 100
# What makes a person's name that of a recording: a last part (`P007_BL`, `P007b`, `sub-7_ses-2`), zeros that pad the
# number, or a first part (`BL_P007`).
_FIRST_PART = r"^[^-_./ ]+[-_./ ]+(?=.*\d)"
_ADDITIONS = (
    r"(?<=\d)([-_./ ]+[^-_./ ]+|[a-z]+\d*)$",
    r"(?<=\d)[-_./ ]+[a-z]+[-_ ]\d+$",
    r"(?<!\d)0+(?=\d)",
    _FIRST_PART,
)
_REPLICATE = re.compile(r"(?i)record|repe|repl|trial|take|visit|session|run")


class Repeats(NamedTuple):
    """`column` names people or, if there is an `example` of a person in it, their recordings."""

    column: str
    example: str | None = None


def find_repeated_people(cohort: Cohort, subject: str | None, exempt: Collection[str]) -> Repeats | None:
    """`subject` is the column that was said to name people. Columns in `exempt` are not suspected."""
    firsts = np.flatnonzero(~pd.Index(cohort.subjects).duplicated())
    if len(firsts) < 3 or (cohort.scores.empty and cohort.other_columns.empty and subject is None):
        return None
    cases = [cohort.cases[at] for at in firsts]
    scores = cohort.scores.iloc[[case.rows[0] for case in cases if case.rows]].reset_index(drop=True)
    others = cohort.other_columns.reindex(firsts).reset_index(drop=True)
    labels = pd.factorize(np.array([case.label for case in cases], dtype=object))[0]
    suspects = {name: column for table in (others, scores) for name, column in table.items() if name not in exempt}
    for name, column in suspects.items():
        if names_person(name, column) and len(cases) / 2 <= column.nunique() ** 2 and column.count() > column.nunique():
            return Repeats(name)
    if subject is not None and subject not in exempt:
        suspects[subject] = pd.Series(cohort.subjects[firsts], dtype="str").str.casefold()

    ranks = _ranks(scores.iloc[:, :: scores.shape[1] // MOST_COLUMNS + 1].reindex(range(len(cases))))
    chance = CHANCE / max(len(suspects), 1)
    for name, column in suspects.items():
        for keys, is_stem, label_counts in _groupings(column):
            compared = ranks.drop(columns=name, errors="ignore").to_numpy()
            if _groups_are_people(keys, compared, labels, label_counts, chance):
                return Repeats(name, keys[keys.duplicated()].min() if is_stem else None)
    return None


def find_replicates(cohort: Cohort, exempt: Collection[str]) -> str | None:
    """In a table with no column of people, one that counts 1, 2, 3, 1, 2, 3 down the rows while the label stays."""
    if cohort.identified or len(cohort.scores) != len(cohort.cases):
        return None
    labels = pd.factorize(np.array([case.label for case in cohort.cases], dtype=object))[0]
    for name, column in (
        pair for table in (cohort.other_columns, cohort.scores) for pair in table.select_dtypes(float).items()
    ):
        values = column.to_numpy()
        onward, again = np.diff(values) == 1, values[1:] == values[0]
        # Two values in turn may as well be the sexes of a made-up table, unless the heading says otherwise.
        long = np.nanmax(values, initial=0) - values[0] >= 2 or bool(_REPLICATE.search(str(name)))
        if (
            name not in exempt
            and long
            and (onward | again).all()
            and min(onward.sum(), again.sum() + 1) >= FEWEST_PEOPLE
        ) and ((np.diff(labels)[onward] == 0).all() or _REPLICATE.search(str(name))):
            return str(name)
    return None


def _groupings(column: pd.Series) -> Iterator[tuple[pd.Series, bool, bool]]:
    """Ways to read `column` as people: the keys, whether they are stems, and whether labels are evidence."""
    if column.dtype.kind == "f" and (column.to_numpy() % 1 > 0).any():
        return
    if column.count() - column.nunique() >= FEWEST_PEOPLE:
        yield column, False, True
    if column.dtype.kind != "f" and column.nunique() >= 2 * FEWEST_PEOPLE:
        for pattern in _ADDITIONS:
            # Two sites that each number their people from 1 may well share an order of labels.
            yield column.str.replace(pattern, "", regex=True), True, pattern != _FIRST_PART


def _groups_are_people(
    keys: pd.Series, ranks: np.ndarray, labels: np.ndarray, label_counts: bool, chance: float
) -> bool:
    groups = pd.factorize(keys, sort=True)[0]
    sizes = np.bincount(groups[groups >= 0])
    if np.sum(sizes > 1) < FEWEST_PEOPLE or len(sizes) ** 2 < sizes.sum():
        return False
    first, second, neighbour, stranger = _pairs(groups)
    is_number = keys.dtype.kind == "f"
    rival = neighbour if is_number else stranger
    if label_counts and (known := (labels[first] >= 0) & (labels[second] >= 0)).any():
        same, by_chance = (np.mean(labels[first][known] == labels[other][known]) for other in (second, rival))
        # Matched pairs of a patient and a control share much, but are two people.
        if same < 0.1:
            return False
        # A score that the label was cut from also fixes the label, but its values are not equally common.
        if is_number and np.bincount(sizes).max() >= 0.8 * len(sizes):
            by_chance = np.mean(labels[first][known] == labels[stranger][known])
        if _stays_fixed(same, by_chance, known.sum(), chance):
            return True
    if not ranks.size:
        return False
    # Rows of one class are alike too, so they must also be closer than the rows of that class in the next group.
    by_class = np.lexsort((groups[second], labels[second]))
    classmate = np.empty_like(second)
    classmate[by_class] = np.roll(second[by_class], -3)
    within, between, apart, in_class = (
        abs(ranks[first] - ranks[other]) for other in (second, rival, stranger, classmate)
    )
    usual = apart.mean(axis=0) + 1e-9
    gains = min((((other - within) / usual).mean(axis=1) for other in (between, in_class)), key=np.mean)
    t = gains.mean() * np.sqrt(len(gains)) / (gains.std(ddof=1) + 1e-9)
    alike = gains.mean() > LIKENESS and stdtr(len(gains) - 1, -t) < chance
    if sizes.mean() > MOST_ROWS:
        return bool(alike and label_counts and np.all(labels[first] == labels[second]))
    # A column such as sex never changes within a person, and differs between neighbours as between strangers.
    fixed = _stays_fixed((within == 0).mean(axis=0), (between == 0).mean(axis=0), len(first), chance / len(usual))
    return bool(alike or (label_counts and (fixed & (between.mean(axis=0) > 0.7 * usual)).any()))


def _stays_fixed(same: Any, by_chance: Any, pairs: int, chance: float) -> Any:
    """Whether a share `same` of the `pairs` agreeing is nearly all, and far more than `by_chance` explains."""
    luck = bdtrc(np.round(same * pairs).astype(int) - 1, pairs, np.maximum(by_chance, 0.5))
    return (1 - same <= 0.2 * (1 - by_chance)) & (luck < chance)


def _pairs(groups: np.ndarray) -> np.ndarray:
    """Rows `[4, pairs]`: one of a group, another of it, one of the next group, and one of any other group."""
    # Tables are often shuffled with a small seed, and the same seed would sort them again.
    rng = np.random.default_rng(0x5EED1E55)
    order = rng.permutation(np.flatnonzero(groups >= 0))
    order = order[np.argsort(groups[order], kind="stable")]
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    sizes, own = np.diff(starts, append=len(order)), groups[order]
    place = np.arange(len(order)) - starts[own]
    # A few pairs from each group, so that one common value such as zero does not outweigh the rest.
    chosen = rng.permutation(np.flatnonzero((place > 0) & (place <= 3)))[:MOST_PAIRS]
    own = own[chosen]
    following = np.where(own + 1 < len(starts), own + 1, own - 1)
    another = (own + rng.integers(1, len(starts), len(own))) % len(starts)
    members = (starts[group] + rng.integers(sizes[group]) for group in (following, another))
    return order[np.stack([chosen - 1, chosen, *members])]


def _ranks(table: pd.DataFrame) -> pd.DataFrame:
    """From 0 to 1 in each column that varies. A missing value is in the middle."""
    ranks = table.rank(pct=True).astype(float).fillna(0.5)
    return ranks.loc[:, ranks.std() > 0]
