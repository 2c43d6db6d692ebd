"""When a visit took place, as far as its name says so beyond doubt."""

import datetime
import re
from contextlib import suppress

from latentjax.data.tables.numbers import to_number

_NUMBERED = re.compile(r"(?:ses[-_])?([a-z]*)[-_ ]*(\d+(?:\.\d+)?)[-_ ]*([a-z]*)")
_FIRST = re.compile(r"(?:ses[-_])?(?:bl|base(?:line)?|initial)")


def visit_times(names: list[str]) -> list[float] | None:
    """The time of each of one person's visits, or None if their order is in any doubt, as for `pre` and `post`.

    Visits may be numbers, ISO dates (in years), or numbers in one wording, such as `m06` and `m12`, after a baseline.
    """
    read = [_read(name.strip().casefold()) for name in names]
    scales = {one and one[0] for one in read}
    if None in scales or len(scales - {"first"}) > 1 or {"first", "date"} <= scales:
        return None
    times = [one[1] for one in read if one]
    return times if len(set(times)) == len(times) and ("first" not in scales or min(times) == 0) else None


def _read(name: str) -> tuple[str, float] | None:
    """A scale, and a time on it."""
    if _FIRST.fullmatch(name):
        return "first", 0.0
    with suppress(ValueError):
        return "date", datetime.datetime.fromisoformat(name.removeprefix("ses-").upper()).toordinal() / 365.25
    if (number := to_number(name)) is not None:
        return "number", number
    return (f"{match[1]} {match[3]}", float(match[2])) if (match := _NUMBERED.fullmatch(name)) else None
