"""CSV and TSV files."""

import csv
import io
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path

import pandas as pd

from latentjax.data.tables.identifiers import names_person
from latentjax.data.tables.layout import TOP_ROWS, Page, column_names, cut_table, find_header, to_frame
from latentjax.data.tables.limits import check_size
from latentjax.data.tables.numbers import to_number
from latentjax.data.tables.spelling import tidy
from latentjax.data.tables.table import Sheet
from latentjax.errors import InputError

_SEPARATORS = ",;\t|"
_ANY_SEPARATOR = re.compile(f"[{_SEPARATORS}]")


def read_delimited(path: Path, encoding: str, expected: Collection[str], separator: str | None = None) -> Sheet:
    """Reads a text table. `expected` holds folded column names, which help to find the header."""
    try:
        text = path.read_text(encoding=encoding)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not text in the encoding {encoding} ({error}). Save it as CSV UTF-8, "
            "or name its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from error
    if "\0" in text:
        raise InputError(f"{path} holds bytes that are not text. Save it as CSV UTF-8, or pass --encoding.")
    top = list(islice(io.StringIO(text[:100_000]), TOP_ROWS))
    if (separator := separator or _separator(top)) == " ":
        text = re.sub(r"(?m)[ \t]+$", "", text).replace("\t", " ")
    check_size(path, cells=text.count(separator) + text.count("\n"))
    page = _split(path, text, separator)
    if _has_row_names(list(page.values()), separator != "," or text.startswith('"')):
        page[min(page)].insert(0, "")
    header = find_header(path, page, expected)
    body, left_out = cut_table(page, header)
    _check_widths(path, page[header], body)
    return Sheet(to_frame(path, column_names(page, header), body), tuple(left_out), separator=separator)


def _separator(lines: list[str]) -> str:
    """Spaces only where the first line has no other separator, and they give every row as many cells."""
    rows = list(csv.reader(filter(None, (" ".join(line.split()) for line in lines[: TOP_ROWS - 1])), delimiter=" "))
    even = len(rows) > 1 and len(rows[0]) > 1 and {len(row) - len(rows[0]) for row in rows[1:]} in ({0}, {1})
    if even and not re.search("[,;|\t]", next(line for line in lines if line.strip()).strip()):
        return " "
    return max(_SEPARATORS, key=lambda separator: _clean_cells(lines, separator))


def _has_row_names(rows: list[list[str]], possible: bool) -> bool:
    """R writes a name before each row, and none above those. Unquoted decimal commas also add a cell to each row."""
    names = [row[0] for row in rows[1:]]
    longer = (
        len(rows) > 2 and all(len(row) == len(rows[0]) + 1 for row in rows[1:]) and any(row[-1] for row in rows[1:])
    )
    numbered = not longer or not names_person(rows[0][0], pd.Series(range(3))) or all(map(str.isdigit, names))
    return possible and longer and numbered and len(rows[0]) > 1 and len(set(names)) == len(names)


def _clean_cells(lines: list[str], separator: str) -> int:
    """The right separator leaves the most cells that hold no other one, decimal commas aside."""
    rows = (row for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if len(row) > 1)
    cells = (cell.strip() for row in rows for cell in row)
    return sum(not _ANY_SEPARATOR.search(cell) or to_number(cell) is not None for cell in cells)


def _split(path: Path, text: str, separator: str) -> Page:
    page: Page = {}
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for record in reader:
            row = list(map(tidy, record))
            if any(row):
                page[line] = row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, row {line}: a quotation mark is unpaired or misplaced ({error}). "
            "Correct it, or export the table again."
        ) from error
    return page


def _check_widths(path: Path, names: list[str], body: Page) -> None:
    """A lost or stray separator would move values into their neighbours' columns."""
    named = max(column for column, name in enumerate(names, 1) if name)
    short = [number for number, row in body.items() if len(row) < named]
    long = [number for number, row in body.items() if any(row[len(names) :])]
    # Some programs drop the empty cells at the end of every row.
    if len(short) > 1 and all(row[-1] for row in body.values()):
        short = []
    if short or long:
        number = min(short + long)
        raise InputError(
            f"{path}, row {number} has {len(body[number])} cells, but there are {named} column names. "
            "Look for a lost or unquoted separator, a column without a name, or a file that was cut short."
        )
