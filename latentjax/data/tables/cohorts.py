"""A table as a cohort."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from latentjax.config.reading import SUBJECTS, Reading
from latentjax.data.cohort import Case, Cohort, LeftOut
from latentjax.data.scans.layouts import Source
from latentjax.data.tables.features import categories, choose_features, holds_text, rough_values, stored_features
from latentjax.data.tables.files import open_table
from latentjax.data.tables.labels import fold_label, read_labels, unify
from latentjax.data.tables.spelling import NO_VALUE, fold_name, respell
from latentjax.data.tables.table import Table, listed, split_code
from latentjax.errors import InputError

DEFAULT_NAMES = {"sex": ("sex", "gender"), "age": ("age",), "site": ("site", "site_id", "siteid", "centre", "center")}
_NEVER_FEATURES = ("label", "subject", "visit", "site")
_ROLES = (*_NEVER_FEATURES, "sex", "age")


def read_table(
    source: Path | pd.DataFrame, reading: Reading, columns: Mapping[str, bool] | None = None, tolerant: bool = False
) -> Cohort:
    """Reads a table with one or more rows for each person. The paths in it start from its folder."""
    folder = Path() if isinstance(source, pd.DataFrame) else Path(source).parent
    return table_cohort(open_table(source, reading), reading, columns, folder, tolerant)


def table_cohort(
    table: Table,
    reading: Reading,
    columns: Mapping[str, bool] | None,
    folder: Path = Path(),
    tolerant: bool = False,
    scans_elsewhere: bool = False,
) -> Cohort:
    """Cases are sorted by subject and visit, and `Cohort.scores` follows them.

    Args:
        columns: The features that a model remembers, each True if it is text. Exactly these are returned,
            and the label, visit, site, sex and age columns may then be absent.
        tolerant: As for `read_sources`.
    """
    new = columns is None
    roles = _find_roles(table, reading, new)
    facts = _read_facts(table, roles)
    inputs, ignored, categorical = (
        _find_all(table, flag, getattr(reading, flag), new) for flag in ("inputs", "ignore", "categorical")
    )
    trusted = _find_all(table, "trust", set(reading.trust) - {SUBJECTS}, new)
    _find_all(table, "bounds", reading.bounds, new)
    _find_all(table, "missing", (name for name, _ in map(split_code, reading.missing) if name), new)
    paths = [
        table.require(name, "for --images")
        for name in reading.images
        if _is_used(name, reading) and not scans_elsewhere
    ]
    synthetic = table.find("synthetic")
    reserved = {roles.get(role) for role in _NEVER_FEATURES} | {synthetic, *map(table.find, reading.images)}
    free = [column for column in table.cells if column not in reserved and column not in ignored]

    if columns is not None:
        features, left_out = stored_features(table, columns, roles.get("sex")), list[LeftOut]()
    else:
        features, left_out = choose_features(
            table,
            [column for column in free if column in inputs or not inputs],
            facts["subject"],
            asked={*inputs, *categorical, *trusted},
            categorical=categorical,
            sex=roles.get("sex"),
        )
        if not features and not paths and not scans_elsewhere:
            reasons = "".join(f" Left out: {item.what} ({item.why})." for item in left_out[:5])
            raise InputError(
                f"{table.name} has no column to diagnose from.{reasons} Check --inputs and --ignore, "
                "and name columns of paths to scans with --images."
            )

    scores = pd.DataFrame(features, index=table.cells.index)
    further = _further_facts(table, reading, roles, categorical)
    cases: list[Case] = []
    order: list[int] = []
    first_rows: list[int] = []
    for fields, rows in _group_rows(table, facts, scores, "visit" in roles):
        positions = range(len(order), len(order) + len(rows)) if features else ()
        own = {name: _usual([column[row] for row in rows]) for name, column in further.items()}
        case, skipped = Case(**fields, rows=tuple(positions), facts=own), list[LeftOut]()
        if paths:
            from latentjax.data.scans.series import read_sources  # Slow to import.

            case, skipped = read_sources(case, _sources(table, paths, rows, folder), reading, bool, tolerant)
        cases.append(case)
        order += rows
        first_rows.append(rows[0])
        left_out += skipped
    # Predictions alone are not harmed by a person with several rows, so only labelled data needs these.
    used = set(map(table.find, features))
    others = {
        column: rough_values(table, column) for column in free if column not in used and (new or "label" in roles)
    }
    return Cohort(
        cases=tuple(cases),
        scores=scores.loc[order].reset_index(drop=True) if features else pd.DataFrame(),
        left_out=(*table.left_out, *left_out),
        identified="subject" in roles,
        synthetic=synthetic is not None and _says_yes(table.cells[synthetic]),
        row_numbers=np.array(order if features else [], int),
        other_columns=pd.DataFrame(others, index=table.cells.index).loc[first_rows].reset_index(drop=True),
    )


def read_subjects(table: Table, column: str | None) -> pd.Series:
    """The person of each row, as written, or the number of the row of data."""
    if column is None:
        return pd.Series(range(1, len(table.cells) + 1), index=table.cells.index).astype("str")
    subjects = table.cells[column].str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    keys = respell(subjects, fold_name)
    for wrong, problem in (
        (keys.isna() | keys.isin(NO_VALUE), "names nobody. Give every row its subject, or remove the row"),
        (
            keys.str.fullmatch(r"\d[.,]\d{1,5}e\+\d+"),
            "was rounded by a spreadsheet, which can merge people. Export the column as text",
        ),
        (
            keys.duplicated() & ~subjects.duplicated(),
            "differs from another subject only in case or spacing. Spell one person one way",
        ),
    ):
        if wrong.any():
            raise InputError(f"{table.place(column, wrong)} {problem}.")
    return subjects


def _find_roles(table: Table, reading: Reading, new: bool) -> dict[str, str]:
    """The column of each role that the table fills."""
    roles: dict[str, str] = {}
    # A column that is named in any other way, as a feature or to be ignored, is not taken for the site.
    named = (reading.label, reading.subject, reading.visit, *reading.inputs, *reading.ignore, *reading.categorical)
    sites = [name for name in DEFAULT_NAMES["site"] if name not in map(fold_name, filter(None, named))]
    for role in _ROLES:
        name = getattr(reading, role)
        may_be_absent = name and not new and role != "subject"
        defaults = sites if role == "site" else DEFAULT_NAMES.get(role, ())
        column = table.find(name) if may_be_absent else table.role(role, name, defaults)
        if column:
            roles[role] = column
    if "label" in roles and roles["label"] == roles.get("subject"):
        raise InputError(f"{table.name}: --label and --subject both name {roles['label']!r}. Correct one.")
    return roles


def _find_all(table: Table, flag: str, names: Iterable[str], required: bool) -> list[str]:
    return [
        one
        for name in names
        for one in table.find_all(name) or [table.require(name, f"for --{flag}") for _ in range(required)]
    ]


def _is_used(modality: str, reading: Reading) -> bool:
    key = fold_name(modality)
    chosen = not reading.inputs or key in map(fold_name, reading.inputs)
    return chosen and key not in map(fold_name, reading.ignore)


def _says_yes(cells: pd.Series) -> bool:
    return any(fold_label(text) not in {"0", "false", "no"} for text in cells.dropna().unique())


def _read_facts(table: Table, roles: Mapping[str, str]) -> pd.DataFrame:
    """What each row says about its case, under the names of the fields of `Case`."""
    facts = {"subject": read_subjects(table, roles.get("subject"))}
    if "label" in roles:
        facts["label"] = read_labels(table, roles["label"])
    for role in roles.keys() & {"visit", "site"}:
        facts[role] = unify(table.cells[roles[role]].where(categories(table, roles[role]).notna()))
    if "sex" in roles:
        facts["sex"] = categories(table, roles["sex"], is_sex=True)
    if "age" in roles:
        facts["age"] = table.numbers(roles["age"], strict=False)
    return pd.DataFrame(facts).reindex(columns=_ROLES)


def _further_facts(table: Table, reading: Reading, roles: Mapping[str, str], categorical: list[str]) -> dict[str, dict]:
    """For each of the covariates and subgroups that the table has a column for, each row's value."""
    facts = {}
    for name in (*reading.covariates, *reading.subgroups):
        if (column := table.find(name)) is not None:
            is_sex = column == roles.get("sex")
            is_text = is_sex or column in categorical or holds_text(table, column)
            facts[name] = (categories(table, column, is_sex) if is_text else table.numbers(column)).to_dict()
    if named := [name for name in reading.covariates if name in facts and table.find(name) == roles.get("label")]:
        raise InputError(f"{table.name}: {named[0]!r} is the label, so it cannot be among --covariates.")
    return facts


def _usual(values: list) -> float | str | None:
    known = [value for value in values if pd.notna(value)]
    return float(np.mean(known)) if known and not isinstance(known[0], str) else _commonest(known)


def _group_rows(
    table: Table, facts: pd.DataFrame, scores: pd.DataFrame, has_visits: bool
) -> list[tuple[dict, list[int]]]:
    """The fields and the rows of each case, in an order that does not depend on that of the rows."""
    content = pd.util.hash_pandas_object(scores.assign(_=0), index=False)
    facts = facts.loc[content.sort_values(kind="stable").index]
    visits: dict[tuple[str, str | None], list] = {}
    people: dict[str, list] = {}
    for row in facts.astype(object).where(facts.notna(), None).itertuples():
        visits.setdefault((row.subject, row.visit), []).append(row)
        people.setdefault(row.subject, []).append(row)
    sexes = {subject: _commonest(row.sex for row in rows) for subject, rows in people.items()}
    sites = {subject: _commonest(row.site for row in rows) for subject, rows in people.items()}

    cases = []
    for subject, visit in sorted(visits, key=lambda key: (_natural(key[0]), _natural(key[1] or ""))):
        rows = visits[subject, visit]
        labels = {row.label: row.Index for row in rows if row.label is not None}
        if len(labels) > 1:
            first, second, *_ = sorted(labels.values())
            remedy = "Correct the label or the visit" if has_visits else "If they are visits, pass --visit"
            raise InputError(
                f"{table.name}, rows {first} and {second}: subject {subject!r} has the labels "
                f"{listed(sorted(labels))}{' at one visit' if has_visits else ''}. {remedy}."
            )
        fields = {
            "subject": subject,
            "visit": visit,
            "label": next(iter(labels), None),
            "site": _commonest(row.site for row in rows) or sites[subject],
            "sex": sexes[subject],
            "age": min((row.age for row in rows if row.age is not None), default=None),
        }
        cases.append((fields, [row.Index for row in rows]))
    return cases


def _commonest(values: Iterable[str | None]) -> str | None:
    counts = Counter(value for value in values if value is not None)
    return min(counts, key=lambda value: (-counts[value], value), default=None)


def _natural(text: str) -> tuple[str, str]:
    """Sorts `2` before `10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text), text


def _sources(table: Table, columns: list[str], rows: list[int], folder: Path) -> Iterator[Source]:
    for column in columns:
        cells = table.cells[column].loc[rows].dropna()
        for text in sorted((text for text in set(cells) if fold_name(text) not in NO_VALUE), key=_natural):
            path = folder / text.replace("\\", "/")
            if not path.exists():
                raise InputError(
                    f"{table.place(column, cells == text)} does not exist. Paths start from "
                    f"{folder.resolve()}. Leave the cell empty where there is no scan."
                )
            yield Source(path, column.lower())
