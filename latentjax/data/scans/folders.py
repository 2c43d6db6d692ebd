"""A folder of scans as a cohort."""

import datetime
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from latentjax.config.reading import Reading
from latentjax.data.cohort import Case, Cohort, LeftOut
from latentjax.data.scans.bids import bids_entries, bids_root
from latentjax.data.scans.descriptions import NOT_ANATOMY
from latentjax.data.scans.files import SYNTHETIC_MARK, modality_name, natural_key, wrappers
from latentjax.data.scans.guessing import REMEDY, guess_layout
from latentjax.data.scans.layouts import Entry, folder_entries, parse_layout
from latentjax.data.scans.series import read_sources
from latentjax.data.tables.labels import unify
from latentjax.errors import InputError

# In days: scans of different modalities within the first are one visit, and of one modality within the second.
ONE_VISIT, ONE_SITTING = 92, 14
# Without folders for visits, only headers whose dates are further apart than this make a subject several cases.
YEAR = 365


def read_folder(
    root: Path,
    reading: Reading,
    *,
    layout: str | None = None,
    classes: Collection[str] | None = None,
    in_table: Callable[[str], bool] | None = None,
    tolerant: bool = False,
) -> Cohort:
    """Lists a folder of scans.

    Args:
        classes: A model's. With them, `reading` may name modalities and columns that nobody here has.
        in_table: Whether a name is a subject of a table that will be joined, and that then gives the labels.
        tolerant: As for `read_sources`.
    """
    optional = classes is not None
    if not layout and (inner := bids_root(root)):
        entries, left_out = bids_entries(inner, reading, optional or in_table is not None)
    else:
        named = {"mri", *map(modality_name, (*reading.inputs, *reading.ignore, *reading.triplets, *reading.striatal))}
        levels = parse_layout(layout) if layout else guess_layout(root, named, classes or (), in_table)
        entries, left_out = folder_entries(root, levels, named)
        if layout and not entries:
            raise InputError(f"No path under {root} fits --layout {layout!r}. {_summary(left_out)}")
    entries.sort(key=lambda entry: (natural_key(entry.case.subject), natural_key(entry.case.visit or "")))
    _check_distinct(entries)
    inputs, ignore = set(map(modality_name, reading.inputs)), set(map(modality_name, reading.ignore))
    present, cases, empty = set(), [], []

    def is_wanted(modality: str) -> bool:
        present.add(modality)
        by_default = modality not in NOT_ANATOMY or modality in typed
        return (modality in inputs or (by_default and not inputs)) and modality not in ignore

    typed = {source.modality for entry in entries for source in entry.sources if not source.description}
    for entry in entries:
        case, unused = read_sources(entry.case, entry.sources, reading, is_wanted, tolerant)
        left_out += unused
        cases += _visits(case, any(source.date for source in entry.sources)) if case.scans or case.faults else []
        empty += [entry] * (not case.scans and not case.faults)
    if (absent := (inputs | ignore) - present) and not (optional and (cases or any(map(is_wanted, [*present])))):
        raise InputError(
            f"{root} has no modality called {', '.join(sorted(absent))}. "
            f"It has: {', '.join(sorted(present))}. Rename the folders, or correct --inputs or --ignore."
        )
    unasked = (name for name in sorted(present) if not is_wanted(name))
    left_out += [
        LeftOut(
            name,
            "modality left out by --inputs or --ignore"
            if inputs or name in ignore
            else "neither anatomical nor PET nor SPECT, and not named by --inputs",
            asked=bool(inputs) or name in ignore,
        )
        for name in unasked
    ]
    if not cases:
        raise InputError(f"{root} holds no usable scan. {_summary(left_out)}")
    if not optional and (lacking := inputs - ignore - {name for case in cases for name in case.scans}):
        raise InputError(
            f"{root} holds no usable {', '.join(sorted(lacking))} scan. {_summary(left_out)}Correct --inputs."
        )
    synthetic = any((folder / SYNTHETIC_MARK).is_file() for folder in wrappers(root))
    return Cohort(_one_spelling(cases), left_out=(*left_out, *_without_scans(empty, cases)), synthetic=synthetic)


def _visits(case: Case, dated: bool) -> list[Case]:
    """`case` split by the dates of its series, where its folders are `dated` or its headers lie years apart."""
    series = [(one.date, name, one) for name, some in case.scans.items() for one in some]
    dates = sorted(date for date, _, _ in series if date)
    if not dates or case.visit or not (dated or (dates[-1] - dates[0]).days > YEAR):
        return [replace(case, date=case.date or min(dates, default=None))]
    visits: dict[datetime.date, dict] = {}
    for date, name, one in sorted(series, key=lambda each: each[0] or dates[0]):
        date, start = date or dates[0], max(visits, default=dates[0])
        first = visits.get(start, {}).get(name)
        apart = (date - start).days > ONE_VISIT or (first and (date - (first[0].date or start)).days > ONE_SITTING)
        scans = visits.setdefault(date if apart else start, {})
        scans[name] = (*scans.get(name, ()), one)
    return [
        replace(case, visit=date.isoformat(), date=date, scans=dict(sorted(scans.items())))
        for date, scans in visits.items()
    ]


def _check_distinct(entries: list[Entry]) -> None:
    seen: dict[tuple[str, str | None], Entry] = {}
    spellings: dict[str, Entry] = {}
    for entry in entries:
        key = entry.case.subject.casefold()
        twin, first = seen.setdefault((key, entry.case.visit), entry), spellings.setdefault(key, entry)
        if twin is not entry or first.case.subject != entry.case.subject:
            raise InputError(
                f"Subject {entry.case.subject} is in both {(first if twin is entry else twin).folder} and "
                f"{entry.folder}. Remove one of the folders, or rename it if these are two people. "
                f"If neither is a subject: {REMEDY}"
            )


def _one_spelling(cases: list[Case]) -> tuple[Case, ...]:
    """`PD` and `pd` are one label, and likewise one site."""
    labels = _spellings([case.label for case in cases])
    sites = _spellings([case.site for case in cases])
    return tuple(replace(case, label=labels.get(case.label), site=sites.get(case.site)) for case in cases)


def _spellings(texts: list[str | None]) -> dict[str | None, str]:
    stated = pd.Series(texts, dtype="str").dropna()
    return dict(zip(stated, unify(stated), strict=True))


def _without_scans(entries: list[Entry], cases: list[Case]) -> list[LeftOut]:
    """Visits with nothing usable, and once each the people who have no other visit."""
    accounted, left_out = {case.subject for case in cases}, []
    for entry in entries:
        person = None if entry.case.subject in accounted else entry.case.subject
        left_out.append(LeftOut(str(entry.folder), "no usable scan", person))
        accounted.add(entry.case.subject)
    return left_out


def _summary(left_out: list[LeftOut]) -> str:
    examples = {item.why: item.what for item in reversed(left_out)}
    counts = Counter(item.why for item in left_out)
    return "".join(f"Left out {count}, such as {examples[why]}: {why}. " for why, count in counts.most_common(4))
