"""Recognises training subjects after their scores were rounded, or some columns were dropped.

A model must not hold its training rows, so it holds a counting Bloom filter of facts about them: a value, a pair
of values, or an identifier with its coarse mean value. One in five facts that were never added is also found there.
So a row cannot be read back, but a subject whose facts are all found stands out from a stranger.
Stored models rely on how facts are hashed.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from latentjax.data.cohort import Cohort

CELLS_PER_FACT = 4
BINS_PER_DEVIATION = 4
# A column with fewer values is not linked to identifiers, as a guess at one would then reveal the value.
FEWEST_LEVELS = 7
# Coarse columns are told apart in pairs. Only a sample of those is kept: too few to chain into a row.
MOST_PAIRED, PAIRS_PER_VALUE = 40, 2
MOST_COLUMNS, MOST_BINS = 2000, 12
# Hundreds of columns repeat each other, so a namesake who is alike in some is alike in many.
MOST_INDEPENDENT = 20
# How often a fact about a training subject is not found, as after a corrected or truncated value.
SLIPS = 0.03
# By Markov's inequality, strangers reach this likelihood ratio less often than once in so many tables.
DECISIVE = 1e5


class Traces(NamedTuple):
    """The filter, and for each column of the training table how its facts were made.

    Attributes:
        counts: How many subjects' facts fell in each cell: 0, 1, or 2 for more.
        bin_widths: Of the coarse values. 0 where a column has none.
        steps: The last decimal place that the column used.
        paired: Whether the column takes part in pairs.
    """

    counts: np.ndarray
    bin_widths: np.ndarray
    steps: np.ndarray
    paired: np.ndarray


def take_traces(cohort: Cohort, columns: Sequence[str]) -> Traces:
    table, subjects = cohort.scores[list(columns)], cohort.row_subjects
    levels, numbers = table.nunique().to_numpy(), table.select_dtypes(float).reindex(columns=columns).astype(float)
    traced = np.arange(len(columns)) % (len(columns) // MOST_COLUMNS + 1) == 0
    means = numbers.groupby(subjects).mean()
    spread = means.std(ddof=0).fillna(0).to_numpy()
    traces = Traces(
        np.empty(0),
        (spread / BINS_PER_DEVIATION * (traced & (levels >= FEWEST_LEVELS))).astype(np.float32),
        np.fmin.reduce(_last_places(numbers.to_numpy()), initial=np.inf).astype(np.float32),
        np.isin(np.arange(len(columns)), np.argsort(np.where(traced, levels, np.inf), kind="stable")[:MOST_PAIRED]),
    )
    owners, people = _keys(subjects), _person_keys(means.index)
    facts = [_once_each(owners, each, known) for each, known in _value_facts(table, columns, traces)]
    for name, values, width in zip(columns, means.to_numpy().T, traces.bin_widths, strict=True):
        known = ~np.isnan(values) & (width > 0)
        facts.append(_named_facts(people[known], name, np.floor(values[known] / width)))
    distinct, holders = np.unique(np.concatenate([np.empty(0, np.uint64), *facts]), return_counts=True)
    size = max(CELLS_PER_FACT * len(distinct), 64)
    counts = np.bincount((distinct % np.uint64(size)).astype(int), holders, size)
    return traces._replace(counts=counts.clip(max=2).astype(np.uint8))


def traced_subjects(traces: Traces, columns: Sequence[str], cohort: Cohort) -> set[str]:
    """The subjects of `cohort` that left `traces`, as far as its `columns` show beyond chance."""
    found = set()
    for weigh in (_named_evidence, _value_evidence):
        evidence = weigh(traces, columns, cohort)
        # The share of the subjects that were trained on is unknown, so a few shares are averaged.
        shares = np.array([1 / (len(evidence) + 1), 0.1, 0.3, 0.6, 0.99])[:, None]
        mixed = np.logaddexp(np.log1p(-shares), np.log(shares) + evidence.to_numpy())
        if logsumexp(totals := mixed.sum(axis=1)) - np.log(len(shares)) > np.log(DECISIVE):
            share = shares[totals.argmax(), 0]
            found |= set(evidence.index[evidence > np.log((1 - share) / share)])
    return found


def namesakes(traces: Traces, columns: Sequence[str], cohort: Cohort) -> set[str]:
    """The subjects whose scores speak against their being the training subject of that name."""
    evidence = _named_evidence(traces, columns, cohort)
    return set(evidence.index) if evidence.mean() < -1 else set(evidence.index[evidence < -3])


def _named_evidence(traces: Traces, columns: Sequence[str], cohort: Cohort) -> pd.Series:
    """For each subject, the log likelihood ratio of being the training subject of that name, perhaps rounded."""
    linked = [at for at in np.flatnonzero(traces.bin_widths).tolist() if columns[at] in cohort.scores]
    numbers, subjects = cohort.scores[[columns[at] for at in linked]].astype(float), cohort.row_subjects
    means = numbers.groupby(subjects).mean()
    places = pd.DataFrame(_last_places(numbers.to_numpy())).groupby(subjects).min().to_numpy()
    people, evidence, false_hits = _person_keys(means.index), np.zeros(len(means)), np.mean(traces.counts > 0)
    label_of = {case.subject: case.label for case in cohort.cases}
    labels = pd.factorize(means.index.map(label_of))[0]
    classes = [labels == code for code in np.unique(labels)]
    for at, values, place in zip(linked, means.to_numpy().T, places.T, strict=True):
        name, width = columns[at], traces.bin_widths[at]
        reach = np.where(place > 1.5 * traces.steps[at], place / 2, 0) + 1e-6 * abs(values)
        first, last = (np.floor((values + sign * reach) / width) for sign in (-1, 1))
        usable = last - first < MOST_BINS
        hit = np.zeros(len(values), bool)
        for offset in range(int((last - first)[usable].max(initial=-1)) + 1):
            facts = _named_facts(people, name, np.where(usable, np.minimum(first + offset, last), 0))
            hit |= _look_up(traces, facts) > 0
        # Two sites may number their people alike by class, so a namesake is a stranger of the same class.
        near = np.zeros(len(values))
        for members in classes:
            bins = np.sort(np.floor(values[members & usable] / width))
            inside = np.searchsorted(bins, last[members], "right") - np.searchsorted(bins, first[members])
            near[members] = (inside + 1) / (len(bins) + 1)
        chance = 1 - (1 - false_hits) ** (last - first + 1) * (1 - near)
        evidence += np.where(usable, _log_ratio(hit, chance), 0)
    return pd.Series(evidence * MOST_INDEPENDENT / max(len(linked), MOST_INDEPENDENT), means.index)


def _value_evidence(traces: Traces, columns: Sequence[str], cohort: Cohort) -> pd.Series:
    """For each subject, the log likelihood ratio of having a training row's values, under any name."""
    evidence = np.zeros(len(cohort.scores))
    for facts, known in _value_facts(cohort.scores, columns, traces):
        counts = _look_up(traces, facts[known])
        # Facts that several subjects share show nothing, but tell how crowded this column is. If values
        # were Poisson, this would bound how often a stranger's other facts are found.
        chance = 0.3 + 0.65 * (np.sum(counts == 2) + 1) / (len(counts) + 2)
        which = pd.factorize(facts[known])[0]
        evidence[known] += (counts < 2) * _log_ratio(counts == 1, chance) / np.bincount(which)[which]
    # Any one of a subject's rows may have been trained on, so their ratios are averaged.
    return np.log(pd.Series(np.exp(evidence.clip(-100, 100))).groupby(cohort.row_subjects).mean())


def _value_facts(
    table: pd.DataFrame, columns: Sequence[str], traces: Traces
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each column and pair of columns that `table` has: the fact of each row, and whether it has one."""
    earlier: list[tuple[np.ndarray, np.ndarray]] = []
    kept = np.uint64(min(1, 2 * PAIRS_PER_VALUE / traces.paired.sum()) * 2**16)
    for at in range(0, len(columns), len(columns) // MOST_COLUMNS + 1):
        if columns[at] not in table:
            continue
        column = table[columns[at]]
        facts, known = _mix(_keys([columns[at]]) + _mix(_tokens(column))), column.notna().to_numpy()
        yield facts, known
        if traces.paired[at]:
            for other, also_known in earlier:
                pairs = _mix(other + _mix(facts))
                yield pairs, known & also_known & (pairs >> np.uint64(48) < kept)
            earlier.append((facts, known))


def _named_facts(people: np.ndarray, column: str, bins: np.ndarray) -> np.ndarray:
    return _mix(people + _mix(_keys([column]) + bins.clip(-(2**62), 2**62).astype(np.int64).view(np.uint64)))


def _once_each(people: np.ndarray, facts: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The known `facts`, each once for each person who has it."""
    return facts[known][np.unique((people ^ facts)[known], return_index=True)[1]]


def _look_up(traces: Traces, facts: np.ndarray) -> np.ndarray:
    return traces.counts[facts % np.uint64(len(traces.counts))]


def _log_ratio(hit: np.ndarray, chance: np.ndarray | float) -> np.ndarray:
    chance = np.minimum(chance, 1 - SLIPS)
    return np.log(np.where(hit, (1 - SLIPS) / chance, SLIPS / (1 - chance)))


def _last_places(numbers: np.ndarray) -> np.ndarray:
    """The last decimal place that each number uses: 0.1 for 2.5, and 10 for 30. Zero takes its column's usual one."""
    places = np.full(numbers.shape, 1e-12)
    for power in range(-11, 7):
        scaled = numbers / 10.0**power
        places[abs(scaled - scaled.round()) < 1e-12 * abs(scaled)] = 10.0**power
    places = np.ma.masked_where(np.isnan(numbers) | (numbers == 0), places)
    return np.where(numbers == 0, np.ma.median(places, axis=0).filled(1), places.filled(np.nan))


def _tokens(column: pd.Series) -> np.ndarray:
    """Numbers count to six digits, as saving a file again may drop the rest."""
    if column.dtype.kind != "f":
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        return _keys(str(level).casefold() for level in levels)[codes]
    return (np.array([float(f"{value:.6g}") for value in column.fillna(0)]) + 0.0).view(np.uint64)


def _person_keys(subjects: Iterable[str]) -> np.ndarray:
    """A hash of each identifier that ignores case, punctuation and leading zeros."""
    return _keys(re.sub(r"(?<!\d)0+(?=\d)|[\W_]", "", name.casefold()) for name in subjects)


def _keys(texts: Iterable[str]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(text.encode()).digest()[:8] for text in texts), "<u8")


def _mix(bits: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
