"""DICOM files, sorted into stacks and decoded."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from nibabel.affines import from_matvec
from pydicom.pixels import apply_color_lut

from latentjax.data.cohort import LeftOut
from latentjax.data.scans.dicom_codecs import decode
from latentjax.data.scans.dicom_headers import KIND, Acquisition, Frame, read_frames
from latentjax.data.scans.files import loose, naming
from latentjax.data.scans.orientation import oriented
from latentjax.data.scans.stack import LATER_VOLUMES, Stack, check_size

SAME_DIRECTION = 1e-3
SAME_PLACE_MM = 0.01
EVEN_SPACING = 0.2
TO_RIGHT_FRONT_TOP = np.diag([-1.0, -1.0, 1.0, 1.0])


class Slice(NamedTuple):
    """All that decoding needs of a frame, and so all that a cohort keeps of it."""

    path: str
    frame: int
    slope: float
    intercept: float


def dicom_stacks(files: list[Path], wants_ct: bool) -> Iterator[Stack | LeftOut]:
    """The stacks in one folder's DICOM files."""
    acquisitions: dict[Acquisition, list[list[Frame]]] = defaultdict(list)
    not_images = []
    for path in files:
        described = read_frames(path, wants_ct)
        if not described:
            not_images.append(path)
        for acquisition, frame in described:
            groups = acquisitions[acquisition]
            group = next((group for group in groups if acquisition.unusable or _parallel(group[0], frame)), None)
            if group is None:
                groups.append([frame])
            else:
                group.append(frame)
    yield from loose(files[0].parent, not_images, "a DICOM file without an image")
    for acquisition, groups in acquisitions.items():
        for frames in groups:
            frames.sort(key=lambda frame: frame.number or 0)
            if acquisition.unusable:
                yield _left_out(acquisition, frames, acquisition.unusable)
            elif frames[0].cosines is None:
                yield from _as_numbered(acquisition, frames)
            else:
                yield from _by_position(acquisition, frames, frames[0].cosines)


def _parallel(one: Frame, other: Frame) -> bool:
    if np.abs(np.subtract(one.pixel or 0, other.pixel or 0)).max() > SAME_PLACE_MM:
        return False
    if one.cosines is None or other.cosines is None:
        return one.cosines is other.cosines
    return np.abs(one.cosines - other.cosines).max() < SAME_DIRECTION


def _left_out(acquisition: Acquisition, frames: list[Frame], why: str) -> LeftOut:
    return LeftOut(f"{frames[0].path} ({acquisition.name or 'unnamed'}, {len(frames)} slices)", why)


def _as_stored(acquisition: Acquisition, frames: list[Frame]) -> Stack:
    first = frames[0]
    shape = len(frames), acquisition.rows, acquisition.columns
    check_size(first.path, *shape)
    slices = tuple(Slice(str(frame.path), frame.index, frame.slope, frame.intercept) for frame in frames)
    step = first.step if first.pixel and not acquisition.colour else None
    return Stack(acquisition.name, first.path, shape, partial(_read, slices), first.pixel or (1.0, 1.0), step)


def _as_numbered(acquisition: Acquisition, frames: list[Frame]) -> Iterator[Stack]:
    """With no geometry, nothing is turned, and a jump in the instance numbers ends a stack."""
    start = 0
    for end in range(1, len(frames) + 1):
        last = frames[end - 1]
        if end == len(frames) or not (
            frames[end].path == last.path or last.number is None or frames[end].number == last.number + 1
        ):
            yield _as_stored(acquisition, frames[start:end])
            start = end


def _by_position(acquisition: Acquisition, frames: list[Frame], cosines: np.ndarray) -> Iterator[Stack | LeftOut]:
    normal = np.cross(*cosines)
    positions = np.array([frame.position for frame in frames])
    heights = positions @ normal
    rising = np.argsort(heights)
    levels = np.split(rising, np.flatnonzero(np.diff(heights[rising]) > SAME_PLACE_MM) + 1)
    earliest = [int(level.min()) for level in levels]
    gaps = np.diff(heights[earliest])
    if len(gaps) and np.ptp(gaps) > EVEN_SPACING * gaps.min():
        yield _left_out(acquisition, frames, "slices are missing or unevenly spaced")
        return
    if later := [frames[at] for at in sorted(set(range(len(frames))) - set(earliest))]:
        yield _left_out(acquisition, later, LATER_VOLUMES)
    stack = _as_stored(acquisition, [frames[at] for at in earliest])
    step = (positions[earliest[-1]] - positions[earliest[0]]) / len(gaps) if len(gaps) else normal
    axes = np.column_stack([step, cosines[1] * stack.pixel[0], cosines[0] * stack.pixel[1]])
    with naming(stack.path, KIND):
        turned = oriented(
            stack.name,
            stack.path,
            stack.shape,
            TO_RIGHT_FRONT_TOP @ from_matvec(axes, positions[earliest[0]]),
            stack.read,
        )
    yield turned if frames[0].pixel and not acquisition.colour else replace(turned, step=None, affine=None)


def _read(slices: tuple[Slice, ...]) -> np.ndarray:
    rescaled = any((one.slope, one.intercept) != (1, 0) for one in slices)
    by_file = defaultdict(list)
    for at, one in enumerate(slices):
        by_file[one.path].append((at, one))
    volume = np.empty(0)
    for path, wanted in by_file.items():
        with naming(Path(path), KIND):
            dataset = pydicom.dcmread(path)
            frames = _frames(dataset)
            # In counts, more is more, however a viewer is told to shade them.
            inverted = dataset.PhotometricInterpretation == "MONOCHROME1" and dataset.get("Modality") not in (
                "NM",
                "PT",
            )
            if not volume.size:
                volume = np.empty((len(slices), *frames.shape[1:]), float if rescaled else frames.dtype.type)
            for at, one in wanted:
                plane = frames[one.frame] * one.slope + one.intercept if rescaled else frames[one.frame]
                if inverted:
                    plane = -plane if plane.dtype.kind == "f" else ~plane
                volume[at] = plane
    return volume


def _frames(dataset: pydicom.Dataset) -> np.ndarray:
    """`[frames, rows, columns, channels]`."""
    values = decode(dataset)
    channels = dataset.SamplesPerPixel
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        values, channels = apply_color_lut(values, dataset)[..., :3], 3
    return values.reshape(-1, dataset.Rows, dataset.Columns, channels)
