"""Cells as tidy text, and the usual ways to write that there is no value."""

import unicodedata
from collections.abc import Callable

import pandas as pd

# What R, pandas, SAS, SPSS, Excel and people write where there is no value, as `fold_name` gives it.
NO_VALUE = frozenset(
    {"na", "n/a", "n.a.", "<na>", "nan", "nat", "null", ".", "?", "#n/a", "#null!", "#div/0!", "#value!"}
    | {"#ref!", "#name?", "#num!", "#calc!", "#spill!"}
)
# These can be a category, but never a score.
NO_NUMBER = NO_VALUE | {"none", "missing", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\u00ad"))


def tidy(text: str) -> str:
    """Text as it looks: no outer space or invisible marks, and accents composed."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return text.strip()


def fold_name(text: str) -> str:
    """A key that ignores case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", tidy(text)).casefold().split())


def respell(cells: pd.Series, spell: Callable[[str], str | None]) -> pd.Series:
    """Applies `spell` once to each distinct value."""
    return cells.map({text: spell(text) for text in cells.dropna().unique()}).astype("str")


def cell_text(value: object) -> str:
    """A typed cell as the text that a CSV file would hold."""
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else tidy(str(value))
