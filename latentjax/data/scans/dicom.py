"""DICOM files, sorted into stacks and decoded."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from nibabel.affines import from_matvec
from pydicom.pixels import apply_color_lut

from latentjax.data.cohort import LeftOut
from latentjax.data.scans.dicom_codecs import decode
from latentjax.data.scans.dicom_headers import KIND, Acquisition, Frame, open_dicom, read_frames
from latentjax.data.scans.files import loose, naming
from latentjax.data.scans.orientation import oriented
from latentjax.data.scans.stack import LATER_VOLUMES, Stack, check_size, late_frames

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


def dicom_stacks(files: list[Path]) -> Iterator[Stack | LeftOut]:
    """The stacks in one folder's DICOM files."""
    by_file = {path: read_frames(path) for path in files}
    yield from loose(
        files[0].parent, [path for path, own in by_file.items() if not own], "a DICOM file without an image"
    )
    described = [pair for own in by_file.values() for pair in own]
    sizes = Counter(acquisition.series for acquisition, _ in described)
    acquisitions: dict[Acquisition, list[list[Frame]]] = defaultdict(list)
    for acquisition, frame in described:
        # Some anonymisers give each slice a series identifier of its own.
        groups = acquisitions[acquisition._replace(series="") if sizes[acquisition.series] == 1 else acquisition]
        if group := next((group for group in groups if acquisition.unusable or _parallel(group[0], frame)), None):
            group.append(frame)
        else:
            groups.append([frame])
    for acquisition, groups in zip(_told_apart(list(acquisitions)), acquisitions.values(), strict=True):
        for frames in groups:
            frames.sort(key=lambda frame: frame.number or 0)
            if acquisition.unusable:
                yield _left_out(acquisition, frames, acquisition.unusable)
            elif frames[0].cosines is None:
                yield from _as_numbered(acquisition, frames)
            else:
                yield from _by_position(acquisition, frames, frames[0].cosines)


def _told_apart(acquisitions: list[Acquisition]) -> Iterator[Acquisition]:
    """Each with its echo among its kinds, and with a name that says how it differs from others of that name."""
    for one in acquisitions:
        twins = [other for other in acquisitions if other.name == one.name and not other.unusable]
        # Some scanners make each echo a series. Repeated scans differ in their echo times too, but hardly.
        times = sorted({other.echo for other in twins} | {one.echo})
        rank = sum(
            later[0] > 1.1 * earlier[0] or later[1] != earlier[1]
            for earlier, later in pairwise(times)
            if later <= one.echo
        )
        several = times[-1][0] > 1.1 * times[0][0] or times[-1][1] != times[0][1]
        one = one._replace(kinds=(*one.kinds, *[f"echo {rank + 1}"] * several))
        marks = [kind for kind in one.kinds if any(kind not in other.kinds for other in twins)]
        marks += [f"#{one.number}"] * (not marks and any(other.number != one.number for other in twins))
        yield one._replace(name=" ".join(filter(None, (one.name, *marks))))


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
    slices = _slices(frames)
    step = first.step if first.pixel and not acquisition.colour else None
    return Stack(acquisition.name, first.path, shape, partial(_read, slices), first.pixel or (1.0, 1.0), step)


def _slices(frames: Iterable[Frame]) -> tuple[Slice, ...]:
    return tuple(Slice(str(frame.path), frame.index, frame.slope, frame.intercept) for frame in frames)


def _described(stack: Stack, acquisition: Acquisition, frames: list[Frame]) -> Stack:
    middle = _slices(frames[len(frames) // 2 :][:1])
    sample = None if acquisition.colour else lambda: _read(middle)[..., 0]
    return replace(stack, sample=sample, kinds=acquisition.kinds, date=frames[0].date)


def _as_numbered(acquisition: Acquisition, frames: list[Frame]) -> Iterator[Stack]:
    """With no geometry, nothing is turned, and a jump in the instance numbers ends a stack."""
    start = 0
    for end in range(1, len(frames) + 1):
        last = frames[end - 1]
        if end == len(frames) or not (
            frames[end].path == last.path or last.number is None or frames[end].number == last.number + 1
        ):
            yield _described(_as_stored(acquisition, frames[start:end]), acquisition, frames[start:end])
            start = end


def _by_position(acquisition: Acquisition, frames: list[Frame], cosines: np.ndarray) -> Iterator[Stack | LeftOut]:
    normal = np.cross(*cosines)
    positions = np.array([frame.position for frame in frames])
    if frames[0].onward is not None and not np.ptp(positions, axis=0).any():
        positions += np.outer([frame.number or at for at, frame in enumerate(frames)], frames[0].onward)
    heights = positions @ normal
    rising = np.argsort(heights)
    places = np.split(rising, np.flatnonzero(np.diff(heights[rising]) > SAME_PLACE_MM) + 1)
    levels = [sorted(place, key=lambda at: (frames[at].time, at)) for place in places]
    earliest = [level[0] for level in levels]
    first, gaps = [frames[at] for at in earliest], np.diff(heights[earliest])
    if len(gaps) and np.ptp(gaps) > EVEN_SPACING * gaps.min():
        yield _left_out(acquisition, frames, "slices are missing or unevenly spaced")
        return
    if len(frames) > len(first) and not _one_volume(frames, levels):
        yield _left_out(acquisition, frames, "its slices cannot be sorted into whole volumes")
        return
    stack = _as_stored(acquisition, first)
    step = (positions[earliest[-1]] - positions[earliest[0]]) / len(gaps) if len(gaps) else normal
    axes = np.column_stack([step, cosines[1] * stack.pixel[0], cosines[0] * stack.pixel[1]])

    def turned(read: Callable[[], np.ndarray]) -> Stack:
        with naming(stack.path, KIND):
            one = oriented(
                stack.name,
                stack.path,
                stack.shape,
                TO_RIGHT_FRONT_TOP @ from_matvec(axes, positions[earliest[0]]),
                read,
            )
        return one if frames[0].pixel and not acquisition.colour else replace(one, step=None, affine=None)

    # The further frames of a SPECT file are other energy windows more often than other times.
    in_time = (count := min(map(len, levels))) > 1 and not (
        frames[0].path == frames[-1].path and "nm" in acquisition.kinds
    )
    volumes = [_slices(frames[level[at]] for level in levels) for at in late_frames(count)]
    if len(frames) > len(first) and not in_time:
        yield _left_out(acquisition, [frames[at] for level in levels for at in level[1:]], LATER_VOLUMES)
    late = turned(lambda: np.mean([_read(one) for one in volumes], axis=0)) if in_time else None
    yield replace(_described(turned(stack.read), acquisition, first), late=late)


def _one_volume(frames: list[Frame], levels: list[list[int]]) -> bool:
    """Whether the first frames of all places go together: by their time, or else by a regular order of the files."""
    first = [frames[level[0]] for level in levels]
    if any(len({frames[at].time for at in level}) > 1 for level in levels):
        return len({frame.time[0] for frame in first}) == 1
    strides = set(np.diff(sorted(level[0] for level in levels)).tolist())
    return len(strides) <= 1 or (max(map(len, levels)) > min(map(len, levels)) == 1 and strides <= {1, 2})


def _read(slices: tuple[Slice, ...]) -> np.ndarray:
    rescaled = any((one.slope, one.intercept) != (1, 0) for one in slices)
    by_file = defaultdict(list)
    for at, one in enumerate(slices):
        by_file[one.path].append((at, one))
    planes, padding = {}, {}
    for path, wanted in by_file.items():
        with naming(Path(path), KIND):
            dataset = open_dicom(path, pixels=True)
            frames = _frames(dataset)
            # In counts, more is more, however a viewer is told to shade them.
            inverted = dataset.PhotometricInterpretation == "MONOCHROME1" and dataset.get("Modality") not in (
                "NM",
                "PT",
            )
            limits = [dataset.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
            # The limits are often stored unsigned beside signed pixels.
            ends = np.array([limit for limit in limits if limit is not None], int).astype(frames.dtype)
            for at, one in wanted:
                plane = frames[one.frame]
                if ends.any() and dataset.PhotometricInterpretation.startswith("MONOCHROME"):
                    padding[at] = (plane >= ends.min()) & (plane <= ends.max())
                plane = plane * one.slope + one.intercept if rescaled else plane
                planes[at] = (-plane if plane.dtype.kind == "f" else ~plane) if inverted else plane
    # Files of one series may differ in being signed, and stacking finds a type that holds both.
    volume = np.stack([planes.pop(at) for at in range(len(slices))])
    if padding:
        padded = np.stack([padding.get(at, np.zeros(volume.shape[1:], bool)) for at in range(len(slices))])
        volume[padded] = 0 if padded.all() else volume[~padded].min()
    return volume


def _frames(dataset: pydicom.Dataset) -> np.ndarray:
    """`[frames, rows, columns, channels]`."""
    values = decode(dataset)
    channels = dataset.SamplesPerPixel
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        values, channels = apply_color_lut(values, dataset)[..., :3], 3
    return values.reshape(-1, dataset.Rows, dataset.Columns, channels)
