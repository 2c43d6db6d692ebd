"""Blacks out all of an image but the head, since its margins may have a patient's name burnt into them."""

import numpy as np

# In pixels of the 224 that an image has. Strokes of text are thinner than the first, and letters than the second.
STROKE, LETTER = 5, 15
# How far the skull and scalp may reach beyond the solid part of the head.
RIM = 14
MARGIN = 32
# Shares of the brightest value: the faintest stroke, a sharp step between pixels, and such steps' mean along text.
FAINT, SHARP, DENSE = 0.15, 0.2, 0.08


def head_alone(image: np.ndarray) -> np.ndarray:
    """`image` `[height, width, 3]` with only its largest solid shape, and the rim that closely surrounds that."""
    from scipy import ndimage  # Slow to import, and prediction seldom needs it.

    if not image.any():
        return np.array(image)
    # The black bars that make an image square are no part of its background.
    box = ndimage.find_objects(image.any(axis=-1).astype(np.uint8))[0]
    picture = image[box].astype(np.float32)
    # Several pixels deep, so that a thin frame is not taken for the background.
    border = np.vstack([side.reshape(-1, 3) for side in (picture[:6], picture[-6:], picture[:, :6], picture[:, -6:])])
    contrast = np.zeros(image.shape[:2], np.float32)
    contrast[box] = abs(picture - np.median(border, axis=0)).max(axis=-1)
    writing = _writing(image)
    contrast[writing] = 0
    thick = ndimage.grey_opening(contrast, STROKE)
    # Low enough for the faint brain around a DaT scan's striata, and above the noise of the background.
    level = max(0.1 * np.quantile(thick, 0.97), 2 * np.median(abs(border - np.median(border, axis=0))), 2)

    def largest_solid(marked: np.ndarray) -> np.ndarray:
        parts, _ = ndimage.label(ndimage.binary_opening(ndimage.binary_fill_holes(marked), _disc(LETTER)))
        sizes = np.bincount(parts.ravel(), thick.ravel())[1:]
        # Dark bone and air can part the two halves of a head.
        solid = np.isin(parts, 1 + np.flatnonzero(sizes >= 0.25 * sizes.max(initial=0)))
        return _between(solid, 0) | _between(solid, 1)

    core = largest_solid(ndimage.binary_closing(thick > level, _disc(STROKE)))
    head = largest_solid((contrast > level) & (ndimage.distance_transform_edt(~core) <= RIM)) | core
    head = ndimage.binary_dilation(head & core.any(), _disc(3))
    # Strokes beside the head give away a line of text, however faint, that may run on across it.
    strokes = (writing | (contrast - thick > FAINT * contrast.max())) & ~head
    lines = ndimage.maximum_filter1d(np.convolve(strokes.sum(axis=1), np.ones(STROKE), "same") > 3 * LETTER, 2 * STROKE)
    lines[MARGIN:-MARGIN] = False
    return image * (head & ~writing & ~lines[:, None])[..., None]


def _writing(image: np.ndarray) -> np.ndarray:
    """Where the margins swing between dark and bright as often as a line of text does, even over the head."""
    from scipy import ndimage

    # Text lies in the same place on each slice of a triplet, and the scalp does not.
    values = image.mean(axis=-1)
    found = np.zeros(image.shape[:2], bool)
    for axis, window in ((1, (7, 29)), (0, (29, 7))):
        swings = abs(np.diff(values, axis=axis, append=np.take(values, [-1], axis))) / image.max()
        # Brightness changes gradually across tissue, and sharply at the edge of a letter.
        dense = ndimage.uniform_filter(swings * (swings > SHARP), window, mode="constant") > DENSE
        dense[MARGIN:-MARGIN, MARGIN:-MARGIN] = False
        found |= ndimage.maximum_filter(dense, np.add(window, 6))
    return found


def _between(marked: np.ndarray, axis: int) -> np.ndarray:
    """From the first marked pixel to the last, along `axis`."""
    before = np.cumsum(marked, axis)
    return (before > 0) & (before - marked < marked.sum(axis, keepdims=True))


def _disc(width: int) -> np.ndarray:
    offsets = np.arange(width) - width // 2
    return np.hypot(offsets[:, None], offsets) <= width / 2
