"""One orientation for every volume, decided by its geometry and never by the order it was stored in."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from nibabel import orientations

from latentjax.data.scans.stack import Stack

# Where slices, rows and columns run to, as a radiologist views each plane. Listed by the axis they cut.
PLANES = {"sagittal": "LIP", "coronal": "PIL", "axial": "SPL"}
# Just over 2, because a ratio of exactly 2 is common and must not hang on a header's last digit.
LOPSIDED = 2.013


def oriented(
    name: str, path: Path, shape: tuple[int, int, int], affine: np.ndarray, read: Callable[[], np.ndarray]
) -> Stack:
    """The volume that `read` returns, turned to its plane. An oblique one goes to the nearest axes.

    Args:
        affine: From the array's indices to millimetres to the right, front and top.
    """
    stored = orientations.io_orientation(affine)
    sizes, spacing = np.array(shape), np.linalg.norm(affine[:3, :3], axis=0)
    anatomical = np.argsort(stored[:, 0])
    plane = _plane(sizes[anatomical], spacing[anatomical])
    turn = orientations.ornt_transform(stored, orientations.axcodes2ornt(PLANES[plane]))
    order = np.argsort(turn[:, 0])
    slices, rows, columns = sizes[order].tolist()
    step, height, width = spacing[order].tolist()

    def read_turned() -> np.ndarray:
        return orientations.apply_orientation(read(), turn)

    return Stack(
        name,
        path,
        (slices, rows, columns),
        read_turned,
        (height, width),
        step,
        plane,
        affine @ orientations.inv_ornt_aff(turn, shape),
    )


def _plane(sizes: np.ndarray, spacing: np.ndarray) -> str:
    """Axial, unless the volume is a single slice, thick slices or a thin slab in another plane."""
    for lack in (sizes == 1, spacing, 1 / (sizes * spacing)):
        if lack.max() > LOPSIDED * np.median(lack):
            return list(PLANES)[lack.argmax()]
    return "axial"
