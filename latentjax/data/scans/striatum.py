"""The slab of a DaT volume with the most striatal uptake, and a binding ratio that needs no template."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

SMOOTHING_MM = 4.0
# The level that this much of a scan exceeds is the brain's own: far more than the striata, less than a brain.
BACKGROUND_MM3 = 500_000.0
# Salivary glands can outshine a depleted striatum, but they lie near the surface.
CORE_DEPTH = 0.4
STRIATA_MM2 = 1003.0
MARGIN_MM = 15.1
DEPTH_GRID_MM = 4.1


class Striatum(NamedTuple):
    """`slab` selects slices. `head` and `core`, its deep part, are masks of the middle one."""

    slab: slice
    head: np.ndarray
    core: np.ndarray


def find_striatum(volume: np.ndarray, spacing: tuple[float, float, float], slices: int) -> Striatum:
    """The `slices` consecutive slices of an axial `volume` whose hottest deep voxels are hottest."""
    voxel = np.array(spacing)
    smooth = ndimage.gaussian_filter(volume, SMOOTHING_MM / voxel, output=np.float32)
    rank = min(int(BACKGROUND_MM3 / voxel.prod()), smooth.size // 8) + 1
    head = smooth > np.sort(smooth, axis=None)[-rank] / 2
    core = _core(head, voxel)
    hottest = _striatal_pixels(volume[0].size, voxel)
    deep = np.where(core, smooth, 0).reshape(len(volume), -1)
    uptake = np.sort(deep, axis=1)[:, -hottest:].sum(axis=1, dtype=float)
    totals = np.convolve(uptake, np.ones(slices), "valid")
    best = np.flatnonzero(totals >= totals.max() - 1e-5 * abs(totals.max()))
    start = int(best[len(best) // 2])
    middle = start + slices // 2
    return Striatum(slice(start, start + slices), head[middle], core[middle])


def binding_ratio(volume: np.ndarray, spacing: tuple[float, float, float], slices: int) -> float:
    """(striatum - reference) / reference in the slab's mean image, or NaN where there is no reference.

    The striatum is the hottest 10 cm² deep in the head. The reference is the median of the head clear of it.
    """
    slab, head, core = find_striatum(volume, spacing, slices)
    voxel = np.array(spacing)
    image = volume[slab].mean(axis=0, dtype=float)
    # Ranked after smoothing, so that noise does not pick the pixels that it has raised.
    deep = np.where(core, ndimage.gaussian_filter(image, SMOOTHING_MM / voxel[1:]), -np.inf)
    hottest = _striatal_pixels(image.size, voxel)
    striata = core & (deep >= np.sort(deep, axis=None)[-hottest])
    clear = head & (ndimage.distance_transform_edt(~striata, voxel[1:]) > MARGIN_MM)
    reference = float(np.median(image[clear])) if clear.any() and striata.any() else 0.0
    return float(image[striata].mean()) / reference - 1 if reference > 0 else math.nan


def _striatal_pixels(available: int, voxel: np.ndarray) -> int:
    return min(math.ceil(STRIATA_MM2 / voxel[1:].prod()), available)


def _core(head: np.ndarray, voxel: np.ndarray) -> np.ndarray:
    """Depth is measured on a coarse grid, for speed. Ventricles are not surface, nor is the volume's edge."""
    stride = np.maximum(DEPTH_GRID_MM // voxel, 1).astype(int)
    coarse = head[tuple(slice(None, None, step) for step in stride)]
    if coarse.all() or not coarse.any():
        return np.ones_like(head)
    box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in ndimage.find_objects(coarse.view(np.uint8))[0])
    depth = np.zeros(coarse.shape)
    solid = ndimage.binary_fill_holes(coarse[box], ndimage.generate_binary_structure(2, 1)[None])
    depth[box] = ndimage.distance_transform_edt(solid, voxel * stride)
    core = depth >= (CORE_DEPTH + 1e-3) * depth.max()
    return core[np.ix_(*(np.arange(size) // step for size, step in zip(head.shape, stride, strict=True)))]
