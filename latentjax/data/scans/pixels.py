"""From stored values to the square 8-bit pictures that the network sees."""

import numpy as np
from PIL import Image

from latentjax.data.cohort import IMAGE_SIZE
from latentjax.data.scans.stack import nearest

CLIPPED_SHARE = 0.005
# Above float32's error and below the gap between 12-bit levels, so a rescaled copy rounds the same way.
HALF = 0.5 + 4e-5


def finite(values: np.ndarray) -> np.ndarray:
    """Masked volumes mark their background with NaN: it becomes the lowest value."""
    if values.dtype.kind != "f" or (valid := np.isfinite(values)).all():
        return values
    return np.where(valid, values, values[valid].min() if valid.any() else 0)


def to_eight_bits(values: np.ndarray, keep_peak: bool) -> np.ndarray:
    """One linear window for the series, which a few extreme values cannot stretch.

    `keep_peak` clips nothing at the top, for scans in which the few brightest voxels are the signal.
    """
    if values.dtype == np.uint8:
        return values
    # NumPy sorts floats several times faster than 16-bit integers, and partitions a blank background slowly.
    ordered = values.astype(np.promote_types(values.dtype, np.float32)).ravel("K")
    ordered.sort()
    clipped = int(ordered.size * CLIPPED_SHARE)
    low, high = float(ordered[clipped]), float(ordered[-1 - clipped])
    if keep_peak or high == low:
        high = float(ordered[-1])
    del ordered
    scale = 255 / (high - low) if high > low else 0.0
    result = np.empty(values.shape, np.uint8)
    for target, plane in zip(result, values, strict=True):
        target[...] = np.clip((plane.astype(np.float64) - low) * scale + HALF, 0, 255)
    return result


def to_squares(values: np.ndarray, pixel: tuple[float, float], grey: bool) -> np.ndarray:
    """Resizes uint8 `[slices, rows, columns, channels]` in true proportion, centred on black."""
    grey = grey or all(np.array_equal(values[..., 0], other) for other in np.moveaxis(values, -1, 0)[1:])
    extent = np.multiply(values.shape[1:3], pixel)
    height, width = (max(1, nearest(side)) for side in IMAGE_SIZE * extent / extent.max())
    top, left = (IMAGE_SIZE - height) // 2, (IMAGE_SIZE - width) // 2
    result = np.zeros((len(values), IMAGE_SIZE, IMAGE_SIZE, 1 if grey else 3), np.uint8)
    for target, plane in zip(result, values, strict=True):
        image = Image.fromarray(plane[..., 0] if plane.shape[-1] == 1 else plane)
        resized = (image.convert("L") if grey else image).resize((width, height), Image.Resampling.BILINEAR)
        target[top : top + height, left : left + width] = np.atleast_3d(np.asarray(resized))
    return result
