"""Reading whatever `--data` names."""

import logging
import os
from collections.abc import Collection, Mapping
from contextlib import nullcontext, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from latentjax.config.options import take_options
from latentjax.config.reading import Folder, Placing, Reading
from latentjax.data.arrays import Arrays, read_arrays
from latentjax.data.cohort import Cohort
from latentjax.data.tables.cohorts import read_table
from latentjax.data.tables.files import idle_flags
from latentjax.errors import InputError, name_some
from latentjax.runtime.outputs import PathLike

Data: TypeAlias = PathLike | pd.DataFrame | np.ndarray | tuple
# What `as_data` makes of it.
Source: TypeAlias = PathLike | pd.DataFrame | Arrays | Folder
FOR_TABLES = (
    "label",
    "subject",
    "visit",
    "site",
    "sex",
    "age",
    "missing",
    "bounds",
    "categorical",
    "sheet",
    "decimal",
    "encoding",
)
FOR_BIDS = ("label", "visit", "site", "sex", "age", "missing", "encoding")
FOR_SCANS = ("series", "skip_series", "kinds", "slice_range", "triplets", "striatal", "dat_slab")

log = logging.getLogger(__name__)


def as_data(data: Any, options: dict[str, Any]) -> Source:
    """A function's `data`. A folder takes its `Placing` out of `options`, and an array its labels and groups."""
    placing = {name: value for name, value in take_options(options, Placing).items() if value is not None}
    if isinstance(data, Folder):
        return data
    if isinstance(data, str | os.PathLike) and os.path.isdir(data):
        labels = placing.pop("labels") if isinstance(placing.get("labels"), pd.DataFrame) else None
        own = Placing(**placing)
        if labels is None and own.labels is None and (idle := sorted({"date", "date_window"} & set(placing))):
            raise InputError(f"--{idle[0]} matches scans to the rows of --labels. Give that table, or leave it out.")
        return Folder(
            Path(data),
            own.labels and Path(own.labels) if labels is None else labels,
            own.layout,
            own.date,
            own.date_window,
        )
    if placing and not (isinstance(data, str | os.PathLike) and not os.path.exists(data)):
        raise InputError(f"--{min(placing)} is for a folder of scans, and --data is none. Leave it out.")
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


def read_cohort(
    data: Source,
    reading: Reading,
    columns: Mapping[str, bool] | None = None,
    *,
    classes: Collection[str] = (),
    given: Collection[str] | None = None,
    tolerant: bool = False,
) -> Cohort:
    """A folder of scans or a table.

    Args:
        columns: A stored model's scores, each True if it is text. `classes` are that model's too.
        given: The fields of `reading` that the user set for this data, each of which must bear on it.
        tolerant: Whether a damaged scan is only a fault of its case.
    """
    if isinstance(data, Arrays):
        return read_arrays(data, columns)
    if given is None:
        given = [field.name for field in fields(Reading) if getattr(reading, field.name) != field.default]
    if isinstance(data, str | os.PathLike) and not os.path.isfile(data):
        if not os.path.isdir(data):
            raise InputError(f"{data} does not exist. --data takes a folder of scans or a table.")
        data = Folder(Path(data))
    if isinstance(data, Folder):
        cohort = _read_folder(data, reading, columns, None if columns is None else classes, given, tolerant)
    else:
        source = data if isinstance(data, pd.DataFrame) else Path(data)
        _refuse_idle(given, idle_flags(source), "this kind of table. Leave it out")
        _refuse_idle(given, FOR_SCANS * (not reading.images), "a table without --images. Leave it out")
        cohort = read_table(source, reading, columns, tolerant)
    if not cohort.modalities:
        return cohort
    from latentjax.data.scans.kinds import of_one_kind
    from latentjax.data.scans.series import check_choices

    if columns is None:
        check_choices(cohort, reading)
    return of_one_kind(cohort, reading.kinds, reading.striatal, learning=columns is None)


def _read_folder(
    folder: Folder,
    reading: Reading,
    columns: Mapping[str, bool] | None,
    classes: Collection[str] | None,
    given: Collection[str],
    tolerant: bool,
) -> Cohort:
    # These are slow to import, and tables need none of them.
    from latentjax.data.joining import join_table, table_beside
    from latentjax.data.scans.bids import bids_root
    from latentjax.data.scans.folders import read_folder

    _refuse_idle(given, ("images",), "a folder. Give the table of paths as --data")
    if folder.labels is not None:
        _refuse_idle(given, idle_flags(folder.labels), "this kind of table. Leave it out")
        return join_table(folder, reading, columns, classes, tolerant)
    if columns:
        raise InputError(
            f"{folder.path} is a folder, but the model reads scores. Give them with --labels, or give a table."
        )
    is_bids = not folder.layout and bids_root(folder.path) is not None
    cohort = read_folder(folder.path, reading, layout=folder.layout, classes=classes, tolerant=tolerant)
    if not is_bids and not cohort.classes and not tolerant and (table := table_beside(folder.path, reading)):
        # Without labels in its folders, a download is labelled by its own table if that fits. Prediction needs none.
        with suppress(InputError) if classes is not None and "label" not in given else nullcontext():
            cohort = join_table(folder._replace(labels=table), reading, columns, classes, tolerant, scores=False)
            log.warning("The labels come from %s. To use its scores too, give it as --labels.", table)
            return cohort
    idle = set(FOR_TABLES) - set(FOR_BIDS * is_bids)
    _refuse_idle(
        given, idle, "a folder without a table. Join one with --labels, or give a table of paths with --images"
    )
    return cohort


def _refuse_idle(given: Collection[str], idle: Collection[str], where: str) -> None:
    if names := [name for name in given if name in idle]:
        raise InputError(f"--{names[0]} has no effect on {where}.")


def warn_of_left_out(cohort: Cohort) -> None:
    """Nobody is dropped in silence."""
    people: dict[str, list[str]] = {}
    for item in (item for item in cohort.left_out if item.subject is not None):
        people.setdefault(item.why, []).append(str(item.subject))
    for why, names in people.items():
        who = f"Subject {names[0]} is" if len(names) == 1 else f"{len(names)} subjects ({name_some(names)}) are"
        log.warning("%s left out: %s", who, why)
    for case in cohort.cases:
        for modality, series, why in case.unaligned:
            log.warning("The %s of subject %s (%s) is not used, as %s.", modality, case.name, series.name, why)
    if others := [item.what for item in cohort.left_out if item.subject is None and not item.asked]:
        some = ", ".join(others[:3]) + (f" and {len(others) - 3} more" if len(others) > 3 else "")
        log.warning("Not used: %s. latentjax inspect says why.", some)
