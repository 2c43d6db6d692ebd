"""Where the contribution of a scan lies: on a person's own slices or brain, and over a cohort."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from latentjax.alignment.brains import on_coarse_grid
from latentjax.alignment.pictures import from_mosaics
from latentjax.alignment.template import COARSE_SHAPE, as_nifti, blurred
from latentjax.data.cohort import IMAGE_SIZE, Series
from latentjax.diagnosis.model import Model
from latentjax.explanation.slopes import slopes_of
from latentjax.features.backbones import Backbone, Pretrained
from latentjax.features.examples import Examples
from latentjax.features.extraction import batch_size, extract, image_at, padded_batch
from latentjax.inputs.scans import features_of
from latentjax.models.batches import measure_name
from latentjax.runtime.outputs import file_name

BLUR_MM, BLUR_PLACES = 4.0, 0.7
# A user's own backbone has no places, so each square of a grid with this many a side is blacked out in turn.
SQUARES = 7
Slopes = Mapping[str, np.ndarray]


class Scan(NamedTuple):
    """One modality of a case, with that case's entry from `slopes_of`."""

    model: Model
    examples: Examples
    case: int
    modality: str
    slopes: Slopes


def cohort_maps(
    model: Model, examples: Examples, cases: np.ndarray, codes: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """For each aligned modality, on the coarse grid: the size of each voxel's contribution, summed with `weights`."""
    sums = {name: np.zeros(COARSE_SHAPE, np.float32) for name in model.preprocessor.aligned}
    if sums and len(cases):
        for case, weight, slopes in zip(cases, weights, slopes_of(model, examples, cases, codes), strict=True):
            for name, grid in sums.items():
                grid += weight * on_coarse_grid(abs(_voxel_contributions(Scan(model, examples, case, name, slopes))))
    return {name: blurred(grid, BLUR_MM) for name, grid in sums.items()}


def write_maps(maps: Mapping[str, np.ndarray], folder: Path) -> None:
    for name, grid in maps.items():
        as_nifti(grid).to_filename(folder / f"{file_name(name)}_map.nii.gz")


def brain_heat(scan: Scan) -> np.ndarray:
    """On the coarse grid: the contributions of an aligned modality's voxels and images."""
    grid = on_coarse_grid(_voxel_contributions(scan))
    for series, parts in _image_parts(scan).items():
        grid += from_mosaics(_spread(scan, series.load(), parts, triplets=False))
    return blurred(grid, BLUR_MM)


def slice_heat(scan: Scan, series: Series, slices: np.ndarray, shown: range) -> np.ndarray:
    """A map for each of the `shown` among the `slices` of `series`. A triplet's is shared by its three."""
    span = 3 if scan.modality in scan.model.preprocessor.triplets else 1
    every = _image_parts(scan)[series]
    near = {at: each for at, each in every.items() if shown.start - span < at < shown.stop}
    maps = _spread(scan, slices, near, span == 3)
    covers = np.array([[0 <= at - first < span for first in sorted(near)] for at in shown])
    return np.tensordot(covers / span, maps, 1)


def _voxel_contributions(scan: Scan) -> np.ndarray:
    name = measure_name(scan.modality, "voxels")
    apart = scan.examples.features[name][scan.case] - scan.model.ranges[name].centre
    return np.nan_to_num(scan.slopes[name].sum(axis=(0, 1)) * apart)


def _image_parts(scan: Scan) -> dict[Series, dict[int, np.ndarray]]:
    """For each series, and each image by position, `[2, features]`: its slopes, and its distance from the mean."""
    model, examples, case, name, slopes = scan
    index, found = examples.index[name][examples.rows(np.array([case]))], dict[Series, dict[int, np.ndarray]]()
    for item in np.unique(index):
        parts = examples.sources[name][item]
        # The images' own features are as they were before any harmonisation, which moved the item as a whole.
        centres = model.ranges[name].centre + features_of(parts) - examples.features[name][item]
        each = (np.split(whole, len(parts)) for whole in (slopes[name][index == item].sum(axis=0), centres))
        for part, slope, centre in zip(parts, *each, strict=True):
            for series, at, features in part:
                own = found.setdefault(series, {})
                own[at] = np.stack([slope / len(part) + (own[at][0] if at in own else 0), features - centre])
    return found


def _spread(scan: Scan, slices: np.ndarray, parts: Mapping[int, np.ndarray], triplets: bool) -> np.ndarray:
    """`[images, rows, columns]`. A feature's contribution goes to the places that take it from the training mean."""
    positions, backbone, maps = sorted(parts), scan.model.preprocessor.backbone, []
    assert backbone is not None
    images = [image_at(slices, at, triplets) for at in positions]
    for at, places in zip(positions, _features_by_place(backbone, images), strict=True):
        slopes, apart = parts[at]
        shares = np.square((np.sign(apart) * (places - places.mean(axis=(0, 1)))).clip(0)) + 1e-12
        maps.append(shares @ (slopes * apart / shares.sum(axis=(0, 1))))
    # The blur fades out at the edges, where a network's padding makes features stand out.
    return ndimage.gaussian_filter(np.stack(maps), (0, BLUR_PLACES, BLUR_PLACES), mode="constant")


def _features_by_place(backbone: Backbone, images: list[np.ndarray]) -> Iterator[np.ndarray]:
    """For each image, `[rows, columns, features]`."""
    if isinstance(backbone, Pretrained):
        return chain.from_iterable(backbone.by_place(padded_batch(some))[: len(some)] for some in _batches(images))
    square = np.arange(IMAGE_SIZE) * SQUARES // IMAGE_SIZE
    masks = (square[:, None] * SQUARES + square != np.arange(SQUARES**2)[:, None, None])[..., None]
    return (
        -np.concatenate([extract(backbone, some) for some in _batches(list(image * masks))]).reshape(
            SQUARES, SQUARES, -1
        )
        for image in images
    )


def _batches(images: list[np.ndarray]) -> list[list[np.ndarray]]:
    return [images[start : start + batch_size()] for start in range(0, len(images), batch_size())]
