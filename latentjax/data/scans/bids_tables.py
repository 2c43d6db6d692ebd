"""What the tables of a BIDS data set say of each subject and session."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from latentjax.config.reading import Reading
from latentjax.data.tables.files import open_table
from latentjax.data.tables.labels import read_labels
from latentjax.data.tables.table import Table
from latentjax.errors import InputError

USUAL_COLUMNS = {
    "label": ("diagnosis", "dx", "group", "label"),
    "site": ("site",),
    "sex": ("sex", "gender"),
    "age": ("age",),
}
SESSION_COLUMNS = ("session_id", "session")


class Facts:
    """From `participants.tsv` and each subject's sessions table, and from `phenotype` for what those lack.

    Attributes:
        subjects: Those of `participants.tsv`.
    """

    def __init__(self, root: Path, subjects: dict[str, Path], reading: Reading, optional: bool) -> None:
        self._reading, self._optional = reading, optional
        # For each fact, subject and session. The session is None for what holds of the person.
        self._values: dict[str, dict[str, dict[str | None, str | None]]] = {}
        further = (name for name in (*reading.covariates, *reading.subgroups) if name.lower() not in USUAL_COLUMNS)
        wanted = {
            role: (getattr(reading, role),) if getattr(reading, role) else usual
            for role, usual in USUAL_COLUMNS.items()
        }
        wanted |= {name: (name,) for name in further}
        self.subjects = self._read(root / "participants.tsv", wanted)
        for subject, folder in subjects.items():
            self._read(folder / f"{subject}_sessions.tsv", wanted, subject)
        # An instrument's `group` may mean anything, so there only a diagnosis goes without a flag.
        lacking = {name: columns for name, columns in wanted.items() if name not in self._values}
        lacking |= {"label": ("diagnosis", "dx")} if "label" in lacking and not reading.label else {}
        for path in sorted((root / "phenotype").glob("[!.]*.tsv")):
            self._read(path, lacking)
        for role in USUAL_COLUMNS:
            if (column := getattr(reading, role)) and role not in self._values and not optional:
                raise InputError(
                    f"{root / 'participants.tsv'} has no column {column!r}, nor has any sessions or "
                    f"phenotype table. Add it, or correct --{role}."
                )

    def of(self, subject: str, session: str | None) -> dict[str, str]:
        """A diagnosis that is given by session is never carried to another session."""
        found = {}
        for name, people in self._values.items():
            own = people.get(subject, {})
            by_session = {key: value for key, value in own.items() if key is not None}
            if session is None and len(values := set(by_session.values()) - {None}) == 1:
                found[name] = values.pop()
            elif name == "label" and by_session and session is not None:
                found[name] = by_session.get(_session_key(session))
            else:
                found[name] = by_session.get(_session_key(session or "")) or own.get(None)
        return {name: value for name, value in found.items() if value is not None}

    def _read(self, path: Path, wanted: dict[str, tuple[str, ...]], owner: str | None = None) -> set[str]:
        if not (path.exists() or path.is_symlink()):
            return set()
        key = "session_id" if owner else "participant_id"
        reading = replace(self._reading, subject=key, label=None, missing=(*self._reading.missing, "n/a"))
        table = open_table(path, reading, separator="\t")
        if (column := table.find(key)) is None:
            raise InputError(f"{path} has no column {key} between tabs. BIDS requires it: add it.")
        if (blank := table.cells[column].isna()).any():
            raise InputError(f"{path}, row {blank.idxmax()}: {key} is empty. Fill it in, or remove the row.")
        subjects = (
            pd.Series(owner, table.cells.index) if owner else "sub-" + table.cells[column].str.removeprefix("sub-")
        )
        visits = table.role("visit", None, (self._reading.visit or "", *SESSION_COLUMNS))
        sessions = (
            table.cells[visits].map(_session_key, na_action="ignore") if visits else pd.Series(None, subjects.index)
        )
        for name, cells in self._columns(table, wanted):
            people = self._values.setdefault(name, {})
            for row, *texts in zip(cells.index, subjects, sessions, cells, strict=True):
                subject, session, value = (text if isinstance(text, str) else None for text in texts)
                own = people.setdefault(subject or "", {})
                if None not in (own.get(session), value) and own[session] != value:
                    raise InputError(
                        f"{path}, row {row}: {subject} already has another {name}. Keep one, or say which session "
                        "each row is of in a column session_id."
                    )
                own[session] = value or own.get(session)
        return set(subjects)

    def _columns(self, table: Table, wanted: dict[str, tuple[str, ...]]) -> Iterator[tuple[str, pd.Series]]:
        for name, candidates in wanted.items():
            found = list(filter(None, map(table.find, candidates)))
            if name == "label" and len(found) > 1 and not self._optional:
                raise InputError(
                    f"{table.name} has the columns {' and '.join(found)}. Name the diagnosis with --label."
                )
            if found and (name != "label" or len(found) == 1):
                yield name, read_labels(table, found[0]) if name == "label" else table.cells[found[0]]


def _session_key(text: str) -> str:
    return text.casefold().removeprefix("ses-").lstrip("0") or "0"
