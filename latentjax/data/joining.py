"""A table of labels, sites and scores, joined to a folder of scans by subject and by visit or nearest date."""

import datetime
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from latentjax.config.reading import Folder, Reading
from latentjax.data.cohort import Case, Cohort, LeftOut
from latentjax.data.scans.files import children, is_document, wrappers
from latentjax.data.scans.folders import read_folder
from latentjax.data.tables.cohorts import table_cohort
from latentjax.data.tables.dates import read_dates
from latentjax.data.tables.files import TABLE_ENDINGS, open_table
from latentjax.data.tables.identifiers import holds_dates, names_person
from latentjax.data.tables.labels import fold_label
from latentjax.data.tables.table import Table, listed
from latentjax.errors import InputError, name_some

LABELS = ("diagnosis", "dx", "group", "research group", "label")
VISITS = ("visit", "session_id", "session", "viscode2", "viscode", "event_id", "redcap_event_name")
DATES = ("examdate", "acq date", "acq_date", "study date", "scan_date", "visit_date", "date")

log = logging.getLogger(__name__)


def table_beside(root: Path, reading: Reading) -> Path | None:
    """The one table at the top of a download, if it has people and their labels."""
    files = [file for folder in wrappers(root) for file in children(folder)[1] if is_document(file)]
    if len(tables := [file for file in files if file.suffix.lower() in TABLE_ENDINGS and file.suffix != ".txt"]) != 1:
        return None
    try:
        table = open_table(tables[0], reading)
    except InputError:
        # Nobody asked for this file. If its labels are needed, --labels will say what is wrong with it.
        return None
    has_label = table.find(reading.label) if reading.label else len(list(filter(None, map(table.find, LABELS)))) == 1
    return tables[0] if has_label and _subject_columns(table, reading) else None


def join_table(
    folder: Folder,
    reading: Reading,
    columns: Mapping[str, bool] | None,
    classes: Collection[str] | None,
    tolerant: bool,
    scores: bool = True,
) -> Cohort:
    """The folder's cases, with the facts and any `scores` of the table. The others are as for `read_cohort`."""
    assert folder.labels is not None
    table, new = open_table(folder.labels, reading), columns is None
    if not (candidates := _subject_columns(table, reading, required=new)):
        raise InputError(f"Name the column of people in {table.name} with --subject: {listed(table.cells)}.")
    keys = {column: set(map(_key, table.cells[column].dropna())) for column in candidates}
    named = set[str]().union(*keys.values())
    of_table = {
        flag: tuple(name for name in getattr(reading, flag) if table.find_all(name)) for flag in ("inputs", "ignore")
    }
    of_scans = {
        flag: tuple(name for name in getattr(reading, flag) if name not in own) for flag, own in of_table.items()
    }
    scans = read_folder(
        folder.path,
        replace(reading, **of_scans),  # type: ignore[arg-type]
        layout=folder.layout,
        classes=classes,
        in_table=lambda name: not named.isdisjoint({_key(name), _key(name.rpartition("_")[0] or name)}),
        tolerant=tolerant,
    )
    people = set(map(_key, scans.subjects))
    if not keys[subject := max(candidates, key=lambda column: len(keys[column] & people))] & people:
        raise InputError(
            f"No subject of {folder.path} ({name_some(sorted(set(scans.subjects)), 3)}) is in the column "
            f"{subject!r} of {table.name} ({name_some(list(table.cells[subject].dropna()), 3)}). "
            "Correct --subject or --layout."
        )
    label = reading.label if reading.label and (new or table.find(reading.label)) else _label_column(table, scans, new)
    when, by_date, others = _time_column(table, reading, folder, scans)
    # The columns that say who and when are no scores.
    ignore = (
        *of_table["ignore"],
        *(name for name in (*candidates, *others) if name not in (*of_table["inputs"], subject)),
    )
    own = replace(reading, label=label, subject=subject, visit=when, inputs=of_table["inputs"], ignore=ignore)
    without = not scores or (reading.inputs and not of_table["inputs"])
    rows = table_cohort(table, own, {} if new and without else columns, scans_elsewhere=True)
    matches = (
        _match_by_date(table, when, scans.cases, rows.cases, folder.date_window)
        if by_date
        else _match(scans.cases, rows.cases)
    )
    joined = _joined(scans, rows, matches, table.name, new)
    return joined.with_inputs(list(joined.scores)) if reading.inputs and not of_scans["inputs"] else joined


def _key(name: str) -> str:
    """Equal for `sub-007`, `007` and the `7` that a spreadsheet makes of it."""
    name = re.sub(r"^sub-|\.0$", "", name.strip().casefold())
    return re.sub(r"[-_ ]+", "_", name.lstrip("0") or "0")


def _visit_key(name: str | None) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)", "", fold_label(name or "").removeprefix("ses-"))


def _subject_columns(table: Table, reading: Reading, required: bool = False) -> list[str]:
    if reading.subject and (required or table.find(reading.subject)):
        return [table.require(reading.subject, "for --subject")]
    # A count of three lets a heading such as `subject` pass even in a table of two people.
    return [column for column in table.cells if names_person(column, pd.Series(range(3)))]


def _label_column(table: Table, scans: Cohort, new: bool) -> str | None:
    found = list(filter(None, map(table.find, LABELS)))
    if new and len(found) > 1:
        raise InputError(f"{table.name} has the columns {listed(found)}. Name the diagnosis with --label.")
    return found[0] if len(found) == 1 else None


def _time_column(table: Table, reading: Reading, folder: Folder, scans: Cohort) -> tuple[str | None, bool, list[str]]:
    """The column by which rows meet scans, whether it holds dates, and all columns of visits."""
    named = (
        reading.visit if table.find(reading.visit) or not reading.visit else table.require(reading.visit, "for --visit")
    )
    visits = [table.require(named, "for --visit")] if named else list(filter(None, map(table.find, VISITS)))
    dates = [column for column in visits if holds_dates(table.cells[column])]
    if folder.date:
        dates = [table.require(folder.date, "for --date")]
    names, dated = (
        {_visit_key(case.visit) for case in scans.cases if case.visit},
        any(case.date for case in scans.cases),
    )
    for column in visits * (not dates or not dated):
        if names & set(map(_visit_key, table.cells[column].dropna())):
            return column, False, visits
    if folder.date and not dated:
        raise InputError(f"No scan in {folder.path} has a date in its path or header, so --date cannot match them.")
    if dated and (first := next(filter(None, (*dates, *map(table.find, DATES))), None)):
        return first, True, visits
    return next(iter(visits), None), False, visits


def _by_subject(cases: Sequence[Case]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for at, case in enumerate(cases):
        places[_key(case.subject)].append(at)
    for own in places.values():
        if len(names := sorted({cases[at].subject for at in own})) > 1:
            raise InputError(
                f"The subjects {names[0]!r} and {names[1]!r} may be one person or two. Spell them alike, or apart."
            )
    return places


def _match(scans: Sequence[Case], rows: Sequence[Case]) -> list[int | None]:
    """By the visit's name. A row with no visit holds for all, as does a person's only row if no names agree."""
    places, matches = _by_subject(rows), list[int | None]()
    shared = {_visit_key(case.visit) for case in scans if case.visit} & {_visit_key(row.visit) for row in rows}
    for case in scans:
        own = {_visit_key(rows[at].visit): at for at in places.get(_key(case.subject), ())}
        if len(own) > 1 and not shared:
            raise InputError(
                f"Subject {case.subject} has the visits {name_some(sorted(own))} in the table, and nothing says which "
                "is that of their scans. Name a column of dates with --date, or one with the scans' own names for "
                "visits with --visit, or keep one row for each person."
            )
        matches.append(own.get(_visit_key(case.visit), own.get("")) if shared else next(iter(own.values()), None))
    return matches


def _match_by_date(
    table: Table, column: str | None, scans: Sequence[Case], rows: Sequence[Case], days: int
) -> list[int | None]:
    """The nearest row within `days`, the earlier on a tie. In a table of one row for each person, that row."""
    places, found = _by_subject(rows), []
    if len(places) == len(rows):
        return _match([replace(case, visit=None) for case in scans], rows)
    for dates in read_dates([row.visit for row in rows], f"{table.name}, column {column!r}"):

        def nearest(case: Case, dates: list[datetime.date | None] = dates) -> int | None:
            own = (
                (date - case.date, at) for at in places.get(_key(case.subject), ()) if (date := dates[at]) and case.date
            )
            # A row with a diagnosis is worth more than a nearer one without.
            near = [(rows[at].label is None, abs(gap), gap, at) for gap, at in own if abs(gap.days) <= days]
            return min(near)[-1] if near else None

        found.append(list(map(nearest, scans)))
    if found[0] != found[-1]:
        raise InputError(
            f"{table.name}, column {column!r}: the day or the month may come first. Write dates as 2031-01-31."
        )
    return found[0]


def _joined(scans: Cohort, rows: Cohort, matches: list[int | None], name: str, new: bool) -> Cohort:
    _by_subject(scans.cases)
    cases, kept, left_out, known = [], list[int](), [], set(map(fold_label, rows.classes))
    for case, at in zip(scans.cases, matches, strict=True):
        if at is None:
            left_out.append(LeftOut(f"the label and scores of {case.name}", f"scans, but no matching row in {name}"))
            # Labels from folders cannot be mixed with a table's, which may mean something else.
            cases.append(replace(case, label=None) if known else case)
            continue
        row = rows.cases[at]
        if row.label and fold_label(case.label or "") in known - {fold_label(row.label)}:
            raise InputError(f"{case.name} is {case.label} among the scans, and {row.label} in {name}. Correct one.")
        facts = {field: getattr(row, field) or getattr(case, field) for field in ("site", "sex", "age")}
        own = tuple(range(len(kept), len(kept) + len(row.rows)))
        cases.append(
            replace(
                case, **facts, label=row.label if known else case.label, rows=own, facts={**case.facts, **row.facts}
            )
        )
        kept += row.rows
    scanned = {*map(_key, scans.subjects), *(_key(item.subject) for item in scans.left_out if item.subject)}
    for subject in dict.fromkeys(row.subject for row in rows.cases if _key(row.subject) not in scanned):
        left_out.append(LeftOut(f"subject {subject}", f"a row in {name}, but no scans", subject if new else None))
    return Cohort(
        tuple(cases),
        rows.scores.iloc[kept].reset_index(drop=True),
        (*(item for item in scans.left_out if item.what != name), *rows.left_out, *left_out),
        synthetic=scans.synthetic or rows.synthetic,
        row_numbers=rows.row_numbers[np.array(kept, int)],
        other_columns=rows.other_columns.reindex([-1 if at is None else at for at in matches]).reset_index(drop=True),
    )
