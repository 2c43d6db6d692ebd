"""Excel workbooks."""

import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from latentjax.data.tables.layout import TOP_ROWS, Page, column_names, cut_table, find_header, holds, to_frame
from latentjax.data.tables.limits import check_size
from latentjax.data.tables.spelling import cell_text, fold_name
from latentjax.data.tables.table import Sheet
from latentjax.errors import InputError


def read_workbook(path: Path, sheet: str | None, expected: Collection[str]) -> Sheet:
    """Reads one sheet. `expected` holds folded column names, which help to find it and its header."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, size=sum(member.file_size for member in archive.infolist()))
        # openpyxl warns of every style and extension that it skips.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            page = _read_page(path, sheet, expected)
    except InputError:
        raise
    except Exception as error:  # Damage surfaces as any error of zipfile, zlib, XML parsing or openpyxl.
        raise InputError(
            f"{path} is damaged, has a password or is not an Excel workbook ({error}). Save it again as .xlsx."
        ) from error
    header = find_header(path, page, expected)
    body, left_out = cut_table(page, header)
    return Sheet(to_frame(path, column_names(page, header), body), tuple(left_out))


def _read_page(path: Path, sheet: str | None, expected: Collection[str]) -> Page:
    page: Page = {}
    formulas = []
    with closing(openpyxl.load_workbook(path, read_only=True)) as book:
        title = _choose_sheet(path, book, sheet, expected)
        for number, row in _rows(path, book[title]):
            page[number] = [_text(cell) for cell in row]
            formulas += [(number, column) for column, cell in enumerate(row) if cell.data_type == "f"]
    if formulas:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            results = dict(_rows(path, book[title]))
        # Programs that cannot calculate store nothing, or else zeros with a request to calculate on opening.
        with zipfile.ZipFile(path) as archive:
            asks = any(
                re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(name))
                for name in archive.namelist()
                if name.endswith("workbook.xml")
            )
        blank = asks and all(results[number][column].value == 0 for number, column in formulas)
        for number, column in formulas:
            cell = results[number][column]
            if blank or (cell.value is None and cell.data_type == "n"):
                raise InputError(
                    f"{path}, cell {cell.coordinate}: the formula has no stored result. "
                    "Open the workbook in a spreadsheet program and save it."
                )
            page[number][column] = _text(cell)
    return {number: row for number, row in page.items() if any(row)}


def _choose_sheet(path: Path, book: Any, wanted: str | None, expected: Collection[str]) -> str:
    titles = [sheet.title for sheet in book.worksheets]
    if wanted:
        found = [title for title in titles if fold_name(title) == fold_name(wanted)]
    else:
        tops = {
            sheet.title: [_text(cell) for _, row in islice(_rows(path, sheet), TOP_ROWS) for cell in row]
            for sheet in book.worksheets
            if sheet.sheet_state == "visible"
        }
        filled = [title for title, top in tops.items() if any(top)]
        found = [title for title in filled if holds(tops[title], expected)] or filled or titles[:1]
    if len(found) != 1:
        problem = f"no sheet {wanted!r}" if wanted else "several sheets"
        raise InputError(f"{path} has {problem}. Choose one with --sheet: {', '.join(titles)}.")
    return found[0]


def _rows(path: Path, sheet: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
    # Some programs store wrong dimensions, which would cut the table short.
    sheet.reset_dimensions()
    cells = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells += len(row) or 1
        check_size(path, cells=cells)
        if row:
            yield number, row


def _text(cell: Any) -> str:
    text = cell_text(cell.value)
    if cell.data_type == "n" and text.isdigit() and set(cell.number_format) == {"0"}:
        return text.zfill(len(cell.number_format))  # The format 000 shows subject 7 as 007.
    return text
