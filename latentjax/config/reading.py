"""How files become a cohort. A model stores these choices and applies them to new data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from latentjax.config.options import Options, option

# The word that `--trust` takes for the subjects, as they may have no column.
SUBJECTS = "subjects"
# These decide what the network sees, so new data is read with the model's own.
FIXED_BY_MODEL = ("inputs", "ignore", "triplets", "categorical")


@dataclass(frozen=True)
class Reading(Options):
    """Options for reading a folder or a table."""

    label: str | None = option(None, "Column that holds the diagnosis.")
    subject: str | None = option(None, "Column that names the person. Without it, each row is a person.")
    visit: str | None = option(None, "Column that names the visit.")
    site: str | None = option(None, "Column that names the site. Default: one called site or centre.")
    sex: str | None = option(None, "Column that holds sex. Default: one called sex or gender.")
    age: str | None = option(None, "Column that holds age. Default: one called age.")
    covariates: tuple[str, ...] = option((), "Confounders, such as age,sex,education. Shows what the inputs add.")
    subgroups: tuple[str, ...] = option((), "Columns by which to break the figures down, beside sex, age and site.")
    inputs: tuple[str, ...] = option((), "Modalities or columns to use. Default: all.")
    ignore: tuple[str, ...] = option((), "Modalities or columns to leave out.")
    trust: tuple[str, ...] = option(
        (), "Columns to use as they are, though a check doubts them. The word subjects: all are different people."
    )
    images: tuple[str, ...] = option((), "Columns that hold paths to scans, relative to the table.")
    missing: tuple[str, ...] = option((), "Codes that mean a missing value, such as -99, or moca:98 for one column.")
    bounds: tuple[str, ...] = option((), "Columns in which a value such as >1700 or 89+ is read as its bound.")
    triplets: tuple[str, ...] = option(("mri",), "Modalities read as triplets of consecutive slices.")
    series: tuple[str, ...] = option(
        (), "Series to use, by part of the name: t1 for mri, or modality:part. Default: all but surveys."
    )
    skip_series: tuple[str, ...] = option((), "Series to leave out, written as for --series.")
    kinds: tuple[str, ...] = option(
        (), "The kind of image in a modality, as in pet:fdg, or mri:any. Default: the usual one."
    )
    slice_range: tuple[float, ...] = option(
        (0.0, 1.0), "Part of each series to use, as two fractions, such as 0.3,0.7. Not applied to DaT scans."
    )
    striatal: tuple[str, ...] = option(("dat", "datscan"), "Modalities that are DaT scans.")
    dat_slab: float = option(16.0, "Thickness in mm of the slab taken from a DaT volume, at the striatum.")
    categorical: tuple[str, ...] = option((), "Columns to treat as categories, even if they hold numbers.")
    sheet: str | None = option(None, "Worksheet of an xlsx file.")
    decimal: str | None = option(None, "Decimal mark of a text table, where the file leaves it ambiguous.")
    encoding: str = option("utf-8-sig", "Encoding of a text, SPSS, Stata or SAS table, such as cp1252 or utf-16.")


@dataclass(frozen=True)
class Placing(Options):
    """Options for one folder of scans. No model remembers them."""

    labels: str | None = option(None, "A table of labels, sites and scores to join to the folder.")
    layout: str | None = option(None, "The pattern of the paths, as in {label}/{subject}/{modality}. Default: guessed.")
    date: str | None = option(
        None, "Column of --labels whose dates are matched to the scans'. Default: one such as examdate."
    )
    date_window: int = option(183, "The most days between a scan and its row of --labels.", 0, 36_500)


class Folder(NamedTuple):
    """A folder of scans with its `Placing`. In Python, `labels` may be a DataFrame."""

    path: Path
    labels: Any = None
    layout: str | None = None
    date: str | None = None
    date_window: int = Placing.date_window
