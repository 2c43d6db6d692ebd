"""Training images for fine-tuning, read from disk and augmented."""

import tempfile
import threading
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from latentjax.data.cohort import IMAGE_SIZE, Series
from latentjax.features.examples import Parts
from latentjax.features.extraction import image_at
from latentjax.runtime import machine
from latentjax.runtime.outputs import writing

# The limits of augmentation: degrees, a factor, and a share of the image's width.
TURN, ZOOM, SHIFT = 10.0, 1.1, 0.05


def draw_warps(rng: np.random.Generator, shape: tuple[int, ...], strength: float, flip: bool) -> np.ndarray:
    """`[*shape, 2, 3]` random affine maps, from a place in the augmented image to one in the original."""
    turn, zoom, across, down, side = rng.uniform(-1, 1, (5, *shape))
    angle, scale = np.radians(TURN * strength * turn), ZOOM ** (strength * zoom)
    cos, sin, mirror = scale * np.cos(angle), scale * np.sin(angle), np.where(flip & (side < 0), -1, 1)
    linear = np.stack([mirror * cos, -sin, mirror * sin, cos], axis=-1).reshape(*shape, 2, 2)
    offset = IMAGE_SIZE * ((1 - linear.sum(axis=-1)) / 2 + SHIFT * strength * np.stack([across, down], -1))
    return np.concatenate([linear, offset[..., None]], axis=-1)


def warp(image: np.ndarray, affine: np.ndarray) -> np.ndarray:
    size, numbers = (IMAGE_SIZE, IMAGE_SIZE), affine.ravel().tolist()
    picture = Image.fromarray(image)
    return np.asarray(picture.transform(size, Image.Transform.AFFINE, numbers, Image.Resampling.BILINEAR))


class ImageStream:
    """The backbone's inputs by their row of the features. Thread-safe.

    A series is decoded when first drawn, into a file that vanishes with the process. So a slice does not cost
    the decoding of its whole volume each time, and memory does not grow with the cohort.
    """

    def __init__(self, sources: Mapping[str, Sequence[Parts]], triplets: Sequence[str]) -> None:
        self._sources, self._triplets = sources, triplets
        self._folder = machine.cache_folder()
        with writing(self._folder, machine.MOVE_CACHE):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._places: dict[int, tuple[int, tuple[int, ...]]] = {}
        self._decoding: dict[int, threading.Lock] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        with writing(self._folder, machine.MOVE_CACHE):
            self._file.close()

    def images(self, modality: str, index: np.ndarray, warps: np.ndarray, picks: np.ndarray) -> np.ndarray:
        """Pixels `[..., window, parts, *image]` for the items `index` `[..., window]`, black where it is negative.

        A window's images share a warp. Of the images whose mean a part is, its random number in `picks` takes one.
        """
        items, triplets = self._sources[modality], modality in self._triplets
        pixels = np.zeros((*index.shape, len(items[0]), IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
        for place in map(tuple, np.argwhere(index >= 0)):
            for at, part in enumerate(items[index[place]]):
                series, position, _ = part[picks[place[:-1]] % len(part)]
                slices = self._slices(series, position, 3 if triplets else 1)
                pixels[*place, at] = warp(image_at(slices, 0, triplets), warps[place[:-1]])
        return pixels

    def _slices(self, series: Series, first: int, count: int) -> np.ndarray:
        with self._decoding.setdefault(id(series), threading.Lock()):
            if id(series) not in self._places:
                slices = series.load()
                with self._lock, writing(self._folder, machine.MOVE_CACHE):
                    start = self._file.seek(0, 2)
                    self._file.write(slices.tobytes())
                    self._file.flush()
                self._places[id(series)] = start, slices.shape[1:]
        start, shape = self._places[id(series)]
        size = int(np.prod(shape))
        with self._lock:
            self._file.seek(start + first * size)
            return np.frombuffer(self._file.read(count * size), np.uint8).reshape(count, *shape)
