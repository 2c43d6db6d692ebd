"""What is kept of an aligned volume: the brain alone on the template's grid, and what is measured on it."""

import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import ndimage

from latentjax.alignment.ratios import RATIOS, striatal_ratios
from latentjax.alignment.template import COARSE_MM, COARSE_SHAPE, blurred, coarse, refined, template
from latentjax.data.cohort import Volume

if TYPE_CHECKING:
    from latentjax.alignment.registration import Alignment

# Standard deviations in mm: of the blur before voxels are sampled, and of the one that stands for the bias field.
SMOOTHING_MM, BIAS_MM = 2.0, 20.0
# The skull and scalp, as distances from the brain.
OUTSIDE_MM = (5, 26)
# A place in the right striatum, around which every contrast shows something.
CHECKED_MM = (24, 4, 2)


class Regions(NamedTuple):
    """Masks on the coarse grid: of the brain's values, of its local volumes, which vary slowly, and of the outside."""

    values: np.ndarray
    volumes: np.ndarray
    outside: np.ndarray


@functools.cache
def regions() -> Regions:
    depth = template().depth[::2, ::2, ::2]
    sparse = (np.indices(COARSE_SHAPE) % 2 == 0).all(axis=0)
    return Regions(depth > 0, (depth > 0) & sparse, (depth < -OUTSIDE_MM[0]) & (depth > -OUTSIDE_MM[1]))


@functools.cache
def brain_record() -> np.dtype:
    """The fields of a brain.

    `matrix`, `score` and `coverage` are the alignment's. `image` has the voxels of `Template.brain`. `voxels` has the
    values and then the local volumes of `regions`, with NaN where the scan does not reach. `planes` is the head
    on `checked_planes`, for a person to check.
    """
    values, volumes, outside = (int(mask.sum()) for mask in regions())
    return np.dtype(
        [
            ("digest", "<u8"),
            ("matrix", "<f4", (4, 4)),
            ("score", "<f4"),
            ("coverage", "<f4"),
            ("ratios", "<f4", len(RATIOS)),
            ("voxels", "<f2", values + volumes),
            ("outside", "<f2", outside),
            ("image", "u1", int(template().brain.sum())),
            ("planes", "u1", int(checked_planes().sum())),
        ]
    )


@functools.cache
def checked_planes() -> np.ndarray:
    """A mask of the sagittal, coronal and axial plane through `CHECKED_MM`."""
    return (template().places == CHECKED_MM).any(axis=-1)


def measure_brain(volume: Volume, alignment: "Alignment") -> np.ndarray:
    """A `brain_record`. The brain is cut out before any blur, so that nothing around it leaks in."""
    mni, masks, record = template(), regions(), np.zeros((), brain_record())
    to_voxels = np.linalg.solve(volume.affine, alignment.matrix).astype(np.float32)
    corner = np.array(volume.values.shape, np.float32)[:, None] - 0.5
    # The map is linear, so it can be applied on the coarse grid, which is much quicker.
    places = np.moveaxis(mni.places[::2, ::2, ::2], -1, 0) + alignment.warp
    voxels = refined(np.tensordot(to_voxels[:3, :3], places, 1) + to_voxels[:3, 3, None, None, None]).reshape(3, -1)

    def read(where: np.ndarray) -> np.ndarray:
        at = voxels.take(np.flatnonzero(where), axis=1)
        seen = ((at >= -0.5) & (at <= corner)).all(axis=0)
        return np.where(seen, ndimage.map_coordinates(volume.values, at, order=1, mode="nearest"), np.nan)

    around = np.zeros(mni.brain.shape, bool)
    around[::2, ::2, ::2] = masks.outside
    inside, planes = read(mni.brain), read(checked_planes())
    record["matrix"], record["score"], record["coverage"] = alignment.matrix, alignment.score, alignment.coverage
    # Brightness is taken as a ratio, so a volume that was z-scored needs its zero back.
    zero = np.quantile(np.nan_to_num(planes).clip(max=0), 0.01)
    record["planes"] = _eight_bits(planes - zero)
    if not np.nansum(inside - zero) > 0:
        record["score"] = 0
        return record
    grid = np.zeros((2, *mni.brain.shape), np.float32)
    grid[:, mni.brain] = np.nan_to_num(inside - zero), ~np.isnan(inside)
    sums, weights = coarse(grid, SMOOTHING_MM)
    level = np.nanmean(inside - zero)
    # The floor keeps a region with no signal from being raised to the level of the rest.
    bias = np.maximum(blurred(sums, BIAS_MM) / (blurred(weights, BIAS_MM) + 1e-9), 0.1 * level)
    unseen = np.where(grid[1, ::2, ::2, ::2], 0, np.nan)
    values, volumes = sums / (weights + 1e-9) / bias + unseen, _local_volumes(alignment.warp) + unseen
    record["voxels"] = np.concatenate([values[masks.values], volumes[masks.volumes]]).clip(-100, 100)
    record["outside"] = (np.nan_to_num(read(around) - zero) / level).clip(-100, 100)
    record["image"] = _eight_bits((inside - zero) / refined(bias)[mni.brain])
    record["ratios"] = striatal_ratios(inside)
    return record


def on_coarse_grid(voxels: np.ndarray) -> np.ndarray:
    """Each of a brain's `voxels` added up at its place."""
    masks, grid = regions(), np.zeros(COARSE_SHAPE, np.float32)
    grid[masks.values] = voxels[: masks.values.sum()]
    grid[masks.volumes] += voxels[masks.values.sum() :]
    return grid


def voxel_names(at: int | np.integer) -> str:
    """What one of a brain's `voxels` measures, and where."""
    masks, places = regions(), template().places[::2, ::2, ::2]
    place = np.concatenate([places[masks.values], places[masks.volumes]])[at].astype(int)
    return f"{'signal' if at < masks.values.sum() else 'local volume'} at MNI {', '.join(map(str, place))}"


def _local_volumes(warp: np.ndarray) -> np.ndarray:
    """The warp's Jacobian determinant, which holds the atrophy that the warp has taken out of the values."""
    slopes = np.array(np.gradient(warp, COARSE_MM, axis=(1, 2, 3))) + np.eye(3, dtype=np.float32)[..., None, None, None]
    return (np.cross(slopes[0], slopes[1], axis=0) * slopes[2]).sum(axis=0)


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """White is the brightest thousandth, which is less than the striata of a DaT scan."""
    values = np.nan_to_num(values)
    return (values * (255 / (np.quantile(values, 0.999) + 1e-30))).clip(0, 255).round()
