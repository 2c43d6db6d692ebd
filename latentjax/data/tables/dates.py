"""Dates as people and programs write them."""

import datetime
import re
from collections.abc import Sequence

import pandas as pd

from latentjax.errors import InputError

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY, _YEAR, _GAP = r"\d\d?(st|nd|rd|th)?", r"(19|20)\d\d", r"[-./, ]+"
_IN_NUMBERS = r"(\d\d?)([-/.])(\d\d?)\2(\d\d(?:\d\d)?)"
DATE = re.compile(
    rf"([a-z]+,? )?({_IN_NUMBERS}".replace(r"\2", r"\4")
    + rf"|\d{{4}}[-/.年]\d\d?[-/.月]\d\d?日?|{_YEAR}[01]\d[0-3]\d|{_YEAR}[-/][01]\d|[01]?\d[-/]{_YEAR}"
    + rf"|{_DAY}[-. /]*(of )?{_MONTH}[-., /]*\d+|{_MONTH}{_GAP}({_DAY}{_GAP})?\d\d(\d\d)?"
    + rf"|{_YEAR}{_GAP}{_MONTH}({_GAP}{_DAY})?"
    + rf"|{_DAY}{_GAP}(de )?[^\W\d]{{3,}}{_GAP}(de )?{_YEAR})([ T:_,]+\d.*)?",
    re.IGNORECASE,
)
# 2000 to 2035, as a spreadsheet counts days.
SERIAL_DAYS, SERIAL_START = (36526, 49310), datetime.date(1899, 12, 30)


def read_dates(texts: Sequence[str | None], place: str) -> list[list[datetime.date | None]]:
    """Each way in which all of `texts` are dates: with the month first, the day first, or both."""
    readings = []
    for day_first in (False, True):
        try:
            readings.append([_date(text := one, day_first) if one else None for one in texts])
        except (ValueError, OverflowError):
            continue
    if not readings:
        raise InputError(f"{place}: {text!r} is not a date like the others. Write dates as 2031-01-31.")
    return readings


def _date(text: str, day_first: bool) -> datetime.date:
    if match := re.match(rf"{_IN_NUMBERS}(?!\d)", text):
        year = "%Y" if len(match[4]) == 4 else "%y"
        return datetime.datetime.strptime(
            " ".join(match.group(1, 3, 4)), f"{'%d %m' if day_first else '%m %d'} {year}"
        ).date()
    if re.fullmatch(r"\d{5}(\.\d+)?", text):
        return SERIAL_START + datetime.timedelta(int(float(text)))
    if not DATE.fullmatch(text):
        raise ValueError
    return pd.Timestamp(re.sub(r"(?<=\d{4}):.*", "", text)).date()
