"""Images that their values give away, whatever their headers say."""

import math

import numpy as np

from latentjax.data.scans.stack import MASK, MOSAIC, PHASE

EMPTY = "an empty volume"
# In a label map at least this share of neighbouring voxels, outside the background, are equal.
FLAT = 0.6
SMALLEST_TILE, MOST_TILES, ALIKE_TILES = 16, 14, 0.7


def why_no_scan(values: np.ndarray) -> str | None:
    """`values` are `[slices, rows, columns]`."""
    known = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    if not known.size or (low := float(known.min())) == (high := float(known.max())):
        return EMPTY
    if any(abs(low / limit + 1) < 0.01 and abs(high / limit - 1) < 0.01 for limit in (math.pi, 1000 * math.pi, 4096)):
        return PHASE
    return MASK if low >= 0 and _is_label_map(values) else MOSAIC if _is_mosaic(values[len(values) // 2]) else None


def is_ct(values: np.ndarray) -> bool:
    """Air is about -1000 Hounsfield units, and fills much of any scan of a head."""
    return bool(np.mean((values > -1050) & (values < -950)) > 0.2)


def _is_label_map(values: np.ndarray) -> bool:
    """Flat patches of codes that run on from one another. A smooth image has flat patches too, but no sudden steps."""
    left, right = values[..., :-1], values[..., 1:]
    inside = (left > 0) & (right > 0)
    if not inside.any() or np.mean(left[inside] == right[inside]) < FLAT:
        return False
    codes = np.unique(values[values >= 0]).astype(float)
    if (codes % 1).any() or not (codes.tolist() == [0, 255] or np.mean(np.diff(codes) == 1) >= 0.4):
        return False
    steps = abs(left[inside].astype(float) - right[inside])
    return len(codes) <= 8 or bool(np.mean(steps[steps > 0] > 2) > 0.5)


def _is_mosaic(plane: np.ndarray) -> bool:
    """A grid of tiles with dark edges, in which each is much like the next."""
    for count in range(2, min(MOST_TILES, min(plane.shape) // SMALLEST_TILE) + 1):
        if plane.shape[0] % count or plane.shape[1] % count:
            continue
        tiles: np.ndarray = (
            np.nan_to_num(plane.astype(np.float32)).reshape(count, len(plane) // count, count, -1).swapaxes(1, 2)
        )
        tiles = tiles.reshape(count**2, *tiles.shape[2:])
        tiles = tiles[np.ptp(tiles, axis=(1, 2)) > 0] - tiles.min()
        if len(tiles) >= 3 and max(tiles[:, [0, -1]].mean(), tiles[..., [0, -1]].mean()) < 0.4 * tiles.mean():
            alike = np.diag(np.corrcoef(tiles.reshape(len(tiles), -1)), 1)
            if np.median(alike) > ALIKE_TILES:
                return True
    return False
