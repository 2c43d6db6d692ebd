"""Which columns are features, and whether each holds numbers or categories."""

import re
from collections.abc import Collection, Mapping

import pandas as pd

from latentjax.data.cohort import LeftOut
from latentjax.data.tables.identifiers import holds_dates, is_bookkeeping, why_identifying, why_suspect
from latentjax.data.tables.labels import fold_label, fold_sex
from latentjax.data.tables.numbers import to_number
from latentjax.data.tables.spelling import NO_NUMBER, NO_VALUE, fold_name, respell
from latentjax.data.tables.table import Table, listed
from latentjax.errors import InputError

# A number with a unit or a bound, or minutes and seconds. The group is the unit.
_QUANTITY = re.compile(r"[<>≤≥~$€£]?\s*[+-]?\d[\d.,]*(?::\d\d)?\s*(%|\+|[^\W\d]+(?:/\w+)?\.?|)")


def categories(table: Table, column: str, is_sex: bool = False) -> pd.Series:
    """The column as text, spelt the same way in every table."""
    fold = fold_sex if is_sex else fold_label
    return respell(table.cells[column], lambda text: None if fold_name(text) in NO_VALUE else fold(text))


def stored_features(table: Table, columns: Mapping[str, bool], sex: str | None) -> dict[str, pd.Series]:
    """The features that a model remembers, under its names for them."""
    if len(absent := [name for name in columns if table.find(name) is None]) > 1:
        raise InputError(
            f"{table.name} lacks the columns {listed(absent)}, which the model needs. "
            "Add them, with empty cells where there is no value."
        )
    features = {}
    for name, is_text in columns.items():
        column = table.require(name, "for the model, which needs it even if its cells are empty")
        features[name] = categories(table, column, column == sex) if is_text else table.numbers(column)
    return features


def choose_features(
    table: Table,
    candidates: list[str],
    people: pd.Series,
    *,
    asked: Collection[str],
    categorical: Collection[str],
    sex: str | None,
) -> tuple[dict[str, pd.Series], list[LeftOut]]:
    """The candidates that measure something, and why the others were left out.

    Args:
        people: The person of each row.
        asked: Columns that the user named, which only certain identifiers lose against.
    """
    features, left_out, names = {}, [], {column.lower() for column in table.cells}
    for column in candidates:
        is_text = column in categorical or holds_text(table, column)
        values = categories(table, column, column == sex) if is_text else table.rough_numbers(column)
        why = None if column == sex else why_identifying(column, values, people)
        if why and column in asked:
            raise InputError(
                f"{table.name}, column {column!r} cannot be a feature, because it holds {why}. "
                "Take it out of --inputs and --categorical."
            )
        if not why and column not in asked:
            why = (
                "bookkeeping"
                if is_bookkeeping(column, values, names)
                else why_suspect(column, values, table.cells[column], people)
            )
        if not why:
            values = values if is_text else table.numbers(column)
            why = "no values" if pd.isna(values.to_numpy()).all() else None
        if why:
            left_out.append(LeftOut(f"column {column}", why))
        else:
            features[column] = values
    return features, left_out


def rough_values(table: Table, column: str) -> pd.Series:
    """A column that is not a feature, as categories or as numbers."""
    return categories(table, column) if holds_text(table, column) else table.rough_numbers(column)


def holds_text(table: Table, column: str) -> bool:
    """False for a column of numbers with a few slips, so that those get named."""
    if column in table.plain:
        return False
    cells = table.cells[column].dropna()
    if column in table.codes:
        codes = table.codes[column].dropna()
        if (codes != cells).all():
            return True
        cells = codes
    counts = cells.value_counts()
    words = [text for text in counts.index if to_number(text) is None]
    absent = [text for text in words if fold_name(text) in NO_NUMBER]
    counts, words = counts.drop(absent), [text for text in words if text not in absent]
    if 2 * len(words) <= len(counts) or 2 * counts[words].sum() <= counts.sum():
        return False
    units = [match[1] for text in counts.index if (match := _QUANTITY.fullmatch(text))]
    return holds_dates(cells) or len(units) < max(3, 0.8 * len(counts)) or len(set(units) - {""}) > 1
