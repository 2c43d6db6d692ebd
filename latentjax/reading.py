"""How files become a cohort. A model stores these choices and applies them to new data."""

from dataclasses import dataclass, field
from typing import Any


def option(default: Any, text: str) -> Any:
    """A dataclass field that is also a command-line flag, with `text` as its help."""
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class Reading:
    """Options for reading a folder or a table. Each field is also a flag of the same name."""

    label: str | None = option(None, "Column that holds the diagnosis.")
    subject: str | None = option(None, "Column that names the person. Without it, each row is a person.")
    visit: str | None = option(None, "Column that names the visit.")
    site: str | None = option(None, "Column that names the site.")
    sex: str | None = option(None, "Column that holds sex. Default: one called sex or gender.")
    age: str | None = option(None, "Column that holds age. Default: one called age.")
    inputs: tuple[str, ...] = option((), "Modalities or columns to use. Default: all.")
    ignore: tuple[str, ...] = option((), "Modalities or columns to leave out.")
    images: tuple[str, ...] = option((), "Columns that hold paths to scans, relative to the table.")
    missing: tuple[str, ...] = option((), "Codes that mean a missing value, such as -99.")
    triplets: tuple[str, ...] = option(("mri",), "Modalities read as triplets of consecutive slices.")
