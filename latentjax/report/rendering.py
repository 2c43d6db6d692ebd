"""Pages from templates. Each is one file, in which every value is escaped and nothing is fetched."""

import base64
import colorsys
import functools
import io
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from latentjax.alignment.brains import CHECKED_MM
from latentjax.alignment.pictures import brain_views
from latentjax.diagnosis.model import Model
from latentjax.evaluation.wording import number

# From Okabe and Ito's palette, which people with any common colour blindness can tell apart.
DISEASE = "#c8500a"
PALETTE = ("#0072b2", "#00875f", "#b0568a", "#b07a00", "#3d9bd1", "#555555")


def render(template: str, path: Path, **values: Any) -> None:
    path.write_text(_environment().get_template(template).render(values), encoding="utf-8")


def class_colours(classes: tuple[str, ...], positive: str | None) -> dict[str, str]:
    others = [name for name in classes if name != positive]
    hues = (colorsys.hls_to_rgb(at * 0.381966 % 1, 0.38, 0.6) for at in range(len(others)))
    spare = ["#" + bytes(round(255 * part) for part in rgb).hex() for rgb in hues]
    colours = dict(zip(others, [*PALETTE, *spare], strict=False))
    return {name: colours.get(name, DISEASE) for name in classes}


def scan_pictures(model: Model, modality: str, image: np.ndarray, places: Mapping[str, Sequence[int]]) -> list[str]:
    """As data addresses: a brain's three planes through its place, three slices, one image, or none if it is black."""
    if not image.any():
        return []
    if image.ndim == 1:
        # A student shows its teacher's other modalities too, and has no place of its own for them.
        return [_address(view) for view in brain_views(image, places.get(modality, CHECKED_MM))]
    is_triplet, is_dat = (
        modality in map(str.lower, names) for names in (model.reading.triplets, model.reading.striatal)
    )
    # Exported slices are often too dark to read. In DaT or colour scans brightness is the finding.
    if not is_dat and (is_triplet or (image == image[..., :1]).all()):
        image = (image * (255 / np.quantile(image[image > 0], 0.999))).clip(max=255).astype(np.uint8)
    return [_address(one) for one in (np.moveaxis(image, -1, 0) if is_triplet else [image])]


def _address(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(pixels)).save(file, "JPEG", quality=92, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("latentjax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "as": lambda value, form: number(value, form).replace("-", "\N{MINUS SIGN}"),
        "embedded": lambda svg: f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}",
        "plain": lambda value: f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}",
    }
    environment.globals |= {"zip": zip, "version": version}
    return environment
