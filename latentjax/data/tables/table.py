"""A table of text cells, read column by column as text or as numbers."""

import difflib
import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from latentjax.config.reading import Reading
from latentjax.data.cohort import LeftOut
from latentjax.data.tables.codes import count_strays, suspects
from latentjax.data.tables.labels import fold_label
from latentjax.data.tables.numbers import (
    OTHER_MARK,
    Plain,
    marks_shown,
    parse,
    plain_numbers,
    reads_two_ways,
    to_number,
)
from latentjax.data.tables.spelling import NO_NUMBER, NO_VALUE, cell_text, fold_name, respell
from latentjax.errors import InputError

_ANSWERS = dict.fromkeys(("1", "y", "yes", "true"), 1) | dict.fromkeys(("0", "n", "no", "false"), 0)
_BOUND = re.compile(r"^[<>≤≥]=?\s*(?=[-+.\d])|(?<=\d)\+$")


@dataclass(frozen=True)
class Sheet:
    """What the reader of one format returns.

    Attributes:
        cells: Stripped text, "" where empty, indexed by the row numbers that the user sees.
        separator: That of a text file. None where the format stores numbers as numbers.
        value_labels: The text that each code stands for, by column.
    """

    cells: pd.DataFrame
    left_out: tuple[LeftOut, ...] = ()
    separator: str | None = None
    value_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)


def frame_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Typed columns as the cells of a `Sheet`, with rows numbered from 1."""
    cells = np.empty(frame.shape, dtype=object)
    for position, (_, column) in enumerate(frame.items()):
        values = column.astype("str").astype(float) if column.dtype == "float32" else column
        cells[:, position] = [cell_text(value) for value in values.astype(object).where(column.notna(), None)]
    names = [cell_text(name) for name in frame.columns]
    return pd.DataFrame(cells, index=range(1, len(frame) + 1), columns=names, dtype=object)


class Table:
    """Named columns with their missing values marked.

    Attributes:
        name: How messages refer to the table.
        cells: Text, or NaN where empty or declared missing. Value labels stand in place of their codes.
        codes: The codes behind the columns that have value labels.
        plain: The columns that hold nothing but plain numbers, already read.
    """

    def __init__(self, name: str, sheet: Sheet, reading: Reading) -> None:
        if reading.decimal and reading.decimal not in OTHER_MARK:
            raise InputError(f"--decimal is {reading.decimal!r}. Give a point or a comma.")
        self.name = name
        self.left_out = sheet.left_out
        self.codes: dict[str, pd.Series] = {}
        self.plain: dict[str, Plain] = {}
        self._reading = reading
        self._separator = sheet.separator
        self._by_key: dict[str, list[str]] = {}
        self.cells = self._mark_missing(self._name_columns(sheet.cells), sheet.value_labels)

    def find_all(self, name: str) -> list[str]:
        """The column called `name`, or all that are."""
        found = self._by_key.get(fold_name(name), [])
        return [name] if name in found else found

    def find(self, name: str | None) -> str | None:
        """The column called `name`, allowing for case and spacing."""
        found = self._by_key.get(fold_name(name), []) if name else []
        if len(found) > 1 and name not in found:
            raise InputError(f"{self.name}: {name!r} could be any of the columns {found}. Name one of those.")
        return name if name in found else next(iter(found), None)

    def require(self, name: str, purpose: str) -> str:
        """Like `find`, for a column that must be there. `purpose` ends the sentence that says it is not."""
        if found := self.find(name):
            return found
        close = difflib.get_close_matches(fold_name(name), self._by_key, n=1)
        hint = f"Did you mean {self._by_key[close[0]][0]!r}? " if close else ""
        raise InputError(f"{self.name} has no column {name!r} {purpose}. {hint}Its columns are {listed(self.cells)}.")

    def role(self, flag: str, name: str | None, defaults: Iterable[str] = ()) -> str | None:
        """The column that a flag names or, without the flag, the first of `defaults` that is there."""
        if name:
            return self.require(name, f"for --{flag}")
        return next((column for name in defaults for column in self.find_all(name)), None)

    def place(self, column: str, where: pd.Series) -> str:
        """The start of a message about the first cell of `column` at which `where` is true."""
        row = where.idxmax()
        text = self.cells.at[row, column]
        value = repr(text[:60]) if isinstance(text, str) else "the cell"
        return f"{self.name}, row {row}, column {column!r}: {value}"

    def rough_numbers(self, column: str) -> pd.Series:
        """Good enough to recognise an identifier, and never an error."""
        if column in self.plain:
            return pd.Series(self.plain[column].values, self.cells.index)
        cells = self.codes.get(column, self.cells[column])
        return cells.map({text: to_number(text) for text in cells.dropna().unique()}).astype("float64")

    def numbers(self, column: str, strict: bool = True) -> pd.Series:
        """The column as float64. A cell that is not a number is an error, or NaN if not `strict`."""
        plain = self.plain.get(column)
        clear = plain is not None and not (plain.doubt and self._decimal_mark(".", set()) != ".")
        numbers = self.rough_numbers(column) if clear else self._settled_numbers(column, strict)
        if strict and "nothing" not in self._reading.missing and column not in map(self.find, self._reading.trust):
            self._refuse_missing_codes(column, numbers)
        return numbers

    def _settled_numbers(self, column: str, strict: bool) -> pd.Series:
        cells = self.codes.get(column, self.cells[column])
        values = {text: to_number(text) for text in cells.dropna().unique()}
        unclear = [text for text in values if reads_two_ways(text)]
        if unclear:
            values |= self._settle(column, unclear, values)
        numbers = cells.map(values).astype("float64")
        if strict:
            wrong = [text for text, value in values.items() if value is None]
            if wrong := [text for text in wrong if fold_name(text) not in NO_NUMBER]:
                raise InputError(
                    f"{self.place(column, cells.isin(wrong))} is not a number. Correct it, or declare it "
                    "with --missing. For a whole column, use --ignore, --categorical for categories, or --bounds to "
                    "read a value such as >1700 as its bound."
                )
        return numbers

    def answers(self, column: str) -> pd.Series:
        """A column of yes and no as 1, 0 and NaN."""
        keys = respell(self.cells[column], fold_label)
        answers = keys.map(_ANSWERS).astype("float64")
        wrong = answers.isna() & keys.notna() & ~keys.isin(map(fold_label, NO_VALUE))
        if wrong.any():
            raise InputError(f"{self.place(column, wrong)} is neither yes nor no. Write yes, no, 1 or 0.")
        return answers

    def _name_columns(self, cells: pd.DataFrame) -> pd.DataFrame:
        filled = cells.to_numpy() != ""
        names = [" ".join(name.split()) for name in cells.columns]
        kept = [position for position, name in enumerate(names) if name or filled[:, position].any()]
        if not filled.any():
            raise InputError(f"{self.name} has no rows of data under its column names.")
        copies: dict[str, list[int]] = {}
        for position in kept:
            own = copies.setdefault(names[position] or f"Unnamed: {position}", [])
            own += [position] * (not any(cells.iloc[:, position].equals(cells.iloc[:, other]) for other in own))
        # Columns that share a name and differ are numbered. The bare name then stands for all of them.
        named = {}
        for name, own in copies.items():
            for number, position in enumerate(own, start=1):
                named[position] = f"{name} ({number})" if len(own) > 1 else name
                for key in {fold_name(name), fold_name(named[position])}:
                    self._by_key.setdefault(key, []).append(named[position])
        if len(set(named.values())) < len(named):
            raise InputError(f"{self.name} has several columns of one name, and others like 'name (2)'. Rename them.")
        return cells.iloc[:, sorted(named)].set_axis([named[position] for position in sorted(named)], axis=1)

    def _mark_missing(self, cells: pd.DataFrame, labels: Mapping[str, Mapping[str, str]]) -> pd.DataFrame:
        declared: dict[str, set[str]] = {"": set()}
        for column, code in map(split_code, self._reading.missing):
            for name in self.find_all(column) if column else [""]:
                declared.setdefault(name, set()).add(fold_label(code))
        bounded = {column for name in self._reading.bounds for column in self.find_all(name)}
        # Person 99 exists even where 99 means a missing score.
        exempt = {fold_name(name) for name in (self._reading.subject, self._reading.visit) if name}

        folded = functools.cache(fold_label)

        def marked(name: str, texts: np.ndarray) -> np.ndarray:
            if (codes := declared[""] | declared.get(name, set())) and fold_name(name) not in exempt:
                texts = np.where([folded(text) in codes for text in texts], "", texts)
            return np.array([_BOUND.sub("", text) for text in texts], object) if name in bounded else texts

        def with_gaps(texts: np.ndarray) -> Any:
            return pd.array(np.where(texts == "", np.nan, texts), "str")

        columns = {name: marked(name, texts) for name, texts in zip(cells, cells.to_numpy().T, strict=True)}
        for name, texts in columns.items():
            if name in labels:
                columns[name] = marked(
                    name, np.array([text and labels[name].get(text, text) for text in texts], object)
                )
                self.codes[name] = pd.Series(with_gaps(np.where(columns[name] == "", "", texts)), cells.index)
            elif plain := plain_numbers(texts.tolist()):
                self.plain[name] = plain
        return pd.DataFrame({name: with_gaps(texts) for name, texts in columns.items()}, cells.index)

    @cached_property
    def _marks(self) -> tuple[set[str], set[str]]:
        others = (column for column in self.cells if column not in self.plain)
        shown, grouped = marks_shown(text for column in others for text in self.cells[column].dropna().unique())
        return shown | ({"."} if any(one.proven for one in self.plain.values()) else set()), grouped

    def _settle(self, column: str, unclear: list[str], texts: Iterable[str]) -> dict[str, float | None]:
        """Reads `1,234` and `1.234` as the rest of the column or table shows, and never by guessing."""
        own = marks_shown(texts)[0]
        marks = {written: self._decimal_mark(written, own) for written in {text[-4] for text in unclear}}
        if unsettled := [text for text in unclear if marks[text[-4]] is None]:
            raise InputError(
                f"{self.place(column, self.cells[column].isin(unsettled))} could have decimals or thousands. "
                "Write all numbers with one decimal mark, and name it with --decimal=. or --decimal=,"
            )
        return {text: parse(text, marks[text[-4]] or ".") for text in unclear}

    def _decimal_mark(self, written: str, own: set[str]) -> str | None:
        if own == {written}:
            return written
        shown, grouped = self._marks
        if written == "." and self._separator is None and "," not in grouped:
            return written
        if stated := self._reading.decimal:
            # A model remembers --decimal, and the next table may be written the other way.
            return None if (own or shown) == {OTHER_MARK[stated]} else stated
        if shown == {written} or (not shown and written == "." and self._separator != ";"):
            return written
        # One mistyped mark must not turn a column of fractions into thousands.
        return OTHER_MARK[written] if shown == grouped == {OTHER_MARK[written]} else None

    def _refuse_missing_codes(self, column: str, numbers: pd.Series) -> None:
        codes, rest = self._codes_in(numbers.to_numpy())
        if not len(codes):
            return
        # The other columns' are named too, so that one correction will do.
        exempt = [
            one
            for name in (*self._reading.ignore, *self._reading.trust, self._reading.subject or "")
            for one in self.find_all(name)
        ]
        every = {name: self._codes_in(one.values)[0] for name, one in self.plain.items() if name not in exempt} | {
            column: codes
        }
        flags = [f"{name}:{code:g}" for name, own in every.items() for code in own][:40]
        raise InputError(
            f"{self.place(column, numbers == codes[0])} looks like a code for a missing value, since the others "
            f"run from {rest.min():g} to {rest.max():g}. Declare it and its like with --missing {','.join(flags)!r}. "
            f"If it is a real value, pass --trust {column!r}."
        )

    def _codes_in(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where many columns have one stray value, a few of those equal a code by chance."""
        codes, rest = suspects(values)
        others, alike = (np.array([self._strays[code < 0, coded] for code in codes]) for coded in (False, True))
        lone = (others >= np.clip(2 * alike, 2, 10)) & ((values[:, None] == codes).sum(axis=0) <= 1 + others // 10)
        return codes[~lone], rest

    @cached_property
    def _strays(self) -> Counter[tuple[bool, bool]]:
        return count_strays(self.rough_numbers(column).to_numpy() for column in self.cells)


def split_code(code: str) -> tuple[str, str]:
    """An entry of `--missing` as its column, if it names one, and its code. A time such as `00:00` names none."""
    column, _, text = code.rpartition(":")
    return (column, text) if re.search(r"[^\W\d]", column) else ("", code)


def listed(names: Iterable[str], most: int = 12) -> str:
    """Names for a message."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(repr(name[:60]) for name in names[:most]) + more
