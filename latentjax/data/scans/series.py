"""One modality of one case: find its stacks, choose among them, and say what was left out."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from latentjax.config.reading import Reading
from latentjax.data.cohort import Case, Cohort, LeftOut, Series, Volume
from latentjax.data.scans.descriptions import TRACERS, UNWANTED, described_modality, kinds_named
from latentjax.data.scans.files import (
    SCAN_ENDING,
    VOLUME_ENDING,
    is_second_half,
    loose,
    modality_name,
    naming,
    natural_key,
    walk,
)
from latentjax.data.scans.kinds import is_emission, stated
from latentjax.data.scans.layouts import Source
from latentjax.data.scans.pictures import picture_stacks
from latentjax.data.scans.pixels import finite, to_eight_bits, to_squares
from latentjax.data.scans.stack import EARLY_FRAMES, LATER_VOLUMES, MASK, Stack, nearest
from latentjax.data.scans.values import is_ct, why_no_scan
from latentjax.errors import DamagedScan, InputError

ENDINGS = {"picture": (".png", ".jpg", ".jpeg"), "dicom": (".dcm", ".ima")}
NOT_A_SCAN = "not a PNG, JPEG, DICOM, NIfTI or MGH file"
NOT_CHOSEN, SKIPPED = "not chosen by --series", "named by --skip_series"
TOO_SHORT = "fewer than 3 consecutive slices, so no triplet; --triplets= reads single images"
# A volume that is thinner than the first is a slab, and one with coarser voxels than the second shows no anatomy.
LEAST_BRAIN_MM, COARSEST_MM = 79.9, 10.1


def read_sources(
    case: Case, sources: Iterable[Source], reading: Reading, is_wanted: Callable[[str], bool], tolerant: bool
) -> tuple[Case, list[LeftOut]]:
    """`case` with the scans in `sources`. If `tolerant`, each is decoded once, and a damaged one becomes a fault."""
    scans: dict[str, tuple[Series, ...]] = {}
    left_out, faults = [], []
    for source in (source for source in sources if source.modality is None or is_wanted(source.modality)):
        try:
            found = list(_read_source(source, reading, is_wanted))
            for one in (one[1] for one in found if tolerant and not isinstance(one, LeftOut)):
                one.load()
        except DamagedScan as error:
            if not tolerant:
                raise
            faults.append(f"a scan is damaged: {str(error).partition(' cannot be read as')[0]}")
            continue
        left_out += [item for item in found if isinstance(item, LeftOut)]
        for modality, series in (item for item in found if not isinstance(item, LeftOut)):
            scans[modality] = (*scans.get(modality, ()), series)
    return replace(case, scans=dict(sorted(scans.items())), faults=tuple(faults)), left_out


def read_series(path: Path, modality: str, reading: Reading) -> tuple[tuple[Series, ...], list[LeftOut]]:
    """The series in a modality's folder, or in one file."""
    case, left_out = read_sources(Case(""), [Source(path, name := modality_name(modality))], reading, bool, False)
    return case.scans.get(name, ()), left_out


def _read_source(
    source: Source, reading: Reading, is_wanted: Callable[[str], bool]
) -> Iterator[tuple[str, Series] | LeftOut]:
    if not source.path.exists():
        raise InputError(f"{source.path} does not exist. Correct the path, or fetch the file if it is a link.")
    for stack in _find(source.path):
        if isinstance(stack, LeftOut):
            yield stack
            continue
        # Where a file is a subject, its name says who they are and not what it is.
        own = "" if source.path.is_file() and not (source.modality or stack.name != _stem(source.path)) else stack.name
        name = "/".join(filter(None, (source.description * (source.description not in own), own)))
        # Pictures were exported by hand, and their folder is taken at its word.
        stack = replace(stack, name=name, kinds=stated(stack.kinds, kinds_named(name)) if stack.sample else ())
        if not is_wanted(modality := source.modality or _own_modality(stack)):
            continue
        if stack.late:
            emission = "pt" in stack.kinds or is_emission(modality, reading.striatal)
            yield LeftOut(str(stack.path), EARLY_FRAMES if emission else LATER_VOLUMES)
            stack = replace(stack, read=stack.late.read) if emission else stack
        outcome = (
            _unwanted(stack.name, modality, reading)
            or _why_foreign(stack, modality, reading)
            or _select(stack, modality, reading)
        )
        if isinstance(outcome, Series):
            yield modality, replace(outcome, kinds=stack.kinds, date=source.date or stack.date)
        else:
            what = f"{stack.path} ({stack.name or 'unnamed'}, {stack.shape[0]} slices)"
            yield LeftOut(what, outcome, asked=outcome in (NOT_CHOSEN, SKIPPED))


def _stem(path: Path) -> str:
    return SCAN_ENDING.sub("", path.name)


def _own_modality(stack: Stack) -> str:
    """Where no folder says."""
    devices = {"nm": "dat", "pt": "pet", "ct": "ct"}
    by_tracer = described_modality(" ".join(kind for kind in stack.kinds if kind in TRACERS))
    by_device = next((devices[kind] for kind in stack.kinds if kind in devices), None)
    return by_tracer or by_device or (described_modality(stack.name) if stack.sample else None) or "mri"


def _why_foreign(stack: Stack, modality: str, reading: Reading) -> str | None:
    """By its values. A few slices settle most, and any doubt is then tried on all of them."""
    if stack.sample is None:
        return None
    if not len(values := stack.sample()):
        return None
    if (
        (modality == "mri" or is_emission(modality, reading.striatal))
        and "ct" not in modality.replace("spect", "").split("_")
        and ("ct" in stack.kinds or is_ct(values))
    ):
        return "a CT series among MRI, PET or SPECT scans"
    if any(UNWANTED[MASK].search(part) for _, part in name_parts(reading.series)) or not (why := why_no_scan(values)):
        return None
    return why if len(values) >= stack.shape[0] else why_no_scan(stack.read()[..., 0])


def name_parts(choices: tuple[str, ...]) -> list[tuple[str, str]]:
    """Splits each `modality:part` of `--series` or `--skip_series`. A bare part is about `mri`."""
    split = (choice.lower().rpartition(":") for choice in choices)
    return [(modality_name(modality) or "mri", part.strip()) for modality, _, part in split]


def _find(path: Path) -> Iterator[Stack | LeftOut]:
    if is_second_half(path):
        path = path.with_suffix(".hdr" if path.suffix.islower() else ".HDR")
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

            found += dicom_stacks(by_format["dicom"])
        for file in by_format["nifti"]:
            from latentjax.data.scans.nifti import nifti_stacks

            found += nifti_stacks(file)
        yield from (item for item in found if isinstance(item, LeftOut))
        inside = folder.relative_to(folders[0][0]).parts
        stacks = [item for item in found if isinstance(item, Stack)]
        for stack in sorted(stacks, key=lambda stack: natural_key(stack.name)):
            yield replace(stack, name="/".join(filter(None, (*inside, stack.name))))


def _format(path: Path) -> str | None:
    """By the name's ending. DICOM exports have any ending or none, but a signature or a usual first element."""
    if VOLUME_ENDING.search(path.name):
        return "nifti"
    if is_second_half(path):
        return None
    for name, endings in ENDINGS.items():
        if path.name.lower().endswith(endings):
            return name
    with naming(path, "a scan"), path.open("rb") as stream:
        start = stream.read(132)
    return (
        "dicom"
        if start[128:] == b"DICM" or re.match(rb"[\x02\x08]\0[\0-\x18]\0([A-Z]{2}|.\0\0\0)", start, re.S)
        else None
    )


def _unwanted(name: str, modality: str, reading: Reading) -> str | None:
    name = name.lower()
    chosen = [part for owner, part in name_parts(reading.series) if owner == modality]
    for why, pattern in UNWANTED.items():
        if pattern.search(name) and not any(pattern.search(part) for part in chosen):
            return why
    if chosen and not any(part in name for part in chosen):
        return NOT_CHOSEN
    if any(owner == modality and part in name for owner, part in name_parts(reading.skip_series)):
        return SKIPPED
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


def check_choices(cohort: Cohort, reading: Reading) -> None:
    """What the user asked for by name must have been found."""
    used = {(name, one.name.lower()) for case in cohort.cases for name, series in case.scans.items() for one in series}
    for modality, part in name_parts(reading.series):
        if not any(owner == modality and part in name for owner, name in used):
            raise InputError(
                f"There is no usable {modality} series with '{part}' in its name. Correct --series, as "
                "modality:part; `latentjax inspect` without it lists the names."
            )
    if reading.skip_series and not any(item.why == SKIPPED for item in cohort.left_out):
        raise InputError(
            "--skip_series names no series that would be used. Correct it, as modality:part, or leave it out."
        )
