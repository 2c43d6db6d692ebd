"""SPSS, Stata and SAS files."""

import codecs
from collections.abc import Callable
from pathlib import Path

import pyreadstat

from latentjax.data.tables.limits import MAX_CELLS, check_size
from latentjax.data.tables.spelling import cell_text
from latentjax.data.tables.table import Sheet, frame_text
from latentjax.errors import InputError

_READERS: dict[str, Callable] = {
    ".sav": pyreadstat.read_sav,
    ".dta": pyreadstat.read_dta,
    ".xpt": pyreadstat.read_xport,
    ".sas7bdat": pyreadstat.read_sas7bdat,
}
_XPT_RECORD = 80


def read_statistics(path: Path, encoding: str | None) -> Sheet:
    """Reads the file with its value labels. pyreadstat turns declared missing values into NaN."""
    suffix = path.suffix.lower()
    damaged = f"{path} is cut short, damaged or not a {suffix} file"
    try:
        # The file's own statement of its encoding holds unless one is given. These are iconv's names for them.
        encoding = encoding and codecs.lookup(encoding).name.upper().replace("ISO8859", "ISO-8859")
        _, about = _READERS[suffix](path, metadataonly=True, encoding=encoding)
        width = max(about.number_columns or 0, 1)
        check_size(path, cells=width * (about.number_rows or 0), columns=width)
        # A transport file does not state its length.
        frame, _ = _READERS[suffix](
            path, encoding=encoding, row_limit=0 if about.number_rows else MAX_CELLS // width + 1
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError, LookupError) as error:
        if isinstance(error, UnicodeError | LookupError) or "encoding" in str(error):
            raise InputError(
                f"{path} has text in another encoding ({error}). Name it, as with --encoding cp1252."
            ) from error
        raise InputError(f"{damaged} ({error}). Export it again.") from error
    check_size(path, cells=frame.size)
    if len(frame) < (about.number_rows or 0) or (suffix == ".xpt" and path.stat().st_size % _XPT_RECORD):
        raise InputError(f"{damaged}. Export it again.")
    # Stata's default type is single precision: 1.1 must not become 1.100000023841858.
    single = [name for name, kind in about.readstat_variable_types.items() if kind == "float"]
    frame = frame.astype({name: "float32" for name in single if frame[name].dtype == "float64"})
    labels = {
        name: {cell_text(code): cell_text(label) for code, label in codes.items() if label.strip()}
        for name, codes in about.variable_value_labels.items()
    }
    return Sheet(frame_text(frame), value_labels=labels)
