"""Scans as a page shows them: strips of slices to step through, with any heat map to lay over them."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from latentjax.alignment.pictures import SIDES, on_grid, planes_of
from latentjax.alignment.template import CORNER_MM, SHAPE, STEP_MM, refined, template
from latentjax.data.head_mask import head_alone

PLANES = {2: "axial", 1: "coronal", 0: "sagittal"}
# A heat map's colours for and against the class, its steps of opacity, and the share of its peak from which it shows.
FOR, AGAINST, STEPS, FAINTEST = (255, 120, 0), (40, 150, 255), 12, 0.15
HEAT_SIDE = 112


class Strip(NamedTuple):
    """Square frames, one below the other in the data addresses `image` and `heat`.

    Attributes:
        captions: Where each frame lies.
        start: The frame that shows first.
        sides: What lies at the left and the right, as in `RL`, or nothing if that is unknown.
    """

    title: str
    image: str
    heat: str | None
    captions: list[str]
    start: int
    sides: str


def window(count: int, middle: int, most: int) -> range:
    """At most `most` of `count` positions, around `middle`."""
    first = max(min(middle - most // 2, count - most), 0)
    return range(first, min(first + most, count))


def brain_strips(
    title: str, image: np.ndarray, place: Sequence[int], most: int, heat: np.ndarray | None = None
) -> list[Strip]:
    """The three planes of a brain's `image`, every 4 mm around an MNI `place`. `heat` is on the coarse grid."""
    grid, strips = on_grid(image, template().brain), []
    heat = None if heat is None else refined(heat / (abs(heat).max() + 1e-30)) * template().brain
    for axis, plane in PLANES.items():
        filled = 2 * np.flatnonzero(planes_of(template().brain, axis)[::2].any(axis=(1, 2)))
        millimetres = CORNER_MM[axis] + STEP_MM * filled
        shown = window(len(filled), start := int(abs(millimetres - place[axis]).argmin()), most)
        frames, over = (
            None if each is None else _square(planes_of(each, axis)[filled[shown]]) for each in (grid, heat)
        )
        captions = [
            f"{'xyz'[axis]}={mm}\N{NO-BREAK SPACE}mm".replace("-", "\N{MINUS SIGN}") for mm in millimetres[shown]
        ]
        strips.append(
            Strip(f"{title}, {plane}", _picture(frames), _heat(over), captions, start - shown.start, SIDES[axis])
        )
    return strips


def heads_alone(slices: np.ndarray) -> np.ndarray:
    """Without any text in their margins. One mask serves them all, as it is slow to find."""
    return slices * head_alone(np.broadcast_to(slices.max(axis=0), (*slices.shape[1:3], 3))).any(-1, keepdims=True)


def slice_strip(
    title: str,
    slices: np.ndarray,
    captions: list[str],
    start: int,
    sides: str,
    is_dat: bool,
    heat: np.ndarray | None = None,
) -> Strip:
    """`slices` `[count, side, side, channels]`. `heat` has a map of any size for each."""
    grey = bool((slices == slices[..., :1]).all())
    # Exported slices are often too dark to read. In DaT or colour scans brightness is the finding.
    if grey and not is_dat and slices.any():
        slices = (slices * np.float32(255 / np.quantile(slices[slices > 0], 0.999))).clip(max=255).astype(np.uint8)
    if heat is not None:
        heat = np.stack(
            [
                np.asarray(Image.fromarray(one.astype("f4")).resize((HEAT_SIDE,) * 2, Image.Resampling.BICUBIC))
                for one in heat
            ]
        )
        heat /= abs(heat).max() + 1e-30
    return Strip(title, _picture(slices[..., 0] if grey else slices), _heat(heat), captions, start, sides)


def _square(frames: np.ndarray) -> np.ndarray:
    spare = [max(SHAPE) - size for size in frames.shape[1:]]
    return np.pad(frames, [(0, 0), *((each // 2, each - each // 2) for each in spare)])


def _picture(frames: Any) -> str:
    return _address(Image.fromarray(np.concatenate(frames)), "jpeg", quality=88, subsampling=0)


def _heat(frames: np.ndarray | None) -> str | None:
    """`frames` lie from -1 to 1."""
    if frames is None:
        return None
    levels = np.sign(frames) * np.ceil(STEPS * ((abs(frames) - FAINTEST) / (1 - FAINTEST)).clip(0, 1))
    picture = Image.fromarray(np.concatenate(levels + STEPS).astype(np.uint8))
    palette = [(*(FOR if level > 0 else AGAINST), 200 * abs(level) // STEPS) for level in range(-STEPS, STEPS + 1)]
    picture.putpalette(np.ravel(palette).tolist(), "RGBA")
    return _address(picture, "png")


def _address(picture: Image.Image, kind: str, **options: Any) -> str:
    picture.save(file := io.BytesIO(), kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
