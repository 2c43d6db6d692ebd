"""One spelling for each label."""

import re
from decimal import Decimal
from typing import TYPE_CHECKING

import pandas as pd

from latentjax.data.tables.spelling import NO_NUMBER, fold_name, respell
from latentjax.errors import InputError

if TYPE_CHECKING:
    from latentjax.data.tables.table import Table

_NUMERIC_LABEL = re.compile(r"[+-]?\d{1,18}([.,]\d{1,18})?")
_SEXES = dict.fromkeys(("female", "woman", "w"), "F") | dict.fromkeys(("male", "man"), "M")


def fold_label(text: str) -> str:
    """A key that is equal for spellings of one label: `PD`, `pd` and `PD `, or `1` and `1.0`."""
    key = fold_name(text).replace("\N{MINUS SIGN}", "-")
    key = key.rstrip(".") or key
    if _NUMERIC_LABEL.fullmatch(key):
        return format(Decimal(key.replace(",", ".")).normalize() + 0, "f")
    return key


def fold_sex(text: str) -> str:
    """`F` or `M` for the usual words. Numeric codes stay, since studies number the sexes freely."""
    key = fold_label(text)
    return _SEXES.get(key, key.upper())


def unify(cells: pd.Series) -> pd.Series:
    """Gives each label its most common spelling, whatever the order of the rows."""
    chosen: dict[str, str] = {}
    for text, _ in sorted(cells.value_counts().items(), key=lambda item: (-item[1], item[0])):
        key = fold_label(text)
        chosen.setdefault(key, key if _NUMERIC_LABEL.fullmatch(key) else " ".join(text.split()))
    return respell(cells, lambda text: chosen[fold_label(text)])


def read_labels(table: "Table", column: str) -> pd.Series:
    labels = unify(table.cells[column])
    doubtful = NO_NUMBER - {"none"} - ({"-"} if (labels == "+").any() else set())
    unclear = respell(labels, fold_name).isin(doubtful) | labels.str.fullmatch(r"#[A-Z/]+0?[!?]?")
    if unclear.any():
        raise InputError(
            f"{table.place(column, unclear)} could be a class or a missing label. If these rows have none, "
            f"pass --missing={labels[unclear].iloc[0]!r}. If it is a class, give it another name."
        )
    return labels
