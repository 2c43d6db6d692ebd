"""Writing results: whole or not at all, never over an older one, and with text that stays text."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from latentjax.errors import InputError

PathLike = str | os.PathLike[str]


def check_free(path: PathLike | None) -> None:
    """Refuses a path that is taken or cannot be written, before work is spent. An empty folder is free."""
    if path is None:
        return
    path = Path(path).absolute()
    if path.is_symlink() or (path.exists() and (not path.is_dir() or any(path.iterdir()))):
        raise InputError(f"{path} exists, and a result is never overwritten. Choose another name.")
    parent = next(folder for folder in path.parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{path} cannot be written, as {parent} is not a writable folder.")


@contextmanager
def staged(path: PathLike) -> Iterator[Path]:
    """A temporary place for a file or folder, which becomes `path` if the block ends well."""
    check_free(path)
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        yield Path(folder) / path.name
        check_free(path)
        if path.is_dir():
            path.rmdir()
        (Path(folder) / path.name).rename(path)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Writes `table` so that a spreadsheet runs none of it: text that opens a formula gets an apostrophe."""
    table.rename(columns=_as_text).map(_as_text).to_csv(path, index=False, encoding="utf-8")


def _as_text(cell: object) -> object:
    if not isinstance(cell, str) or not cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")):
        return cell
    is_number = cell[1:].replace(".", "", 1).isdigit() and cell[0] == "-"
    return cell if is_number else f"'{cell}"
