"""BIDS folders: each session is a visit, and each file's suffix is its modality."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from latentjax.config.reading import Reading
from latentjax.data.cohort import Case, LeftOut
from latentjax.data.scans.files import children, loose, modality_name, walk
from latentjax.data.scans.layouts import Entry
from latentjax.data.tables.files import read_cells
from latentjax.data.tables.labels import fold_label, fold_sex
from latentjax.data.tables.numbers import to_number
from latentjax.errors import InputError

DEFAULT_TYPES = ("anat", "pet", "spect")
OTHER_TYPES = ("dwi", "fmap", "func", "perf")
USUAL_COLUMNS = {
    "label": ("diagnosis", "dx", "group", "label"),
    "site": ("site",),
    "sex": ("sex", "gender"),
    "age": ("age",),
}

Facts = dict[str, dict[str, str]]


def bids_root(root: Path) -> Path | None:
    """The BIDS data set or single BIDS subject at `root`, inside any wrapping folders."""
    for folder, _ in walk(root):
        if any(_is_subject(subject) for subject in _subjects(folder)):
            return folder
        if len(children(folder)[0]) != 1 or _named(folder, "sub-"):
            break
    return None


def bids_entries(root: Path, reading: Reading, optional: bool) -> tuple[list[Entry], list[LeftOut]]:
    """A case for each session. What a subject's sessions table says overrides `participants.tsv`."""
    subjects = _subjects(root)
    left_out = []
    if subjects != [root]:
        folders, files = children(root)
        left_out += [LeftOut(str(other), "not a BIDS subject") for other in folders if other not in subjects]
        left_out += loose(root, [file for file in files if file.suffix not in (".json", ".tsv")], "not a scan")
    table = root / "participants.tsv"
    people, filled = _facts(table, "participant_id", "sub-", reading, optional)
    entries = []
    for folder in subjects:
        subject = folder.resolve().name if folder == root else folder.name
        visits, also = _facts(folder / f"{subject}_sessions.tsv", "session_id", "ses-", reading, optional)
        filled |= also
        sessions = _named(folder, "ses-")
        if sessions:
            left_out += [
                LeftOut(str(other), "outside every session") for other in children(folder)[0] if other not in sessions
            ]
        for session in sessions or [folder]:
            visit = session.name if sessions else None
            facts = people.get(subject, {}) | visits.get(visit or "", {})
            sources = {}
            for found in _sources(session, reading):
                if isinstance(found, LeftOut):
                    left_out.append(found)
                else:
                    sources[found] = _modality(found)
            entries.append(Entry(_case(subject, visit, facts, left_out), session, sources))
    for role in USUAL_COLUMNS:
        if (column := getattr(reading, role)) and role not in filled and not optional:
            raise InputError(f"{table} has no column {column!r}. Add it, or correct --{role}.")
    absent = sorted(people.keys() - {entry.case.subject for entry in entries})
    return entries, left_out + [LeftOut(f"{table} ({name})", "no usable scan", name) for name in absent]


def _named(folder: Path, prefix: str) -> list[Path]:
    return [child for child in children(folder)[0] if child.name.startswith(prefix)]


def _subjects(folder: Path) -> list[Path]:
    return _named(folder, "sub-") or [folder] * folder.resolve().name.startswith("sub-")


def _is_subject(folder: Path) -> bool:
    return any(
        inner.name in DEFAULT_TYPES + OTHER_TYPES and any(map(_is_volume, files)) for inner, files in walk(folder)
    )


def _is_volume(file: Path) -> bool:
    return file.name.startswith("sub-") and file.name.endswith((".nii", ".nii.gz"))


def _modality(file: Path) -> str:
    suffix = file.name.rpartition("_")[2].partition(".")[0].lower()
    return "mri" if suffix == "t1w" else suffix


def _sources(session: Path, reading: Reading) -> Iterator[Path | LeftOut]:
    asked = set(map(modality_name, (*reading.inputs, *reading.ignore)))
    for folder, files in walk(session):
        volumes = [file for file in files if _is_volume(file)]
        others = [file for file in files if file not in volumes and file.suffix not in (".json", ".tsv")]
        yield from loose(folder, others, "not a BIDS volume")
        for file in volumes:
            if "_part-phase" in file.name:
                yield LeftOut(str(file), "a phase image")
            elif folder.name in DEFAULT_TYPES or _modality(file) in asked:
                yield file
            else:
                yield LeftOut(str(file), "neither anatomical nor PET nor SPECT, and not named by --inputs")


def _facts(path: Path, key: str, prefix: str, reading: Reading, optional: bool) -> tuple[Facts, set[str]]:
    """The label, site, sex and age in each row of a BIDS table, and which of them it has columns for."""
    if not (path.exists() or path.is_symlink()):
        return {}, set()
    cells = read_cells(path, replace(reading, subject=key, missing=(*reading.missing, "n/a")))
    columns = {str(column).lower(): column for column in cells}
    if key not in columns:
        raise InputError(f"{path} has no column {key}. BIDS requires it: add it.")
    chosen = {}
    for role, usual in USUAL_COLUMNS.items():
        names = [getattr(reading, role).lower()] if getattr(reading, role) else usual
        found = [columns[name] for name in names if name in columns]
        if role == "label" and len(found) > 1:
            if optional:
                continue
            raise InputError(f"{path} has the columns {' and '.join(found)}. Name the diagnosis with --label.")
        if found:
            chosen[role] = found[0]
    further = (name for name in (*reading.covariates, *reading.subgroups) if name.lower() not in USUAL_COLUMNS)
    chosen |= {name: columns[name.lower()] for name in further if name.lower() in columns}
    facts: Facts = {}
    for number, row in cells.iterrows():
        if pd.isna(row[columns[key]]):
            raise InputError(f"{path}, row {number}: {key} is empty. Fill it in, or remove the row.")
        name = prefix + row[columns[key]].removeprefix(prefix)
        stated = {role: row[column] for role, column in chosen.items() if pd.notna(row[column])}
        if facts.setdefault(name, stated) != stated:
            raise InputError(
                f"{path}, row {number}: {name} has an earlier row that differs. Keep one, and put what "
                "changes between visits in each subject's sessions table."
            )
    return facts, set(chosen)


def _case(subject: str, visit: str | None, facts: dict[str, str], left_out: list[LeftOut]) -> Case:
    age = None
    if "age" in facts:
        try:
            # BIDS has long written ages above 88 as 89+.
            age = float(facts["age"].removesuffix("+"))
        except ValueError:
            left_out.append(LeftOut(f"age {facts['age']!r} of {subject}", "an age that is not a number"))
    sex = fold_sex(facts["sex"]) if "sex" in facts else None
    numbers = {name: (to_number(text), text) for name, text in facts.items() if name not in USUAL_COLUMNS}
    further = {name: fold_label(text) if number is None else number for name, (number, text) in numbers.items()}
    return Case(subject, facts.get("label"), visit, site=facts.get("site"), sex=sex, age=age, facts=further)
