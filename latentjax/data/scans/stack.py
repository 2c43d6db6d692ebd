"""What every format is reduced to: a stack of slices whose header has been read."""

import datetime
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from latentjax.errors import InputError

MAX_PIXELS = 8192 * 8192
MAX_VOXELS = 2**29

SURVEY = "a survey scan"
MASK = "a mask or segmentation"
PHASE = "a phase or imaginary image"
TRANSMISSION = "a transmission or attenuation map"
MOSAIC = "a mosaic of slices; convert it to NIfTI"
EARLY_FRAMES = "the early frames of a dynamic scan"
LATER_VOLUMES = "volumes after the first of a time or diffusion series"


@dataclass(frozen=True, eq=False)
class Stack:
    """Consecutive slices as stored.

    Attributes:
        name: What `--series` is matched against.
        path: The first file.
        shape: Slices, rows and columns.
        read: Decodes to `[slices, rows, columns, channels]`. Only 8-bit data is uint8.
        pixel: Height and width of a pixel.
        step: Millimetres between slices. Set only for grey volumes whose `pixel` is in millimetres too.
        plane: `axial`, `coronal` or `sagittal`, where the file says.
        affine: From slice, row and column to mm to the right, the front and the top, where the file says.
        sample: Decodes the few slices that are cheap to have, or all, as `[slices, rows, columns]`. None for pictures.
        late: If it is the first of several volumes: the mean of the late ones.
        kinds: What its header says it is.
    """

    name: str
    path: Path
    shape: tuple[int, int, int]
    read: Callable[[], np.ndarray]
    pixel: tuple[float, float] = (1.0, 1.0)
    step: float | None = None
    plane: str | None = None
    affine: np.ndarray | None = None
    sample: Callable[[], np.ndarray] | None = None
    late: "Stack | None" = None
    kinds: tuple[str, ...] = ()
    date: datetime.date | None = None


def late_frames(count: int) -> range:
    """The last third, by when a tracer has been taken up."""
    return range(count - math.ceil(count / 3), count)


def check_size(path: Path, slices: int, rows: int, columns: int) -> None:
    """Refuses, from the header alone, what would not fit in memory."""
    if min(slices, rows, columns) < 1:
        raise InputError(f"{path} holds no pixels. Replace it or move it away.")
    if rows * columns > MAX_PIXELS or math.prod((slices, rows, columns)) > MAX_VOXELS:
        raise InputError(
            f"{path} declares {slices:,} slices of {rows:,} x {columns:,} pixels. The limits are "
            f"{MAX_PIXELS:,} pixels a slice and {MAX_VOXELS:,} a series. Crop or downsample it."
        )


def nearest(value: float) -> int:
    """Rounds with the boundary off the half, where spacings that differ in their last digit would part."""
    return math.floor(value + 0.513)
