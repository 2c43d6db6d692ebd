"""One modality of one case: find its stacks, choose among them, and say what was left out."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from latentjax.config.reading import Reading
from latentjax.data.cohort import LeftOut, Series, Volume
from latentjax.data.scans.files import loose, modality_name, naming, natural_key, walk
from latentjax.data.scans.pictures import picture_stacks
from latentjax.data.scans.pixels import finite, to_eight_bits, to_squares
from latentjax.data.scans.stack import MASK, SURVEY, Stack, nearest
from latentjax.errors import InputError

ENDINGS = {"picture": (".png", ".jpg", ".jpeg"), "nifti": (".nii", ".nii.gz"), "dicom": (".dcm", ".ima")}
NOT_A_SCAN = "not a PNG, JPEG, DICOM or NIfTI file"
TOO_SHORT = "fewer than 3 consecutive slices, so no triplet; --triplets= reads single images"
# A volume that is thinner than the first is a slab, and one with coarser voxels than the second shows no anatomy.
LEAST_BRAIN_MM, COARSEST_MM = 79.9, 10.1
UNWANTED = {
    SURVEY: re.compile(r"survey|scout|locali[sz]er|topogram|(?<![a-z])loc(?![a-z])"),
    MASK: re.compile(r"(?<![a-z])((brain|deface)?mask|[dp]?seg|segmentation)s?(?![a-z])"),
}


def read_series(path: Path, modality: str, reading: Reading) -> tuple[tuple[Series, ...], list[LeftOut]]:
    """Lists the series in a modality's folder, or in one file, from headers alone."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Correct the path, or fetch the file if it is a link.")
    modality = modality_name(modality)
    series, left_out = [], []
    for found in _find(path, wants_ct=not _among(modality, ("mri", *reading.striatal))):
        if isinstance(found, LeftOut):
            left_out.append(found)
            continue
        outcome = _unwanted(found.name, modality, reading) or _select(found, modality, reading)
        if isinstance(outcome, Series):
            series.append(outcome)
        else:
            left_out.append(LeftOut(f"{found.path} ({found.name or 'unnamed'}, {found.shape[0]} slices)", outcome))
    return tuple(series), left_out


def name_parts(choices: tuple[str, ...]) -> list[tuple[str, str]]:
    """Splits each `modality:part` of `--series` or `--skip_series`. A bare part is about `mri`."""
    split = (choice.lower().rpartition(":") for choice in choices)
    return [(modality_name(modality) or "mri", part.strip()) for modality, _, part in split]


def _find(path: Path, wants_ct: bool) -> Iterator[Stack | LeftOut]:
    if path.is_file() and _format(path) is None:
        raise InputError(f"{path} is {NOT_A_SCAN}. Give a scan in one of those formats.")
    folders = list(walk(path)) if path.is_dir() else [(path.parent, [path])]
    for folder, files in folders:
        by_format = defaultdict(list)
        for file in files:
            by_format[_format(file)].append(file)
        yield from loose(folder, by_format[None], NOT_A_SCAN)
        found: list[Stack | LeftOut] = list(picture_stacks(by_format["picture"]))
        # These libraries are slow to import, and most cohorts need neither.
        if by_format["dicom"]:
            from latentjax.data.scans.dicom import dicom_stacks

            found += dicom_stacks(by_format["dicom"], wants_ct)
        for file in by_format["nifti"]:
            from latentjax.data.scans.nifti import nifti_stacks

            found += nifti_stacks(file)
        yield from (item for item in found if isinstance(item, LeftOut))
        inside = folder.relative_to(folders[0][0]).parts
        stacks = [item for item in found if isinstance(item, Stack)]
        for stack in sorted(stacks, key=lambda stack: natural_key(stack.name)):
            yield replace(stack, name="/".join(filter(None, (*inside, stack.name))))


def _format(path: Path) -> str | None:
    """By the name's ending. DICOM exports have any ending or none, but a signature."""
    for name, endings in ENDINGS.items():
        if path.name.lower().endswith(endings):
            return name
    with naming(path, "a scan"), path.open("rb") as stream:
        return "dicom" if stream.read(132)[128:] == b"DICM" else None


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
    triplets = _among(modality, reading.triplets)
    dat = _among(modality, reading.striatal)
    kept = range(stack.shape[0]) if dat else _stated_range(stack.shape[0], reading.slice_range)
    if triplets and len(kept) < 3:
        return TOO_SHORT

    def pixels(values: np.ndarray) -> np.ndarray:
        return to_squares(to_eight_bits(values, keep_peak=dat), stack.pixel, grey=triplets)

    name, size = stack.name or modality, stack.shape[1:]
    volume = _as_volume(stack) if len(kept) == stack.shape[0] else None
    sides = "" if stack.affine is None else "AP" if stack.plane == "sagittal" else "RL"
    if not (dat and stack.step and len(kept) > 1 and stack.plane in ("axial", None)):
        return Series(
            name,
            len(kept),
            size,
            lambda: pixels(finite(stack.read()[kept.start : kept.stop])),
            None,
            volume,
            sides=sides,
        )

    from latentjax.data.scans.striatum import binding_ratio, find_striatum

    if not 0 < reading.dat_slab < math.inf:
        raise InputError(f"--dat_slab is {reading.dat_slab}. Give a thickness in millimetres, such as 16.")
    spacing = stack.step, *stack.pixel
    slices = min(max(nearest(reading.dat_slab / stack.step), 3 if triplets else 1), len(kept))

    def load_slab() -> np.ndarray:
        values = finite(stack.read())
        return pixels(values[find_striatum(values[..., 0], spacing, slices).slab])

    def ratio() -> float:
        return binding_ratio(finite(stack.read())[..., 0], spacing, slices)

    return Series(name, slices, size, load_slab, ratio, volume, sides=sides)


def _as_volume(stack: Stack) -> Callable[[], Volume] | None:
    """Without an orientation a brain could still be found, but not which side of it is the left."""
    if (affine := stack.affine) is None:
        return None
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    if (spacing * stack.shape).min() < LEAST_BRAIN_MM or spacing.max() > COARSEST_MM:
        return None
    return lambda: Volume(finite(stack.read())[..., 0], affine)


def _among(modality: str, names: tuple[str, ...]) -> bool:
    return modality in map(modality_name, names)


def _stated_range(slices: int, fractions: tuple[float, ...]) -> range:
    """Every slice that lies wholly or partly between the two fractions."""
    if len(fractions) != 2 or not 0 <= fractions[0] < fractions[1] <= 1:
        raise InputError(
            f"--slice_range is {','.join(map(str, fractions))}. Give two rising fractions, such as 0.3,0.7."
        )
    start, stop = (round(fraction * slices, 9) for fraction in fractions)
    return range(math.floor(start), math.ceil(stop))
