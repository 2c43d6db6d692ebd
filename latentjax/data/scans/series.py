"""One modality of one case: find its stacks, choose among them, and say what was left out."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from latentjax.data.cohort import LeftOut, Series
from latentjax.data.scans import pictures
from latentjax.data.scans.files import modality_name, natural_key, walk
from latentjax.data.scans.pixels import finite, to_eight_bits, to_squares
from latentjax.data.scans.stack import Stack
from latentjax.errors import InputError
from latentjax.reading import Reading

NOT_A_SCAN = "not a PNG, JPEG, DICOM or NIfTI file"
TOO_SHORT = "fewer than 3 consecutive slices, so no triplet; --triplets= reads single images"
UNWANTED = {
    "a survey scan": re.compile(r"survey|scout|locali[sz]er|topogram|(?<![a-z])loc(?![a-z])"),
    "a mask or segmentation": re.compile(r"(?<![a-z])(mask|[dp]?seg|segmentation)s?(?![a-z])"),
}


def read_series(path: Path, modality: str, reading: Reading) -> tuple[tuple[Series, ...], list[LeftOut]]:
    """Lists the series in a modality's folder, or in one file, from headers alone."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Correct the path, or fetch the file if it is a link.")
    modality = modality_name(modality)
    series, left_out = [], []
    for found in _find(path):
        if isinstance(found, LeftOut):
            left_out.append(found)
            continue
        outcome = _unwanted(found.name, modality, reading) or _select(found, modality, reading)
        if isinstance(outcome, Series):
            series.append(outcome)
        else:
            left_out.append(LeftOut(f"{found.path} ({found.name}, {found.shape[0]} slices)", outcome))
    return tuple(series), left_out


def name_parts(choices: tuple[str, ...]) -> list[tuple[str, str]]:
    """Splits each `modality:part` of `--series` or `--skip_series`. A bare part is about `mri`."""
    split = (choice.lower().rpartition(":") for choice in choices)
    return [(modality_name(modality) or "mri", part.strip()) for modality, _, part in split]


def _find(path: Path) -> Iterator[Stack | LeftOut]:
    folders = list(walk(path)) if path.is_dir() else [(path.parent, [path])]
    for folder, files in folders:
        images = [file for file in files if file.suffix.lower() in pictures.SUFFIXES]
        others = [file for file in files if file.suffix.lower() not in pictures.SUFFIXES]
        if others:
            yield LeftOut(f"{folder} ({len(others)} files)", NOT_A_SCAN)
        inside = folder.relative_to(folders[0][0]).parts
        for stack in sorted(pictures.picture_stacks(images), key=lambda stack: natural_key(stack.name)):
            yield replace(stack, name="/".join(filter(None, (*inside, stack.name))))


def _unwanted(name: str, modality: str, reading: Reading) -> str | None:
    name = name.lower()
    chosen = [part for owner, part in name_parts(reading.series) if owner == modality]
    for why, pattern in UNWANTED.items():
        if pattern.search(name) and not any(pattern.search(part) for part in chosen):
            return why
    if chosen and not any(part in name for part in chosen):
        return "not chosen by --series"
    if any(owner == modality and part in name for owner, part in name_parts(reading.skip_series)):
        return "named by --skip_series"
    return None


def _select(stack: Stack, modality: str, reading: Reading) -> Series | str:
    """The slices of `stack` that the network sees, or why there are none."""
    triplets = modality in map(modality_name, reading.triplets)
    dat = modality in map(modality_name, reading.striatal)
    kept = range(stack.shape[0]) if dat else _stated_range(stack.shape[0], reading.slice_range)
    if triplets and len(kept) < 3:
        return TOO_SHORT

    def load() -> np.ndarray:
        values = finite(stack.read()[kept.start : kept.stop])
        return to_squares(to_eight_bits(values, keep_peak=dat), stack.pixel, grey=triplets)

    return Series(stack.name or modality, len(kept), stack.shape[1:], load)


def _stated_range(slices: int, fractions: tuple[float, ...]) -> range:
    """Every slice that lies wholly or partly between the two fractions."""
    if len(fractions) != 2 or not 0 <= fractions[0] < fractions[1] <= 1:
        raise InputError(
            f"--slice_range is {','.join(map(str, fractions))}. Give two rising fractions, such as 0.3,0.7."
        )
    start, stop = (round(fraction * slices, 9) for fraction in fractions)
    return range(math.floor(start), math.ceil(stop))
