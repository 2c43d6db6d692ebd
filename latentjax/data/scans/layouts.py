"""The paths of a study's folder as labels, subjects, visits and modalities, by a pattern that is stated or guessed."""

import datetime
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from latentjax.data.cohort import Case, LeftOut
from latentjax.data.scans.descriptions import folder_modality
from latentjax.data.scans.files import SCAN_ENDING, children, is_document, loose, modality_name
from latentjax.errors import InputError

FIELDS = ("label", "site", "subject", "visit", "modality")
OUTSIDE = "outside the layout"
_DATE = re.compile(r"(?:ses-)?((?:19[89]|20\d)\d)([-_.]?)(\d\d)\2(\d\d)(?:[-_ T]\d[\d_.:-]*)?")
_DAY_FIRST = re.compile(r"\d\d[-_.]\d\d[-_.](19|20)\d\d")


class Source(NamedTuple):
    """A folder or file of scans. Without a `modality`, each series in it says its own."""

    path: Path
    modality: str | None
    description: str = ""
    date: datetime.date | None = None


@dataclass(frozen=True)
class Entry:
    """A case before its scans are read. If its sources have dates, it may turn out to be several visits."""

    case: Case
    folder: Path
    sources: list[Source]


def date_of(name: str) -> datetime.date | None:
    """Only with the year first, as in the LONI archive's `2031-01-11_09_30_00.0`."""
    with suppress(ValueError):
        if match := _DATE.fullmatch(name):
            return datetime.date(int(match[1]), int(match[3]), int(match[4]))
    return None


def is_date(name: str) -> bool:
    return bool(date_of(name) or _DAY_FIRST.fullmatch(name))


def parse_layout(layout: str) -> list[re.Pattern[str]]:
    """An expression for each level of a pattern such as `{label}/{subject}_{visit}.nii.gz`."""
    layout = re.sub(r"<(\w+)>", r"{\1}", layout.replace("\\", "/").strip("/")).replace("{date}", "{visit}")
    names = re.findall(r"\{(.*?)\}", layout)
    if "subject" not in names or set(names) - set(FIELDS) or len(set(names)) < len(names):
        known = ", ".join(f"{{{name}}}" for name in FIELDS)
        raise InputError(f"--layout is {layout!r}. It needs {{subject}}, and may have each of {known} once, and *.")

    def expression(part: str) -> str:
        return ".*" if part == "*" else f"(?P<{part[1:-1]}>.+)" if part[:1] == "{" else re.escape(part)

    levels = ("".join(map(expression, re.split(r"(\{\w+\}|\*)", level))) for level in layout.split("/"))
    return [re.compile(level, re.IGNORECASE) for level in levels]


def folder_entries(
    root: Path, levels: Sequence[re.Pattern[str]], named: Collection[str]
) -> tuple[list[Entry], list[LeftOut]]:
    """What lies under `root` by these `levels`, and what does not fit them. `named` are modalities that flags name."""
    entries: dict[tuple, Entry] = {}
    left_out = []
    for found in _match(root, levels, {}):
        if isinstance(found, LeftOut):
            left_out.append(found)
            continue
        path, fields, whole = found
        subject, date = fields.get("subject", root.resolve().name), date_of(fields.get("visit", ""))
        case = Case(subject, fields.get("label"), None if date else fields.get("visit"), site=fields.get("site"))
        # Other fields, such as a split into train and test, must not make one person two.
        entry = entries.setdefault((case.subject, case.label, case.visit, case.site), Entry(case, path, []))
        if whole:
            # A description with dates below it, or in a file's name, is seldom one that a person chose.
            name, from_archive = (
                fields.get("modality", ""),
                path.is_file() or (bool(date) and list(fields)[-1] == "visit"),
            )
            modality = folder_modality(name, named, from_archive) if name else None
            entry.sources.append(Source(path, modality, name * (modality != modality_name(name)), date))
    # A subject's own folder stands for them only where nothing was found in it.
    found_in = {entry.case.subject for entry in entries.values() if entry.sources}
    return [entry for entry in entries.values() if entry.sources or entry.case.subject not in found_in], left_out


def _match(
    folder: Path, levels: Sequence[re.Pattern[str]], fields: dict[str, str]
) -> Iterator[tuple[Path, dict[str, str], bool] | LeftOut]:
    """Each path that fits all the `levels`, and each folder on the way that has a subject, with its fields."""
    if "subject" in fields or not levels:
        yield folder, fields, not levels
    if not levels:
        return
    folders, files = children(folder)
    # Beside folders, a loose file is no subject or modality of its own, unless the pattern spells out its ending.
    spelt_out = "\\." in levels[0].pattern
    scans = [file for file in files if not is_document(file)] if len(levels) == 1 and (spelt_out or not folders) else []
    unused = [file for file in files if file not in scans]
    for path in (*folders, *scans):
        names = (SCAN_ENDING.sub("", path.name), path.name) if path in scans else (path.name,)
        if match := next(filter(None, map(levels[0].fullmatch, names)), None):
            yield from _match(
                path, levels[1:], fields | {name: text.strip() for name, text in match.groupdict().items() if text}
            )
        elif path in scans:
            unused.append(path)
        else:
            yield LeftOut(str(path), OUTSIDE)
    yield from loose(folder, unused, OUTSIDE)
