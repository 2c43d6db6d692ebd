"""Finds the table on a page that also holds titles, notes and totals."""

import re
from collections.abc import Collection, Iterable
from itertools import islice, takewhile
from pathlib import Path

import pandas as pd

from latentjax.data.cohort import LeftOut
from latentjax.data.tables.limits import check_size
from latentjax.data.tables.numbers import to_number
from latentjax.data.tables.spelling import NO_NUMBER, fold_name
from latentjax.errors import InputError

# The rows that are not empty, by the number that the user sees.
Page = dict[int, list[str]]

TOP_ROWS = 100
_SUMMARY = re.compile(r"(grand )?totals?|sum|mean|average|median|sd|std|stdev")


def find_header(path: Path, page: Page, expected: Collection[str]) -> int:
    """The header's row: the fullest one above the data, or the one there that holds an `expected` name."""
    if not page:
        raise InputError(f"{path} is empty. A table needs a row of column names and rows of data.")
    top = dict(islice(page.items(), TOP_ROWS))
    widest = max(_filled(row) for row in top.values())
    first, *others = (number for number, row in top.items() if 2 * _filled(row) > widest)
    above_data = [first, *takewhile(lambda number: not _numbers(top[number]), others)]
    # pandas and R leave the first name empty.
    header = max(above_data, key=lambda number: (holds(top[number], expected), _filled(top[number][1:])))
    if _numbers(top[header]) == _filled(top[header]) and not holds(top[header], expected):
        raise InputError(f"{path}, row {header}: the table starts with numbers. Add a row of column names.")
    return header


def holds(row: Iterable[str], names: Collection[str]) -> bool:
    """Whether one of the folded `names` is a cell of the row."""
    return any(fold_name(cell) in names for cell in row)


def cut_table(page: Page, header: int) -> tuple[Page, list[LeftOut]]:
    """The rows of data, and what stands below them."""
    body = {number: row for number, row in page.items() if number > header and row != page[header]}
    left_out: list[LeftOut] = []
    while len(body) > 1 and len(left_out) < TOP_ROWS:
        number, row = body.popitem()
        why = _why_not_data(row, body, _filled(page[header]))
        if why is None:
            body[number] = row
            break
        left_out.insert(0, LeftOut(f"row {number}", why))
    return body, left_out


def to_frame(path: Path, names: list[str], body: Page) -> pd.DataFrame:
    """The rows under their names, padded with empty cells."""
    width = max(map(len, [names, *body.values()]))
    check_size(path, cells=width * len(body), columns=width)
    names, *rows = (row + [""] * (width - len(row)) for row in [names, *body.values()])
    return pd.DataFrame(rows, index=list(body), columns=names, dtype=object)


def _why_not_data(row: list[str], above: Page, width: int) -> str | None:
    filled = {column: cell for column, cell in enumerate(row) if cell}
    first = min(filled)
    if _SUMMARY.fullmatch(fold_name(filled[first]).rstrip(":")) and not _resembles(row, first, above):
        return "a summary below the table"
    if _numbers(row) or holds(row, NO_NUMBER) or width == 1 or 2 * len(filled) > width:
        return None
    # A person with no scores still has a label or an identifier like those above.
    return None if any(_resembles(row, column, above) for column in filled) else "a note below the table"


def _resembles(row: list[str], column: int, above: Page) -> bool:
    def shape(text: str) -> str:
        return re.sub(r"\d+", "0", fold_name(text))

    cells = {other[column] for other in above.values() if column < len(other) and _filled(other) > 1}
    return shape(row[column]) in map(shape, cells)


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _numbers(row: list[str]) -> int:
    return sum(to_number(cell) is not None for cell in row)
