"""Fingerprints of what a model was trained on, so that it is never scored on that."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from latentjax.checks.scan_signatures import find_copies
from latentjax.checks.traces import Traces, namesakes, take_traces, traced_subjects
from latentjax.data.cohort import Cohort
from latentjax.errors import InputError, name_some
from latentjax.features.examples import Examples

# Rows with no identifier count as overlap when chance explains so many matches less often than this.
CHANCE = 1e-4
# A row with this many different values of three decimals or more is one person's, whatever its identifier.
# Fewer can coincide, as z-scores of whole-number tests have decimals but few levels.
TELLING_VALUES = 10


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Hashes from one round of training. A model holds its own and its ancestors'.

    Attributes:
        columns: The scores that `rows` and `named_rows` cover.
        slices: Of the pixels of each slice.
        rows: Of each row's values, once for each subject that has such a row.
        named_rows: Of each row's values with its subject's identifier, where there are identifiers.
        names: Of each identifier.
        signatures: Of the look of each slice, with a number for its subject in `signature_owners`.
        traces: Of the scores, by which rounded or partial rows are recognised.
    """

    columns: tuple[str, ...]
    slices: np.ndarray
    rows: np.ndarray
    named_rows: np.ndarray
    names: np.ndarray
    signatures: np.ndarray
    signature_owners: np.ndarray
    traces: Traces | None


def take_fingerprints(cohort: Cohort, examples: Examples, cases: np.ndarray) -> Fingerprints:
    columns = tuple(sorted(cohort.scores.columns))
    owners, values = _rows(cohort, cases, columns)
    named = set(zip(owners, values, strict=True))
    slices, people = owned_slices(cohort, examples, cases)
    return Fingerprints(
        columns,
        np.unique(slices["digest"]),
        np.sort(_hashes(values for _, values in named)),
        np.unique(_hashes(named if cohort.identified else ())),
        np.unique(_hashes(cohort.subjects[cases] if cohort.identified else ())),
        np.ascontiguousarray(slices["signature"]),
        pd.factorize(people)[0].astype(np.int32),
        take_traces(cohort.select(cases), columns) if columns else None,
    )


def seen_subjects(
    prints: Sequence[Fingerprints],
    cohort: Cohort,
    examples: Examples,
    same_cohort: bool = False,
    equal_rows: bool = False,
) -> list[str]:
    """The subjects of `cohort` that were trained on.

    With `same_cohort`, a known identifier is enough. With `equal_rows`, so is a row that could be another's.
    """
    subjects, seen = cohort.subjects, set()
    if same_cohort and not (cohort.identified and any(len(one.names) for one in prints)):
        raise InputError("--same_cohort matches identifiers, so both data sets need them (--subject).")
    slices, owners = owned_slices(cohort, examples, np.arange(len(subjects)))
    for one in prints:
        seen |= set(owners[np.isin(slices["digest"], one.slices)])
        if len(slices) and len(one.signatures):
            copies, _ = find_copies(slices["signature"], pd.factorize(owners)[0], one.signatures, one.signature_owners)
            seen |= set(owners[copies])
        if same_cohort:
            seen |= set(subjects[np.isin(_hashes(subjects), one.names)])
        if one.columns and set(one.columns) <= set(cohort.scores.columns):
            seen |= _seen_rows(one, cohort, equal_rows)
    for one in prints:
        if one.traces and len(cohort.scores.columns) and len(seen) < len(set(subjects)):
            seen |= traced_subjects(one.traces, one.columns, cohort)
    return [subject for subject in dict.fromkeys(subjects) if subject in seen]


def possibly_seen(prints: Sequence[Fingerprints], cohort: Cohort, examples: Examples) -> list[str]:
    """The subjects who may have been trained on, where `cohort` has too few of the inputs to show it."""
    suspects: list[str] = []
    measured = set(cohort.scores.dropna(axis=1, how="all").columns)
    for one in prints:
        if (len(one.slices) and cohort.modalities) or (one.columns and set(one.columns) <= measured):
            continue
        if not (cohort.identified and len(one.names)):
            suspects += list(cohort.subjects)
            continue
        cleared = namesakes(one.traces, one.columns, cohort) if one.traces and measured else set()
        suspects += [name for name in seen_subjects([one], cohort, examples, True) if name not in cleared]
    return list(dict.fromkeys(suspects))


def check_unseen(prints: Sequence[Fingerprints], cohort: Cohort, examples: Examples, same_cohort: bool = False) -> None:
    if seen := seen_subjects(prints, cohort, examples, same_cohort):
        raise InputError(
            f"The model, or one that it descends from, was trained on {len(seen)} of these subjects "
            f"({name_some(seen)}). Figures on them would be inflated. Remove them, or use cross_validate."
        )


def owned_slices(cohort: Cohort, examples: Examples, cases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The prints of the slices of `cases`, and the subject of each."""
    prints = [examples.slice_prints[at] for at in cases]
    return np.concatenate(prints), np.repeat(cohort.subjects[cases], [len(some) for some in prints])


def _seen_rows(prints: Fingerprints, cohort: Cohort, equal_rows: bool) -> set[str]:
    from scipy.stats import binom  # Slow to import, and prediction does not need it.

    owners, values = _rows(cohort, np.arange(len(cohort.cases)), prints.columns)
    if not owners:
        return set()
    subjects, hashes = np.array(owners, dtype=object), _hashes(values)
    matched = np.isin(hashes, prints.rows)
    # Good-Turing: a stranger's row matches about as often as a training row matches another's.
    _, counts = np.unique(prints.rows, return_counts=True)
    twins = counts[counts > 1].sum()
    chance = (twins + 1 + 2 * np.sqrt(twins)) / (len(prints.rows) + 1)
    if cohort.identified and len(prints.named_rows):
        seen = np.isin(_hashes(zip(owners, values, strict=True)), prints.named_rows)
    else:
        seen = np.zeros(len(owners), bool)
    distinct = len(set(zip(owners, values, strict=True)))
    hits = len(set(zip(subjects[matched], hashes[matched], strict=True)))
    if equal_rows or (chance < 1 and binom.sf(hits - 1, distinct, chance) < CHANCE):
        seen |= matched
    return set(subjects[seen | (matched & np.array([_is_telling(row) for row in values]))])


def _is_telling(row: tuple) -> bool:
    return len({value for value in row if isinstance(value, float) and round(value, 2) != value}) >= TELLING_VALUES


def _rows(cohort: Cohort, cases: np.ndarray, columns: tuple[str, ...]) -> tuple[list[str], list[tuple]]:
    """The subject and values of each row that has any. Numbers are rounded, as re-saving a file may do."""
    owned = [(cohort.cases[at].subject, row) for at in cases for row in cohort.cases[at].rows if columns]
    table = cohort.scores[list(columns)].iloc[[row for _, row in owned]]
    rows = [tuple(map(_plain, row)) for row in table.to_numpy(object).tolist()]
    kept = [at for at, row in enumerate(rows) if any(value is not None for value in row)]
    return [owned[at][0] for at in kept], [rows[at] for at in kept]


def _plain(value: object) -> object:
    if isinstance(value, str):
        return value.casefold()
    return float(f"{value:.6g}") + 0.0 if isinstance(value, float) and value == value else None


def _hashes(things: Iterable[object]) -> np.ndarray:
    digests = (hashlib.sha256(repr(thing).encode()).digest()[:8] for thing in things)
    return np.frombuffer(bytes(chain.from_iterable(digests)), "<u8")
