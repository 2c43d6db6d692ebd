"""Reading whatever `--data` names."""

import logging
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from latentjax.config.reading import Reading
from latentjax.data.arrays import Arrays, read_arrays
from latentjax.data.cohort import Cohort
from latentjax.errors import InputError
from latentjax.runtime.outputs import PathLike

Data: TypeAlias = PathLike | pd.DataFrame | np.ndarray | tuple
# What `as_data` makes of it.
Source: TypeAlias = PathLike | pd.DataFrame | Arrays

log = logging.getLogger(__name__)


def as_data(data: Any, options: dict[str, Any]) -> Source:
    """What a function was given as `data`. An array takes its `label` and `groups` out of `options`."""
    if isinstance(data, str | os.PathLike | pd.DataFrame):
        if "groups" in options:
            raise InputError("groups goes with an array. In a table, name the column of people with subject.")
        return data
    parts = data if isinstance(data, tuple) else (data,)
    if not 1 <= len(parts) <= 3 or not (isinstance(parts[0], list) or hasattr(parts[0], "__array__")):
        raise InputError(f"data must be a path, a DataFrame, an array or (array, labels, groups), not {data!r:.100}.")
    given = Arrays(*parts)
    given = Arrays(given.values, options.pop("label", given.labels), options.pop("groups", given.groups))
    if unused := sorted(set(options) & {field.name for field in fields(Reading)} - {"trust"}):
        raise InputError(f"{unused[0]} is for a table or a folder, and does not go with an array.")
    return given


def read_cohort(data: Source, reading: Reading, columns: Mapping[str, bool] | None = None) -> Cohort:
    """A folder of scans or a table. `columns` are a stored model's scores, each True if it is text."""
    if isinstance(data, Arrays):
        return read_arrays(data, columns)
    if not isinstance(data, pd.DataFrame) and not Path(data).exists():
        raise InputError(f"{data} does not exist. --data takes a folder of scans or a table.")
    if isinstance(data, pd.DataFrame) or Path(data).is_file():
        from latentjax.data.tables.cohorts import read_table

        cohort = read_table(data if isinstance(data, pd.DataFrame) else Path(data), reading, columns)
    elif columns:
        raise InputError(f"{data} is a folder, but the model reads scores. Give a table.")
    else:
        from latentjax.data.scans.folders import read_folder

        cohort = read_folder(Path(data), reading, optional_inputs=columns is not None)
    return cohort


def warn_of_left_out(cohort: Cohort) -> None:
    """Nobody is dropped in silence."""
    for item in cohort.left_out:
        if item.subject is not None:
            log.warning("Subject %s is left out: %s", item.subject, item.why)
    for case in cohort.cases:
        for modality, series, why in case.unaligned:
            log.warning("The %s of subject %s (%s) is not used, as %s.", modality, case.name, series.name, why)
    if others := [item.what for item in cohort.left_out if item.subject is None]:
        some = ", ".join(others[:3]) + (f" and {len(others) - 3} more" if len(others) > 3 else "")
        log.warning("Not used: %s. latentjax inspect says why.", some)
