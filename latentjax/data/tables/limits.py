"""How large a table may be."""

from pathlib import Path

from latentjax.errors import InputError

MAX_BYTES = 250_000_000
MAX_CELLS = 20_000_000
MAX_COLUMNS = 100_000


def check_size(path: Path, *, size: int = 0, cells: int = 0, columns: int = 0) -> None:
    """Refuses a table whose bytes, cells or columns pass the limit."""
    for found, limit, unit in (
        (size, MAX_BYTES, "bytes"),
        (cells, MAX_CELLS, "cells"),
        (columns, MAX_COLUMNS, "columns"),
    ):
        if found > limit:
            raise InputError(
                f"{path} is past the limit of {limit:,} {unit} for a table. "
                "Export only the rows and columns of the study."
            )
