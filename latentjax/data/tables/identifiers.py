"""Tells columns that identify a person or a row from those that measure something.

Every rule looks at names and sets of values, never at the order of the rows.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

MAX_CATEGORIES = 30

_PERSON = (
    "subject|subj|sub|participant|patient|pat|pt|person|record|study|case|individual|respondent|proband|hospital|nhs"
)
_NUMBER = "id|identifier|no|nr|num|number|code|key|name"
_PERSON_COLUMN = re.compile(
    rf"({_PERSON})({_NUMBER})+|id({_PERSON})|[prse]?id|idno|identifier|u?subjid|seqn|mrn|naccid|g?uid|(full)?name"
)
# These also head a yes-or-no column.
_BARE_PERSON_COLUMN = re.compile("subject|subj|participant|patient|person|record|individual|proband")
_PERSONAL_NAME = re.compile("(first|last|given|family|middle|maiden|sur|fore)name|initials")
_COUNTER_COLUMN = re.compile(r"unnamed\d+|index|level0|row(names?|number|id)?|obs|no|nr")
_DETAIL_WORDS = re.compile(r"(tele)?phone|mobile|zip(code)?|postcode|ssn|dob|(birth|exam|vis|visit)?date")
_TEXT_WORDS = re.compile(
    "name|address|e?mail|comments?|notes?|remarks?|examiner|rater|doctor|clinician|physician|interviewer"
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d\d(\d\d)?|(19|20)\d\d[01]\d[0-3]\d"
    rf"|\d\d?[-. ]*{_MONTH}[-. ]*\d+|{_MONTH}\.? \d\d?,? \d+)([ T]\d.*)?",
    re.IGNORECASE,
)
_SERIAL_DAYS = (36526, 49310)  # 2000 to 2035, as a spreadsheet counts days.
_CODE = re.compile(r"[^\W\d]+[-_ ]?\d[\w-]*|\d+[-_]\d{2,}")


def why_identifying(name: str, values: pd.Series, people: pd.Series) -> str | None:
    """Why a column must never be a feature. `values` are numbers or folded text; `people` own the rows."""
    if _names_person(name, values) or _PERSONAL_NAME.fullmatch("".join(_words(name))):
        return "an identifier"
    if _is_text(values):
        if _are_dates(values):
            return "dates"
        holders = _held(values, people).value_counts()
        if holders.sum() > 2 and 2 * (holders == 1).sum() > holders.sum():
            return "an identifier or free text: most values belong to one person"
    return None


def why_suspect(name: str, values: pd.Series, texts: pd.Series, people: pd.Series) -> str | None:
    """Why a column is not a feature unless the user asks for it. `texts` are its cells as written."""
    words = _words(name)
    if _COUNTER_COLUMN.fullmatch("".join(words)):
        return "an index, or a column without a name"
    if words[-1:] == ["id"]:
        return "an identifier"
    detail = any(map(_DETAIL_WORDS.fullmatch, words))
    if _is_text(values):
        holders = _held(values, people).value_counts()
        if detail or any(map(_TEXT_WORDS.fullmatch, words)):
            return "personal details or notes"
        if len(holders) > MAX_CATEGORIES:
            return f"text with more than {MAX_CATEGORIES} values"
        return "free text" if (holders == 1).sum() > max(2, len(holders) / 2) else None
    # `mmse_date` is a score of 0 or 1.
    if detail and values.median() >= 1000:
        return "dates or personal details"
    if not _are_whole(values):
        return None
    if _are_dates(texts) or (values.nunique() >= 8 and values.dropna().between(*_SERIAL_DAYS).all()):
        return "dates"
    held = _held(values, people)
    return "a counter or an identifier" if held.is_unique and _are_serial(held.to_numpy()) else None


def repeats_people(name: str, values: pd.Series, labels: pd.Series) -> bool:
    """Whether the column seems to name people who have several rows."""
    sizes = values.value_counts()
    if len(sizes) < 2 or sizes.max() < 2:
        return False
    if _names_person(name, values):
        return True
    if len(sizes) < 10 or sizes.median() < 2:
        return False
    if _is_text(values):
        codes = len(sizes) > max(MAX_CATEGORIES, sizes.sum() / 10) and _most(_CODE, sizes.index)
        return codes or _fixes_label(values, labels)
    if not (_are_whole(values) and _fixes_label(values, labels)):
        return False
    # So does a score that the label was cut from, but then the groups are uneven and the classes are ranges.
    classes = labels.groupby(values).first().dropna()
    even = sizes.value_counts(normalize=True).iloc[0] >= 0.8
    return even or (classes != classes.shift()).sum() > 2 * classes.nunique()


def people_inside(values: pd.Series, labels: pd.Series) -> str | None:
    """A person who is hidden in the names of recordings, as `s01` is in `s01_1` and `s01_2`."""
    if not _is_text(values) or values.nunique() < 20:
        return None
    stems = values.str.extract(r"^(.*\d)[-_. ][a-z]*-?\d+$", expand=False)
    return stems.min() if 10 <= stems.nunique() <= len(stems) / 2 and _fixes_label(stems, labels) else None


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _names_person(name: str, values: pd.Series) -> bool:
    key = "".join(_words(name))
    return bool(_PERSON_COLUMN.fullmatch(key) or (_BARE_PERSON_COLUMN.fullmatch(key) and values.nunique() > 2))


def _is_text(values: pd.Series) -> bool:
    return values.dtype != "float64"


def _are_whole(values: pd.Series) -> bool:
    return not (values.to_numpy() % 1 > 0).any()


def _most(pattern: re.Pattern[str], texts: Iterable[str]) -> bool:
    matches = [pattern.fullmatch(text) is not None for text in texts]
    return 2 * sum(matches) > len(matches)


def _are_dates(texts: pd.Series) -> bool:
    return _most(_DATE, texts.dropna().unique())


def _held(values: pd.Series, people: pd.Series) -> pd.Series:
    """Each value once for each person who has it."""
    return pd.DataFrame({"value": values, "person": people}).dropna().drop_duplicates()["value"]


def _are_serial(distinct: np.ndarray) -> bool:
    """Whether whole numbers with no tie are too dense, or too long, to be measurements."""
    if len(distinct) < 8:
        return False
    gaps = np.diff(np.sort(distinct))
    # Measurements this dense would avoid a tie with a chance of about exp(-n / (2 gap)).
    return gaps.max() == 1 or len(distinct) / (2 * np.median(gaps)) >= 10 or distinct.min() >= 1e8


def _fixes_label(groups: pd.Series, labels: pd.Series) -> bool:
    """Whether the rows of every group share a label, far beyond chance."""
    rows = pd.DataFrame({"group": groups, "label": labels}).dropna()
    if rows.empty or len(rows.drop_duplicates()) > rows["group"].nunique():
        return False
    shares = rows["label"].value_counts(normalize=True).to_numpy()
    sizes = rows["group"].value_counts().to_numpy()
    return np.logaddexp.reduce(np.outer(sizes, np.log(shares)), axis=1).sum() < np.log(1e-6)
