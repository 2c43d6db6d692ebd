"""PNG and JPEG slices, grouped into series by their file names."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile

from latentjax.data.scans.files import naming
from latentjax.data.scans.stack import MAX_PIXELS, Stack, check_size
from latentjax.errors import InputError

KIND = "a PNG or JPEG image"
# The digits of `t1` and `_copy001` name a series; any other number may count slices.
COUNTER = re.compile(r"(?<!\d)(?<!_copy)(?!(?<=(?<![a-z])t)[12](?!\d))(\d+)", re.IGNORECASE)


class Header(NamedTuple):
    rows: int
    columns: int
    deep: bool


def picture_stacks(files: list[Path]) -> Iterator[Stack]:
    """The pictures of one folder. A gap in the numbering, or another size or depth, starts a new stack."""
    for name, numbered in _by_series(files):
        runs: list[tuple[Header, list[Path]]] = []
        previous = None
        for number, path in sorted(numbered):
            header = _header(path)
            if previous != (number - 1, header):
                runs.append((header, []))
            runs[-1][1].append(path)
            previous = number, header
        for header, paths in runs:
            shape = len(paths), header.rows, header.columns
            check_size(paths[0], *shape)
            names = tuple(path.name for path in paths)
            yield Stack(name, paths[0], shape, partial(_read, paths[0].parent, names, header))


def _by_series(files: list[Path]) -> Iterator[tuple[str, list[tuple[int, Path]]]]:
    """Among names that differ only in their numbers, the last number that varies counts the slices."""
    alike = defaultdict(list)
    for path in files:
        parts = COUNTER.split(path.stem)
        alike[path.suffix.lower().replace("jpeg", "jpg"), *parts[::2]].append((parts, path))
    for group in alike.values():
        counters = range(1, len(group[0][0]), 2)
        if not counters:
            yield from ((path.stem, [(0, path)]) for _, path in group)
            continue
        varying = [at for at in counters if len({parts[at] for parts, _ in group}) > 1]
        at = (varying or counters)[-1]
        series = defaultdict(list)
        for parts, path in group:
            name = "".join(parts[:at]).rstrip("_- ") + "".join(parts[at + 1 :])
            series[name.strip("_- ")].append((int(parts[at]), path))
        yield from series.items()


def _open(path: Path) -> ImageFile.ImageFile:
    try:
        return Image.open(path, formats=("PNG", "JPEG"))
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels. Downsample it.") from error


def _header(path: Path) -> Header:
    with naming(path, KIND), _open(path) as image:
        columns, rows = image.size
        deep = image.format == "PNG" and ";16" in str(image.tile[0].args)
        return Header(columns, rows, deep) if _orientation(image) > 4 else Header(rows, columns, deep)


def _orientation(image: Image.Image) -> int:
    """EXIF's code. In a PNG it must come before the pixels, so nothing is decoded to look for it."""
    code = image.getexif().get(ExifTags.Base.Orientation) if image.format != "PNG" or "exif" in image.info else 1
    return code if isinstance(code, int) and 1 <= code <= 8 else 1


def _upright(plane: np.ndarray, code: int) -> np.ndarray:
    plane = plane.swapaxes(0, 1) if code > 4 else plane
    return plane[:: -1 if code in (3, 4, 7, 8) else 1, :: -1 if code in (2, 3, 6, 7) else 1]


def _read(folder: Path, names: tuple[str, ...], header: Header) -> np.ndarray:
    planes = []
    for path in map(folder.joinpath, names):
        with naming(path, KIND):
            # Decoding alone skips a PNG's checksums.
            with _open(path) as image:
                image.verify()
            with _open(path) as image:
                code = _orientation(image)
            plane = _upright(np.atleast_3d(_sixteen_bits(path) if header.deep else _eight_bits(path)), code)
        if plane.shape[:2] != header[:2]:
            raise InputError(f"{path} changed while it was being read. Run the command again.")
        planes.append(plane)
    return np.stack(np.broadcast_arrays(*planes))


def _eight_bits(path: Path) -> np.ndarray:
    """Palettes are looked up, and what is transparent is black."""
    with _open(path) as image:
        if image.has_transparency_data:
            black = Image.new("RGBA", image.size, "black")
            return np.asarray(Image.alpha_composite(black, image.convert("RGBA")).convert("RGB"))
        return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _sixteen_bits(path: Path) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour, which blackens a dim scan: unpack both bytes."""

    def unpack(raw_mode: Any) -> np.ndarray:
        with _open(path) as image:
            image.tile = [image.tile[0]._replace(args=raw_mode)]
            return np.asarray(image)

    with _open(path) as image:
        stored = image.tile[0].args
    if stored == "I;16B":
        return unpack(stored)
    if stored == "LA;16B":
        values = unpack("RGBA").view(">u2")
    else:
        values = unpack(stored).astype(np.uint16) * 256 + unpack(str(stored).replace("16B", "16L"))
    return values if values.shape[-1] == 3 else values[..., :-1] * (values[..., -1:] / 65535)
