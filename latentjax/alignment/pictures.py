"""Pictures of an aligned brain: for the backbone, and for people."""

import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from latentjax.alignment.brains import CHECKED_MM, checked_planes
from latentjax.alignment.template import COARSE_MM, COARSE_SHAPE, CORNER_MM, SHAPE, STEP_MM, striatum, template
from latentjax.data.cohort import IMAGE_SIZE
from latentjax.data.slice_prints import looks_of

# The heights in mm of the axial triplets in each of the backbone's images. Four triplets share an image, since
# the brain at 2 mm fills only a quarter of one. That costs a quarter, and scores better than enlarging them.
HEIGHTS_MM = np.arange(-34, 57, 6).reshape(4, 4)
# The part of an axial plane, in voxels across and along, that is shown to the backbone.
TILE = np.s_[:96, 8:104]
# By the axis that a plane cuts: what lies at the left and right of its picture.
SIDES = ("AP", "RL", "RL")


def on_grid(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    grid = np.zeros(SHAPE, values.dtype)
    grid[mask] = values
    return grid


def mosaics(image: np.ndarray) -> np.ndarray:
    """The backbone's inputs, uint8 `[4, IMAGE_SIZE, IMAGE_SIZE, 3]` from the bottom up, of a brain's `image`."""
    grid = on_grid(image, template().brain)[TILE][::-1, ::-1].swapaxes(0, 1)
    triplets = grid[..., (HEIGHTS_MM[..., None] - CORNER_MM[2]) // STEP_MM + np.arange(-1, 2)]
    tiles = triplets.reshape(*grid.shape[:2], -1, 2, 2, 3).transpose(2, 3, 0, 4, 1, 5)
    joined = tiles.reshape(len(HEIGHTS_MM), 2 * grid.shape[0], 2 * grid.shape[1], 3)
    return np.stack(
        [np.asarray(Image.fromarray(one).resize((IMAGE_SIZE,) * 2, Image.Resampling.BILINEAR)) for one in joined]
    )


def from_mosaics(maps: np.ndarray) -> np.ndarray:
    """Amounts on the `mosaics`, `[4, rows, columns]` at any resolution, as amounts on the coarse grid."""
    side, grid = (TILE[1].stop - TILE[1].start) // 2, np.zeros(COARSE_SHAPE, np.float32)
    scale = 2 * side / maps.shape[1]
    fine = ndimage.zoom(maps, (1, scale, scale), order=1, mode="nearest", grid_mode=True) / scale**2
    tiles = fine.reshape(-1, 2, side, 2, side).transpose(4, 2, 0, 1, 3).reshape(side, side, -1)[::-1, ::-1]
    apart = (HEIGHTS_MM.reshape(-1, 1) - CORNER_MM[2]) / COARSE_MM - np.arange(COARSE_SHAPE[2])
    grid[:side, TILE[1].start // 2 : TILE[1].stop // 2] = tiles @ (1 - abs(apart)).clip(0)
    return grid


@functools.cache
def shared_looks() -> np.ndarray:
    """What the mosaics of all aligned brains have in common, which would make any two people look like copies."""
    mni = template()
    nuclei = ndimage.gaussian_filter(np.any(list(striatum().values()), axis=0).astype(np.float32), 2)
    tissues = (mni.t1, mni.grey, mni.white, mni.brain, mni.depth.clip(0, 8) / 8, nuclei)
    looks = [looks_of(mosaics((255 * each[mni.brain]).astype(np.uint8))) for each in tissues]
    return np.linalg.qr(np.stack(looks, axis=-1))[0]


def planes_of(grid: np.ndarray, axis: int) -> np.ndarray:
    """Every plane across `axis` of the grid or the coarse grid, as a radiologist views it. See `SIDES`."""
    return np.moveaxis(grid, axis, 0)[:, ::-1, ::-1].swapaxes(1, 2)


def outlined_views(planes: np.ndarray) -> list[np.ndarray]:
    """A brain's `planes`, with the outline of the template's brain, ventricles and deep white matter in colour."""
    mni, grid, views = template(), on_grid(planes, checked_planes()), []
    for axis in (1, 2, 0):
        view = np.repeat(_plane(grid, axis, CHECKED_MM)[..., None], 3, axis=-1)
        for mask, colour in ((mni.white > 0.6, (60, 170, 255)), (mni.brain, (255, 120, 0))):
            inside = _plane(mask * np.uint8(255), axis, CHECKED_MM) > 127
            view[inside & ~ndimage.binary_erosion(inside)] = colour
        views.append(_marked(view, axis))
    return views


def _plane(grid: np.ndarray, axis: int, place: Sequence[float]) -> np.ndarray:
    """As a radiologist views it, at one pixel to the millimetre."""
    plane = planes_of(grid, axis)[round((place[axis] - CORNER_MM[axis]) / STEP_MM)]
    picture = Image.fromarray(np.ascontiguousarray(plane))
    picture = picture.resize((STEP_MM * picture.width, STEP_MM * picture.height), Image.Resampling.BICUBIC)
    square = Image.new("L", (IMAGE_SIZE, IMAGE_SIZE))
    square.paste(picture, ((IMAGE_SIZE - picture.width) // 2, (IMAGE_SIZE - picture.height) // 2))
    return np.asarray(square)


def _marked(view: np.ndarray, axis: int) -> np.ndarray:
    picture, font = Image.fromarray(view).convert("RGB"), ImageFont.load_default(16)
    for letter, across in zip(SIDES[axis], (12, IMAGE_SIZE - 12), strict=True):
        ImageDraw.Draw(picture).text((across, 14), letter, "white", font, "mm")
    return np.asarray(picture)
