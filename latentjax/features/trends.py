"""Rates of change over a person's visits. An earlier visit informs a later one, and never the reverse."""

import datetime
import re
from collections import defaultdict
from contextlib import suppress

import numpy as np

from latentjax.data.cohort import Cohort
from latentjax.data.tables.numbers import to_number

BASELINE, DATE = "baseline", "date"
_NUMBERED = re.compile(r"([a-z]*)[-_ ]*(\d+(?:\.\d+)?)[-_ ]*([a-z]*)")


def trends_so_far(cohort: Cohort, values: np.ndarray) -> np.ndarray:
    """For `values` `[cases, scores]`: each score's least-squares slope over the case and that person's earlier ones.

    Only visits on one scale are compared, and a baseline is time 0 on any but dates. It is NaN until two have it.
    """
    trends = np.full(values.shape, np.nan)
    visits: dict[tuple[str, str], list[tuple[float, int]]] = defaultdict(list)
    for at, case in enumerate(cohort.cases if values.size else ()):
        if case.visit and (when := visit_time(case.visit)):
            visits[case.subject, when[0]].append((when[1], at))
    for (subject, scale), own in visits.items():
        baseline = visits.get((subject, BASELINE), []) if scale not in (BASELINE, DATE) else []
        times, cases = map(np.array, zip(*sorted(own + baseline), strict=True))
        known, time, y = ~np.isnan(values[cases]), times[:, None] - times[0], np.nan_to_num(values[cases])
        count, t, tt, total, ty = (np.cumsum(known * each, axis=0) for each in (1, time, time**2, y, time * y))
        slopes = (count * ty - t * total) / np.where(count * tt - t**2 > 1e-9 * count * tt, count * tt - t**2, np.nan)
        mine = np.isin(cases, [at for _, at in own])
        trends[cases[mine]] = slopes[mine]
    return trends


def visit_time(name: str) -> tuple[str, float] | None:
    """A scale and a time on it, for a number, an ISO date, a wording such as `m06`, or a baseline.

    Any other name, such as `pre` or `post`, has no known place in the order.
    """
    name = name.strip().casefold().removeprefix("ses-")
    if name in ("bl", "base", BASELINE):
        return BASELINE, 0.0
    with suppress(ValueError):
        return DATE, datetime.datetime.fromisoformat(name.upper()).toordinal() / 365.25
    if (number := to_number(name)) is not None:
        return "number", number
    return (f"{match[1]}#{match[3]}", float(match[2])) if (match := _NUMBERED.fullmatch(name)) else None
