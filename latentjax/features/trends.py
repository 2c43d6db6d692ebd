"""Rates of change over a person's visits. An earlier visit informs a later one, and never the reverse."""

from collections import defaultdict

import numpy as np

from latentjax.data.cohort import Cohort
from latentjax.data.visits import visit_times


def trends_so_far(cohort: Cohort, values: np.ndarray) -> np.ndarray:
    """For `values` `[cases, scores]`: each score's least-squares slope over the case and that person's earlier ones.

    It is NaN until two visits have the score, and wherever the order of the person's visits is in doubt.
    """
    trends, visits = np.full(values.shape, np.nan), defaultdict(list)
    for at, case in enumerate(cohort.cases if values.size else ()):
        if case.visit is not None:
            visits[case.subject].append(at)
    for own in visits.values():
        if len(own) < 2 or (times := visit_times([cohort.cases[at].visit or "" for at in own])) is None:
            continue
        cases = np.array(own)[np.argsort(times)]
        known, time, y = ~np.isnan(values[cases]), np.sort(times)[:, None] - min(times), np.nan_to_num(values[cases])
        count, t, tt, total, ty = (np.cumsum(known * each, axis=0) for each in (1, time, time**2, y, time * y))
        trends[cases] = (count * ty - t * total) / np.where(count > 1, count * tt - t**2, np.nan)
    return trends
