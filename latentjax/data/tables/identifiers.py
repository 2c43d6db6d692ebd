"""Personal details, dates and free text, which a model must not store. `checks` finds record numbers by value."""

import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from latentjax.data.tables.dates import DATE, SERIAL_DAYS

MAX_CATEGORIES = 30

_PERSON = (
    "subject|subj|sub|participant|patient|pat|pt|person|record|study|case|individual|respondent|proband|hospital|nhs"
)
_NUMBER = "id|identifier|no|nr|num|number|code|key|name"
_PERSON_COLUMN = re.compile(
    rf"({_PERSON})({_NUMBER})+|id({_PERSON})|[prse]?id|idno|identifier|u?subjid|seqn|mrn|naccid|patno|g?uid|(full)?name"
)
# These also head a yes-or-no column.
_BARE_PERSON_COLUMN = re.compile("subject|subj|participant|patient|person|record|individual|proband")
_PERSONAL_NAME = re.compile("(first|last|given|family|middle|maiden|sur|fore)name|initials")
_DETAIL_WORDS = re.compile(r"(tele)?phone|mobile|zip(code)?|postcode|ssn|dob|(birth|exam|vis|visit)?date")
_TEXT_WORDS = re.compile(
    "name|address|e?mail|comments?|notes?|remarks?|examiner|rater|doctor|clinician|physician|interviewer"
)
# What REDCap, the LONI archive and survey tools add about the record itself.
_BOOKKEEPING = re.compile(
    r"redcap\w*|repeat(instrument|instance)|eventname|dataaccessgroup|\w*timestamp|updatestamp|viscode\d?|eventid|pagname|recid"
    r"|(image|img|scan|series|loni)(data)?(u?id|no|nr|num|number)|formstatus|downloaded|colprot|origprot|responseid"
)
_FORM_STATES = {"complete", "incomplete", "unverified"}
# In the LONI archive's list of images, these describe the file.
_OF_IMAGES = {"modality", "description", "type", "format", "visit"}
_TIME_WORDS = re.compile(r"\w*date|days?|dt|datum|fecha|visit|seen|time|when")


def why_identifying(name: str, values: pd.Series, people: pd.Series) -> str | None:
    """Why a column must never be a feature. `values` are numbers or folded text; `people` own the rows."""
    if names_person(name, values) or _PERSONAL_NAME.fullmatch("".join(_words(name))):
        return "an identifier"
    if _is_text(values):
        if holds_dates(values):
            return "dates"
        holders = _held(values, people).value_counts()
        if holders.sum() > 2 and 2 * (holders == 1).sum() > holders.sum():
            return "an identifier or free text: most values belong to one person"
    return None


def is_bookkeeping(name: str, values: pd.Series, others: Collection[str]) -> bool:
    """`others` are the table's columns, in lower case."""
    if _BOOKKEEPING.fullmatch(key := "".join(_words(name))) or (key in _OF_IMAGES and "image data id" in others):
        return True
    if not key.startswith("complete") and not key.endswith("complete"):
        return False
    # REDCap numbers a form's states 0, 1 and 2. A yes-or-no column, such as a complete resection, has no 2.
    states = set(values.dropna())
    numbered = states <= {0, 1, 2} and (2 in states or any(other.startswith("redcap_") for other in others))
    return numbered or (
        states <= _FORM_STATES and (key == "complete" or name.endswith("_complete") or "complete?" in name.lower())
    )


def why_suspect(name: str, values: pd.Series, texts: pd.Series, people: pd.Series) -> str | None:
    """Why a column is not a feature unless the user asks for it. `texts` are its cells as written."""
    words = _words(name)
    if re.fullmatch(r"Unnamed: \d+", name):
        return "a column without a name"
    # A score such as `odour_id` has ties, and an identifier has next to none.
    if words[-1:] == ["id"] and (held := _held(values, people)).nunique() > 0.9 * len(held):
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
    distinct = np.unique(values.to_numpy()[~np.isnan(values.to_numpy())])
    days = len(distinct) >= 8 and SERIAL_DAYS[0] <= distinct[0] and distinct[-1] <= SERIAL_DAYS[1]
    # A volume can lie in that range too. Dates say so in their name, or keep clear of weekends.
    days = days and (
        any(map(_TIME_WORDS.fullmatch, words)) or (len(distinct) >= 20 and np.mean(distinct % 7 < 2) < 0.03)
    )
    # The only dates that read as numbers are eight digits long.
    if days or (distinct.max(initial=0) >= 1e7 and holds_dates(texts)):
        return "dates"
    return None


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def names_person(name: str, values: pd.Series) -> bool:
    """By its heading, for identifiers that are too few or too scattered to be told by their values."""
    key = "".join(_words(name))
    return bool(_PERSON_COLUMN.fullmatch(key) or (_BARE_PERSON_COLUMN.fullmatch(key) and values.nunique() > 2))


def _is_text(values: pd.Series) -> bool:
    return values.dtype != "float64"


def _are_whole(values: pd.Series) -> bool:
    return not (values.to_numpy() % 1 > 0).any()


def _most(pattern: re.Pattern[str], texts: Iterable[str]) -> bool:
    matches = [pattern.fullmatch(text) is not None for text in texts]
    return 2 * sum(matches) > len(matches)


def holds_dates(texts: pd.Series) -> bool:
    return _most(DATE, texts.dropna().unique())


def _held(values: pd.Series, people: pd.Series) -> pd.Series:
    """Each value once for each person who has it."""
    return pd.DataFrame({"value": values, "person": people}).dropna().drop_duplicates()["value"]
