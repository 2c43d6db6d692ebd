"""Reading whatever `--data` names."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from latentjax.data.cohort import Cohort
from latentjax.errors import InputError
from latentjax.outputs import PathLike
from latentjax.reading import Reading

Data: TypeAlias = PathLike | pd.DataFrame

log = logging.getLogger(__name__)


def read_cohort(data: Data, reading: Reading, columns: Mapping[str, bool] | None = None) -> Cohort:
    """A folder of scans or a table. `columns` are a stored model's scores, each True if it is text."""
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
    if others := [item.what for item in cohort.left_out if item.subject is None]:
        some = ", ".join(others[:3]) + (f" and {len(others) - 3} more" if len(others) > 3 else "")
        log.warning("Not used: %s. latentjax inspect says why.", some)
