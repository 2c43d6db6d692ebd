"""Numbers written with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([,\s'\u2019]\d{3})+(\.\d+)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([.\s'\u2019]\d{3})+(,\d+)?"),
}
_TWO_WAYS = re.compile(r"[+\-\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN_LINES = re.compile(r"[0-9eE+.\n-]*")
# A point that is not followed by exactly three digits, or that does not follow a group of one to three.
_SURE_POINT = re.compile(r"\.(?!\d{3}$)|(?:^[+-]?(?:0\d*|\d{4,})?)\.", re.MULTILINE)
OTHER_MARK = {".": ",", ",": "."}


class Plain(NamedTuple):
    """Numbers with no mark but a point. It is `proven` to be decimal by one of them, or else may be in `doubt`."""

    values: np.ndarray
    proven: bool
    doubt: bool


def plain_numbers(texts: list[str]) -> Plain | None:
    """A whole column at once, if every cell is empty or plain. Wide tables are little else."""
    if not _PLAIN_LINES.fullmatch(lines := "\n".join(texts)):
        return None
    try:
        values = np.array([text or "nan" for text in texts], float)
    except ValueError:
        return None
    proven = _SURE_POINT.search(lines) is not None
    return None if np.isinf(values).any() else Plain(values, proven, "." in lines and not proven)


def parse(text: str, mark: str) -> float | None:
    """The finite number that `text` spells when `mark` is the decimal mark, or None."""
    if mark != "." or not _PLAIN.fullmatch(text):
        text = text.replace("\N{MINUS SIGN}", "-")
        if _GROUPED[mark].fullmatch(text):
            text = re.sub(rf"[^\d{mark}+-]", "", text)
        if OTHER_MARK[mark] in text or not _PLAIN.fullmatch(text := text.replace(mark, ".")):
            return None
    number = float(text)
    return number if math.isfinite(number) else None


def to_number(text: str) -> float | None:
    """The number under either mark. A point is tried first, so check `reads_two_ways` where it matters."""
    number = parse(text, ".")
    return parse(text, ",") if number is None else number


def reads_two_ways(text: str) -> bool:
    """True for `1,234` and `1.234`, which are a fraction or a thousand."""
    return _TWO_WAYS.fullmatch(text) is not None


def marks_shown(texts: Iterable[str]) -> tuple[set[str], set[str]]:
    """The decimal marks that some text proves, and those of them proved beside a thousands mark."""
    shown, grouped = set(), set()
    for text in texts:
        if "," in text or "." in text:
            valid = [mark for mark in OTHER_MARK if parse(text, mark) is not None]
            if len(valid) == 1:
                shown.add(valid[0])
                if OTHER_MARK[valid[0]] in text:
                    grouped.add(valid[0])
    return shown, grouped
