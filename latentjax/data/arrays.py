"""A cohort from arrays, such as a user's own embeddings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentjax.data.cohort import Case, Cohort
from latentjax.errors import InputError, name_some


class Arrays(NamedTuple):
    """`values` is `[rows, features]`, or `[rows, several, features]`. `groups` names each row's person."""

    values: Any
    labels: Any = None
    groups: Any = None


def read_arrays(data: Arrays, columns: Mapping[str, bool] | None) -> Cohort:
    """A case for each person, in the order of their first rows. `columns` are those of a stored model."""
    try:
        values = np.asarray(data.values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"An array of data must hold numbers, in rows of one length ({error}).") from None
    if values.ndim not in (2, 3) or not values.size:
        raise InputError(f"Data must be [rows, features] or [rows, several, features], but has shape {values.shape}.")
    if (abs(values) > np.finfo(np.float32).max).any():
        raise InputError("The data holds infinite or huge values. Use NaN for a value that is missing.")
    # A name such as 001/768 sorts in order, and is found only in arrays of the same width.
    names = [
        f"{at}/{width}".zfill(2 * len(str(width)) + 1) for width in values.shape[-1:] for at in range(1, width + 1)
    ]
    if columns is not None and not (columns and set(columns) <= set(names)):
        raise InputError(f"The model was not trained on arrays of {len(names)} features. Give data like its own.")
    labels = _texts("label", data.labels, len(values))
    subjects = _texts("groups", np.arange(1, len(values) + 1) if data.groups is None else data.groups, len(values))
    if subjects.isna().any():
        raise InputError(f"groups names nobody for row {subjects.isna().argmax() + 1}. Give every row its person.")
    if len(mixed := (counts := labels.groupby(subjects).nunique()).index[counts > 1]):
        raise InputError(f"Some people have several labels ({name_some(list(mixed))}). Use a table, with visits.")
    several = values.size // (len(values) * len(names))
    owners, people = pd.factorize(subjects.repeat(several))
    order, ends = np.argsort(owners, kind="stable"), np.cumsum([0, *np.bincount(owners)]).tolist()
    known = labels.groupby(subjects).first().dropna().to_dict()
    cases = [Case(name, known.get(name), rows=tuple(range(*ends[at : at + 2]))) for at, name in enumerate(people)]
    scores = pd.DataFrame(values.reshape(-1, len(names))[order], columns=names)
    return Cohort(tuple(cases), scores[list(columns or names)], identified=data.groups is not None, row_numbers=order)


def _texts(name: str, values: Any, rows: int) -> pd.Series:
    """Whole numbers read the same whatever their type, as they do in a table."""
    values = np.full(rows, None) if values is None else np.asarray(values, object)
    if values.shape != (rows,):
        raise InputError(f"With an array, {name} must have a value for each of its {rows} rows, not {values!r:.60}.")
    return pd.Series(values).astype("str").str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
