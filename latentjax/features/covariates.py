"""Covariates, such as age, as the columns of a regression."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from latentjax.data.cohort import Case

# With more distinct values than this, a number is graded. Otherwise it is one of a few categories.
MOST_LEVELS = 6
# For each covariate, its categories; or if it is graded, its least and greatest value.
Coding = Mapping[str, tuple[str, ...] | tuple[float, ...]]


def values_of(cases: Sequence[Case], name: str) -> pd.Series:
    return pd.Series([case.fact(name) for case in cases], dtype=object)


def is_graded(values: pd.Series) -> bool:
    return values.nunique() > MOST_LEVELS and not any(isinstance(value, str) for value in values)


def as_categories(values: pd.Series) -> pd.Series:
    return values.map(lambda value: value if isinstance(value, str) else f"{value:g}", na_action="ignore")


def code_covariates(cases: Sequence[Case], names: Sequence[str]) -> Coding:
    columns = {name: values_of(cases, name).dropna() for name in names}
    return {
        name: (float(values.min()), float(values.max()))
        if is_graded(values)
        else tuple(sorted(set(as_categories(values))))
        for name, values in columns.items()
    }


def covariate_design(cases: Sequence[Case], coding: Coding) -> np.ndarray:
    """`[cases, columns]`, NaN where a value is missing or unknown. A graded one has its square too, and is clipped."""
    columns: list[np.ndarray] = [np.zeros((len(cases), 0))]
    for name, code in coding.items():
        values = values_of(cases, name)
        if code and not isinstance(code[0], str):
            place = np.interp(pd.to_numeric(values, errors="coerce").to_numpy(float), np.array(code), (-1, 1))
            columns += [place, place**2]
        else:
            found = pd.Index(code, dtype=object).get_indexer(as_categories(values))[:, None]
            columns.append(np.where(found < 0, np.nan, found == np.arange(1, len(code))))
    return np.column_stack(columns)
