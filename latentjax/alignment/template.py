"""The ICBM 152 2009a symmetric template (Fonov et al. 2011), which nilearn carries, on a grid of 2 mm."""

import functools
import hashlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from latentjax.errors import InputError

# The grid runs to the right, front and top. Every second voxel of it makes the coarse grid.
STEP_MM, CORNER_MM, SHAPE = 2, (-96, -128, -72), (97, 113, 89)
COARSE_MM, COARSE_SHAPE = 4, (49, 57, 45)
CENTRE_MM = np.array([0, -18, 8], np.float32)
# The template is larger than most brains, by these factors across, along and up.
USUAL_SIZE = (0.92, 0.95, 0.84)
FILE = "datasets/data/mni_icbm152_{}_tal_nlin_sym_09a_converted.nii.gz"
# Stored models have a weight for each voxel, so they would answer wrongly on any other template.
DIGEST = "a41e416a748e3473"
# Ellipsoids around the right striatum, as centres and radii in mm. A region is the grey matter in them.
CAUDATE = (((12, 14, 6), (6.5, 9, 11)), ((14, 3, 17), (5, 10, 7)))
PUTAMEN = (((22, 9, -1), (6.5, 9, 11)), ((26, 2, 2), (5.5, 9, 11)), ((30, -9, 2), (4.5, 12, 10)))


class Template(NamedTuple):
    """Arrays of `SHAPE`.

    Attributes:
        places: Each voxel's MNI coordinates, on a last axis.
        t1: The mean T1 image, from 0 to 1, with nothing outside the brain.
        grey: With `white`, the probability of that tissue.
        depth: Millimetres below the surface of the brain, and negative outside it.
    """

    places: np.ndarray
    t1: np.ndarray
    grey: np.ndarray
    white: np.ndarray
    depth: np.ndarray
    brain: np.ndarray


@functools.cache
def template() -> Template:
    t1, grey, white = (_read(name) for name in ("t1", "gm", "wm"))
    if hashlib.sha256(np.array([t1, grey, white]).tobytes()).hexdigest()[:16] != DIGEST:
        raise InputError("This version of nilearn carries another brain template. Install nilearn 0.14.1.")
    brain = ndimage.binary_fill_holes(t1 > 0)
    depth = STEP_MM * (ndimage.distance_transform_edt(brain) - ndimage.distance_transform_edt(~brain) + 0.5 - brain)
    places = np.moveaxis(np.indices(SHAPE), 0, -1) * STEP_MM + CORNER_MM
    tissues = (each / np.float32(255) for each in (t1, grey, white))
    return Template._make((places.astype(np.float32), *tissues, depth.astype(np.float32), brain))


@functools.cache
def striatum() -> dict[str, np.ndarray]:
    """Masks of `caudate_left`, `caudate_right`, `putamen_left` and `putamen_right`."""
    near = np.s_[48:70, 50:80, 28:52]
    caudate, putamen = np.zeros((2, *SHAPE), bool)
    for region, ellipsoids in ((caudate, CAUDATE), (putamen, PUTAMEN)):
        for centre, radii in ellipsoids:
            region[near] |= (((template().places[near] - centre) / radii) ** 2).sum(axis=-1) <= 1
        region &= template().grey > 0.35
    putamen &= ~caudate
    return {
        "caudate_left": caudate[::-1],
        "caudate_right": caudate,
        "putamen_left": putamen[::-1],
        "putamen_right": putamen,
    }


def coarse(values: np.ndarray, blur_mm: float = 0.0) -> np.ndarray:
    """From the grid to the coarse one, after a Gaussian blur with that standard deviation."""
    return along_axes(values.astype(np.float32, copy=False), [_blur(size, blur_mm / STEP_MM)[::2] for size in SHAPE])


def refined(values: np.ndarray) -> np.ndarray:
    """From the coarse grid to the grid, by linear interpolation."""
    apart = (np.arange(size)[:, None] / 2 - np.arange(size // 2 + 1) for size in SHAPE)
    return along_axes(values, [(1 - abs(each)).clip(0).astype(np.float32) for each in apart])


def blurred(values: Any, blur_mm: float) -> Any:
    """On the coarse grid."""
    return along_axes(values, [_blur(size, blur_mm / COARSE_MM) for size in COARSE_SHAPE])


def peak_of(values: np.ndarray) -> tuple[int, ...]:
    """The MNI place of the largest value on the coarse grid."""
    return tuple((COARSE_MM * np.array(np.unravel_index(values.argmax(), COARSE_SHAPE)) + CORNER_MM).tolist())


def as_nifti(values: np.ndarray) -> Any:
    """Values on the coarse grid as an image that says it is in MNI space."""
    import nibabel

    image = nibabel.Nifti1Image(values.astype(np.float32), None)
    affine = nibabel.affines.from_matvec(COARSE_MM * np.eye(3), CORNER_MM)
    image.set_sform(affine, "mni")
    image.set_qform(affine, "mni")
    image.header.set_xyzt_units("mm")
    return image


def along_axes(values: Any, matrices: Sequence[Any]) -> Any:
    """The last three axes of a NumPy or JAX array, each under its matrix `[new size, old size]`."""
    *lead, _, _, _ = values.shape
    across, along, up = matrices
    values = along @ (values.reshape(-1, up.shape[1]) @ up.T).reshape(-1, along.shape[1], len(up))
    return (across @ values.reshape(-1, across.shape[1], len(along) * len(up))).reshape(*lead, *map(len, matrices))


@functools.cache
def _blur(size: int, voxels: float) -> np.ndarray:
    return ndimage.gaussian_filter(np.eye(size, dtype=np.float32), (voxels, 0), mode="nearest")


def _read(name: str) -> np.ndarray:
    """Found by path, since importing nilearn takes longer than aligning ten heads."""
    import nibabel  # Slow to import, and only volumes need it.

    package = importlib.util.find_spec("nilearn")
    assert package and package.origin
    image = nibabel.Nifti1Image.from_filename(Path(package.origin).parent / FILE.format(name))
    first = (CORNER_MM - image.affine[:3, 3]).astype(int)
    return np.asarray(image.dataobj)[
        tuple(slice(at, at + STEP_MM * size, STEP_MM) for at, size in zip(first, SHAPE, strict=True))
    ]
