"""Opens a table in any supported format."""

from pathlib import Path

import pandas as pd

from latentjax.config.reading import Reading
from latentjax.data.tables.delimited import read_delimited
from latentjax.data.tables.limits import check_size
from latentjax.data.tables.spelling import fold_name
from latentjax.data.tables.table import Sheet, Table, frame_text
from latentjax.errors import InputError

_TEXT = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat")
_WORKBOOKS = (".xlsx", ".xlsm")
_STATISTICS = (".sav", ".dta", ".xpt", ".sas7bdat")
TABLE_ENDINGS = _TEXT + _WORKBOOKS + _STATISTICS


def open_table(source: Path | pd.DataFrame, reading: Reading, separator: str | None = None) -> Table:
    """Reads a file, or takes a DataFrame, whose index counts as a column if it has a name."""
    if isinstance(source, pd.DataFrame):
        levels = [name for name in source.index.names if name is not None and name not in source.columns]
        frame = source.reset_index(levels) if levels else source
        return Table("The table", Sheet(frame_text(frame)), reading)
    try:
        return Table(str(source), _read_sheet(Path(source), reading, separator), reading)
    except OSError as error:
        raise InputError(f"{source} cannot be opened: {error.strerror}. Check the path.") from error


def idle_flags(source: Path | pd.DataFrame) -> tuple[str, ...]:
    """Those about a table's file that mean nothing for this one."""
    suffix = "" if isinstance(source, pd.DataFrame) else Path(source).suffix.lower()
    return ("sheet",) * (suffix not in _WORKBOOKS) + ("encoding",) * (suffix in ("", *_WORKBOOKS))


def read_cells(path: Path, reading: Reading) -> pd.DataFrame:
    """Stripped text cells, NaN where empty or declared missing, indexed by row number in the file."""
    return open_table(path, reading).cells


def _read_sheet(path: Path, reading: Reading, separator: str | None) -> Sheet:
    check_size(path, size=path.stat().st_size)
    suffix = path.suffix.lower()
    expected = {fold_name(name) for name in (reading.label, reading.subject) if name}
    if suffix in _TEXT:
        return read_delimited(path, reading.encoding, expected, separator)
    if suffix in _WORKBOOKS:
        from latentjax.data.tables.workbooks import read_workbook

        return read_workbook(path, reading.sheet, expected)
    if suffix in _STATISTICS:
        from latentjax.data.tables.statistics import read_statistics

        return read_statistics(path, None if reading.encoding == Reading.encoding else reading.encoding)
    formats = ", ".join(TABLE_ENDINGS)
    raise InputError(f"{path} is not in a table format that can be read. Save it as one of {formats}.")
