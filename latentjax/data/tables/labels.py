"""One spelling for each label."""

import unicodedata
from decimal import Decimal, InvalidOperation


def fold_label(text: str) -> str:
    """A key that is equal for spellings of one label: `PD`, `pd` and `PD `, or `1` and `1.0`."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    try:
        return format(Decimal(key).normalize(), "f")
    except InvalidOperation:
        return key
