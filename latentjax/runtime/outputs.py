"""Writing results: whole or not at all, never over an older one, and with text that stays text."""

import errno
import os
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path

import pandas as pd

from latentjax.errors import InputError

PathLike = str | os.PathLike[str]


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A path is needed, but {path!r:.100} was given.")
    return Path(path)


def file_name(text: str) -> str:
    """A user's name for something, without what any system forbids in the name of a file."""
    return re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", text)


def check_free(path: PathLike | None) -> None:
    """Refuses a path that is taken or cannot be written, before work is spent. An empty folder is free."""
    if path is None:
        return
    path = as_path(path).absolute()
    if path.is_symlink() or (path.exists() and (not path.is_dir() or any(path.iterdir()))):
        raise InputError(f"{path} exists, and a result is never overwritten. Choose another name.")
    parent = next(folder for folder in path.parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{path} cannot be written, as {parent} is not a writable folder.")


def check_apart(**paths: PathLike | None) -> None:
    """`check_free` for several outputs, no two of which may be the same."""
    given = {flag: as_path(path).resolve() for flag, path in paths.items() if path is not None}
    for (flag, path), (other, place) in combinations(given.items(), 2):
        if path == place:
            raise InputError(f"--{flag} and --{other} both name {place}. Give each its own.")
    for each in paths.values():
        check_free(each)


@contextmanager
def staged(path: PathLike) -> Iterator[Path]:
    """A temporary place for a file or folder, which becomes `path` if the block ends well."""
    check_free(path := as_path(path).absolute())
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # The names are short, as Orbax adds long ones of its own and Windows limits a path to 260 characters.
        folder = Path(tempfile.mkdtemp(prefix=f".partial-{_mark(path)}.", dir=path.parent))
        try:
            yield (inner := folder / f"new{path.suffix[:8]}")
            check_free(path)
            if path.is_dir():
                path.rmdir()
            inner.rename(path)
        finally:
            # After a failed save, Orbax's threads may go on writing for a moment.
            for pause in (0, 0.1, 1):
                if folder.exists():
                    time.sleep(pause)
                    shutil.rmtree(folder, ignore_errors=True)
        # Anything else that was staged for this name was left by a kill, or can no longer be used.
        remove_partial(path.parent, _mark(path))


def _mark(path: Path) -> str:
    return f"{zlib.crc32(os.fsencode(path.name)):08x}"


def remove_partial(folder: Path, pattern: str = "*") -> None:
    """Removes what a killed process had staged in `folder`."""
    for partial in folder.glob(f".partial-{pattern}.????????"):
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def writing(path: Path, remedy: str = "Make room there") -> Iterator[None]:
    """Reports a full disk, which the system does without saying where, and Orbax only inside a message."""
    try:
        yield
    except (OSError, ValueError) as error:
        inside = re.search(r"os_error_code='(\d+)'", str(error))
        code = int(inside[1]) if inside else getattr(error, "errno", None)
        if code not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"There is no room to write to {path} ({os.strerror(code)}). {remedy}, and run again. "
            "If the run has checkpoints, add --resume."
        ) from None


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Writes `table` so that a spreadsheet runs none of it: text that opens a formula gets an apostrophe."""
    table.rename(columns=_as_text).map(_as_text).to_csv(path, index=False, encoding="utf-8")


def read_csv(path: Path) -> pd.DataFrame:
    """What `write_csv` wrote, all as text."""
    table = pd.read_csv(path, dtype="str", keep_default_na=False, na_values=[""], encoding="utf-8-sig")
    return table.replace(r"^'(?= *[=+\-@\t\r])", "", regex=True)


def _as_text(cell: object) -> object:
    if not isinstance(cell, str) or not cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")):
        return cell
    is_number = cell[1:].replace(".", "", 1).isdigit() and cell[0] == "-"
    return cell if is_number else f"'{cell}"
