"""A folder of scans as a cohort."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pandas as pd

from latentjax.config.reading import Reading
from latentjax.data.cohort import Case, Cohort, LeftOut, Series
from latentjax.data.scans.bids import bids_entries, bids_root
from latentjax.data.scans.files import SYNTHETIC_MARK, modality_name, natural_key
from latentjax.data.scans.layouts import EXPECTED, Entry, folder_entries
from latentjax.data.scans.series import name_parts, read_series
from latentjax.data.tables.labels import unify
from latentjax.errors import InputError


def read_folder(root: Path, reading: Reading, *, optional_inputs: bool = False) -> Cohort:
    """Lists a folder of scans from headers alone.

    Args:
        optional_inputs: Lets `reading` name modalities and series that nobody here has, as a model's may.
    """
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give one arranged as {EXPECTED}.")
    if inner := bids_root(root):
        entries, left_out = bids_entries(inner, reading, optional_inputs)
    else:
        inner, entries, left_out = folder_entries(root, reading)
    entries.sort(key=lambda entry: (natural_key(entry.case.subject), natural_key(entry.case.visit or "")))
    _check_distinct(entries)
    present = {modality for entry in entries for modality in entry.sources.values()}
    wanted = _wanted(root, present, reading, optional_inputs)
    left_out += [LeftOut(name, "modality left out by --inputs or --ignore") for name in sorted(present - wanted)]

    listed = []
    for entry in entries:
        scans: dict[str, tuple[Series, ...]] = {}
        for path, modality in entry.sources.items():
            if modality in wanted:
                series, unused = read_series(path, modality, reading)
                left_out += unused
                if series:
                    scans[modality] = scans.get(modality, ()) + series
        listed.append(replace(entry, case=replace(entry.case, scans=dict(sorted(scans.items())))))
    cases = _one_spelling([entry.case for entry in listed if entry.case.scans])
    if not cases:
        raise InputError(f"{root} holds no usable scan. {_summary(left_out)}Expected {EXPECTED}.")
    if not optional_inputs:
        _check_choices(root, cases, wanted, reading, left_out)
    synthetic = any((folder / SYNTHETIC_MARK).is_file() for folder in (root, inner))
    return Cohort(cases, left_out=(*left_out, *_without_scans(listed)), synthetic=synthetic)


def _check_distinct(entries: list[Entry]) -> None:
    seen: dict[tuple[str, str | None], Entry] = {}
    for entry in entries:
        first = seen.setdefault((entry.case.subject.casefold(), entry.case.visit), entry)
        if first is not entry:
            raise InputError(
                f"Subject {entry.case.subject} is in both {first.folder} and {entry.folder}. A subject has "
                "one label: remove one of the folders, or rename it if these are two people."
            )


def _one_spelling(cases: list[Case]) -> tuple[Case, ...]:
    """`PD` and `pd` are one label, and likewise one site."""
    labels = _spellings([case.label for case in cases])
    sites = _spellings([case.site for case in cases])
    return tuple(replace(case, label=labels.get(case.label), site=sites.get(case.site)) for case in cases)


def _spellings(texts: list[str | None]) -> dict[str | None, str]:
    stated = pd.Series(texts, dtype="str").dropna()
    return dict(zip(stated, unify(stated), strict=True))


def _wanted(root: Path, present: set[str], reading: Reading, optional_inputs: bool) -> set[str]:
    inputs, ignore = set(map(modality_name, reading.inputs)), set(map(modality_name, reading.ignore))
    wanted = (inputs or present) - ignore
    absent = (inputs | ignore) - present
    if absent and not (optional_inputs and wanted & present):
        raise InputError(
            f"{root} has no modality called {', '.join(sorted(absent))}. "
            f"It has: {', '.join(sorted(present))}. Rename the folders, or correct --inputs or --ignore."
        )
    return wanted


def _check_choices(
    root: Path, cases: tuple[Case, ...], wanted: set[str], reading: Reading, left_out: list[LeftOut]
) -> None:
    """What the user asked for by name must have been found."""
    used = {(name, one.name.lower()) for case in cases for name, series in case.scans.items() for one in series}
    modalities = {modality for modality, _ in used}
    if reading.inputs and (empty := wanted - modalities):
        raise InputError(
            f"{root} holds no usable {', '.join(sorted(empty))} scan. {_summary(left_out)}Correct --inputs."
        )
    for modality, part in name_parts(reading.series):
        if not any(owner == modality and part in name for owner, name in used):
            raise InputError(
                f"{root} has no usable {modality} series with '{part}' in its name. Correct --series, as "
                "modality:part; `latentjax inspect` without it lists the names."
            )


def _without_scans(entries: list[Entry]) -> list[LeftOut]:
    """Visits with nothing usable, and once each the people who have no other visit."""
    accounted = {entry.case.subject for entry in entries if entry.case.scans}
    left_out = []
    for entry in entries:
        if not entry.case.scans:
            person = None if entry.case.subject in accounted else entry.case.subject
            left_out.append(LeftOut(str(entry.folder), "no usable scan", person))
            accounted.add(entry.case.subject)
    return left_out


def _summary(left_out: list[LeftOut]) -> str:
    examples = {item.why: item.what for item in reversed(left_out)}
    counts = Counter(item.why for item in left_out)
    return "".join(f"Left out {count}, such as {examples[why]}: {why}. " for why, count in counts.most_common(4))
