"""Walking folders in a stable order, and naming the file that cannot be read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from latentjax.data.cohort import LeftOut
from latentjax.errors import DamagedScan, InputError

SYNTHETIC_MARK = "SYNTHETIC.txt"
SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
VOLUME_ENDING = re.compile(r"\.(?:nii|nii\.gz|hdr|mgz|mgh)$", re.IGNORECASE)
SCAN_ENDING = re.compile(rf"{VOLUME_ENDING.pattern}|\.(?:png|jpe?g|dcm|ima)$", re.IGNORECASE)
_DOCUMENT = re.compile(
    r"\.(txt|md|pdf|docx?|html?|xml|json|csv|tsv|xls[xm]?|sav|dta|xpt|zip|log|bva?[le]c?|py|sh)$|^(readme|licen[cs]e|changes|dicomdir)$",
    re.IGNORECASE,
)


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sorts `2` before `10`, whatever the case, platform or locale."""
    parts = re.split(r"(\d+)", text.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], text


def modality_name(text: str) -> str:
    """`1.MRI` and `MRI` are both `mri`."""
    return re.sub(r"^\d+[._ -]+(?=[a-z])", "", text.strip().lower())


@contextmanager
def naming(path: Path, kind: str) -> Iterator[None]:
    """Turns a failure to read `path` into a `DamagedScan`. Decoders raise all sorts on damaged bytes."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        # A decoder's own words may quote the header.
        cause = getattr(error, "strerror", None) or "it is damaged, cut short or in another format"
        raise DamagedScan(f"{path} cannot be read as {kind}: {cause}. Replace it or move it away.") from error


def children(folder: Path) -> tuple[list[Path], list[Path]]:
    """The subfolders and the files of `folder`, less those that operating systems leave behind."""
    with naming(folder, "a folder"):
        entries = sorted(folder.iterdir(), key=lambda entry: natural_key(entry.name))
        folders: list[Path] = []
        files: list[Path] = []
        for entry in entries:
            if not entry.name.startswith(".") and entry.name.lower() not in SYSTEM_FILES:
                (folders if entry.is_dir() else files).append(entry)
    return folders, files


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder from `folder` down, with its files. Links are followed."""
    real = folder.resolve()
    if real in above:
        raise InputError(f"{folder} is a link to a folder that contains it. Remove the link.")
    folders, files = children(folder)
    yield folder, files
    for child in folders:
        yield from walk(child, (*above, real))


def wrappers(folder: Path) -> Iterator[Path]:
    """`folder`, and each folder below it that is alone in its parent."""
    for inner, _ in walk(folder):
        yield inner
        if len(children(inner)[0]) != 1:
            return


def is_document(file: Path) -> bool:
    """Whether its name shows that it is no scan, or only the second half of one."""
    return bool(_DOCUMENT.search(file.name)) or is_second_half(file)


def is_second_half(file: Path) -> bool:
    return file.suffix.lower() == ".img" and file.with_suffix(".hdr" if file.suffix.islower() else ".HDR").exists()


def loose(folder: Path, files: list[Path], why: str) -> list[LeftOut]:
    """One line for all the unused files of a folder."""
    files = [
        file for file in files if file.name != SYNTHETIC_MARK and file.suffix != ".json" and not is_second_half(file)
    ]
    if len(files) > 1:
        return [LeftOut(f"{folder} ({files[0].name} and {len(files) - 1} more)", why)]
    return [LeftOut(str(file), why) for file in files]
