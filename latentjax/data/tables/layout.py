"""Finds the table on a page that also holds titles, notes and totals."""

import functools
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import accumulate, islice, takewhile, zip_longest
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
_SUMMARY = re.compile(r"(?i)(.*\W)?((sub-?)?totals?|sum|mean|average|median|count|sd|std|stdev|min|max)(\W.*)?")
# A summary's word is looked for in this many cells of a row, and there are at most this many further rows of headings.
FIRST_CELLS, MOST_HEADINGS = 4, 3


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
    row, below = (
        top[header][:100],
        {number: row for number, row in top.items() if number > header and row != top[header]},
    )
    numeric = _numeric_columns(below)
    like_data = [
        to_number(cell) is not None or _resembles(row, column, below) for column, cell in enumerate(row) if cell
    ]
    named = holds(top[header], expected) or any(_is_word(row[column]) for column in numeric if column < len(row))
    if not named and (_numbers(row) == _filled(row) or 2 * sum(like_data) > len(like_data)):
        raise InputError(f"{path}, row {header}: the table starts with data. Add a row of column names.")
    return header


def holds(row: Iterable[str], names: Collection[str]) -> bool:
    """Whether one of the folded `names` is a cell of the row."""
    return any(fold_name(cell) in names for cell in row)


def column_names(page: Page, header: int) -> list[str]:
    """Names that are repeated get the heading that spans them in the row above, as in `Baseline MoCA`."""
    names, above = page[header], page.get(header - 1, [])
    spans = accumulate([*above, *[""] * len(names)], lambda last, cell: str(cell or last))
    counts = Counter(names if _filled(above) > 1 else ())
    return [
        f"{span} {name}".strip() if name and counts[name] > 1 else name
        for span, name in zip(spans, names, strict=False)
    ]


def cut_table(page: Page, header: int) -> tuple[Page, list[LeftOut]]:
    """The rows of data, and the further headings, summaries and notes that stand among them."""
    body = {number: row for number, row in page.items() if number > header and row != page[header]}
    reasons = dict.fromkeys(_headings(dict(islice(body.items(), TOP_ROWS))), "a further row of headings")
    reasons |= dict.fromkeys(_summaries(body), "a summary of other rows")
    body = {number: row for number, row in body.items() if number not in reasons}
    for last in list(body)[:0:-1][:TOP_ROWS]:
        if not _is_note(body[last], body, last, _filled(page[header])):
            break
        reasons[last] = "a note below the table"
        del body[last]
    return body, [LeftOut(f"row {number}", why) for number, why in sorted(reasons.items())]


def to_frame(path: Path, names: list[str], body: Page) -> pd.DataFrame:
    """The rows under their names, padded with empty cells."""
    width = max(map(len, [names, *body.values()]))
    check_size(path, cells=width * len(body), columns=width)
    names, *rows = (row + [""] * (width - len(row)) for row in [names, *body.values()])
    return pd.DataFrame(rows, index=list(body), columns=names, dtype=object)


def _headings(top: Page) -> list[int]:
    """The first rows, if they have words above numbers, such as units, and nothing that is like the data."""
    numbers = list(top)[:MOST_HEADINGS]
    below = {number: row for number, row in top.items() if number not in numbers}
    numeric = _numeric_columns(below)

    def is_heading(number: int) -> bool:
        row, others = top[number], {other: row for other, row in top.items() if other > number}
        worded = any(_is_word(row[column]) for column in numeric if column < len(row)) or set(row) == {"", "-"}
        like_data = any(
            cell and column not in numeric and _resembles(row, column, below or others)
            for column, cell in enumerate(row)
        )
        from_survey = any("ImportId" in top[later][0] for later in numbers if later >= number)
        return from_survey or (worded and not _numbers(row) and not like_data)

    return list(takewhile(is_heading, numbers))


def _summaries(body: Page) -> list[int]:
    """Rows with a word such as `total` where a person should be named. A category may be called `average` too."""
    is_summary = functools.cache(lambda cell: len(cell) < 60 and _SUMMARY.fullmatch(cell))
    marked = {
        number: at for number, row in body.items() for at, cell in enumerate(row[:FIRST_CELLS]) if is_summary(cell)
    }
    others = {number: row for number, row in body.items() if number not in marked}
    columns = [[row[at] for row in others.values() if at < len(row)] for at in range(FIRST_CELLS * bool(marked))]
    people = [
        at
        for at, cells in enumerate(columns)
        if cells and all(cells) and len(set(cells)) ** 2 > 2 * len(cells) and not any("." in cell for cell in cells)
    ]
    people = [at for at in people if at == 0 or not _numbers(columns[at])][:1]
    last = max(others, default=0)

    def counts(number: int, at: int) -> bool:
        row = body[number]
        nobody = any(column == at or not row[column] for column in people if column < len(row))
        plain = (
            bool(re.search(r"(?i)sub-?total|grand total|\w total$|^total \w", row[at]))
            and len(marked) < len(others) / 3
        )
        return _numbers(row) > 0 and (
            nobody or (not people and plain) or (number > last and at == 0 and not _resembles(row, at, others))
        )

    return [number for number, at in marked.items() if others and counts(number, at)]


def _is_note(row: list[str], body: Page, number: int, width: int) -> bool:
    if _numbers(row) or holds(row, NO_NUMBER) or width == 1 or 2 * _filled(row) > width:
        return False
    # A person with no scores still has a label or an identifier like those above.
    above = {other: cells for other, cells in body.items() if other != number}
    return not any(cell and _resembles(row, column, above) for column, cell in enumerate(row))


def _resembles(row: list[str], column: int, others: Page) -> bool:
    def shape(text: str) -> str:
        return re.sub(r"\d+", "0", fold_name(text))

    cells = {other[column] for other in others.values() if column < len(other) and _filled(other) > 1}
    return shape(row[column]) in map(shape, cells)


def _numeric_columns(rows: Page) -> list[int]:
    """Among the first hundred, which are enough to tell."""
    columns = islice(zip_longest(*(row[:100] for row in rows.values()), fillvalue=""), 100)
    return [
        at
        for at, cells in enumerate(columns)
        if 2 * _numbers(list(cells)) > sum(map(_is_word, cells)) + _numbers(list(cells))
    ]


def _is_word(cell: str) -> bool:
    return bool(cell) and to_number(cell) is None and fold_name(cell) not in NO_NUMBER


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _numbers(row: list[str]) -> int:
    return sum(to_number(cell) is not None for cell in row)
