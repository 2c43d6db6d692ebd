"""From series to backbone features. Each distinct image is encoded once, and then read from a cache."""

import functools
import hashlib
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from latentjax import hosts, runtime
from latentjax.data.cohort import IMAGE_SIZE, Series
from latentjax.data.slice_prints import SLICE_PRINT, print_slices
from latentjax.data.weights import load_weights, weights_digest
from latentjax.errors import InputError
from latentjax.models.resnet import ResNet50
from latentjax.outputs import writing

# Raise this when the same pixels and weights come to give other features.
FEATURE_VERSION = 1
CPU_BATCH, ACCELERATOR_BATCH = 4, 64


@dataclass(frozen=True, eq=False)
class Backbone:
    """Which network gives the features.

    Attributes:
        source: A Hugging Face name or a folder.
        digest: Identifies the weights, so that a model never runs on others than it was trained with.
        tuned: The weights themselves, if they were fine-tuned and so exist nowhere else.
        loaded: Holds the pretrained weights once they are read.
    """

    source: str
    digest: str
    stage: int
    pooling: tuple[str, ...]
    precision: str
    tuned: Any = field(default=None, repr=False)
    loaded: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def pretrained(cls, source: str, stage: int, pooling: tuple[str, ...], precision: str) -> "Backbone":
        params = load_weights(source, stage)
        return cls(source, weights_digest(params), stage, pooling, precision, loaded={"params": params})

    def tuned_to(self, params: Any) -> "Backbone":
        """With other weights, and so with another digest and its own cached features."""
        return replace(self, digest=weights_digest(params), tuned=params)

    @property
    def module(self) -> ResNet50:
        return ResNet50(self.stage, self.pooling, jnp.dtype(self.precision))

    def params(self) -> Any:
        if self.tuned is not None:
            return self.tuned
        params = self.loaded.get("params") or load_weights(self.source, self.stage)
        if weights_digest(params) != self.digest:
            raise InputError(
                f"The model was trained on other ResNet-50 weights than those of {self.source}. "
                "Give the folder that holds its weights with --weights."
            )
        return self.loaded.setdefault("params", params)


class Encoded(NamedTuple):
    """`features` has a row for each image, series after series; `slice_prints` an array for each series."""

    features: np.ndarray
    slice_prints: list[np.ndarray]


def image_count(series: Series, triplets: bool) -> int:
    return series.slices - 2 if triplets else series.slices


def image_at(slices: np.ndarray, position: int, triplets: bool) -> np.ndarray:
    """The three-channel input of the backbone that starts at slice `position`."""
    if triplets:
        return np.moveaxis(slices[position : position + 3, ..., 0], 0, -1)
    return np.broadcast_to(slices[position], (IMAGE_SIZE, IMAGE_SIZE, 3))


def encode_series(backbone: Backbone, series: Sequence[Series], triplets: bool, title: str) -> Encoded:
    """Streams `series` through the backbone, holding only a few in memory. Each host reads only its share."""
    own = series[hosts.own_share([image_count(one, triplets) for one in series])]
    encoded = _encode(backbone, own, triplets, title)
    if jax.process_count() == 1:
        return encoded
    sent = [encoded.features, [one.view(np.uint8) for one in encoded.slice_prints]]
    shares = [Encoded(*hosts.from_host(host, sent)) for host in range(jax.process_count())]
    prints = [one.view(SLICE_PRINT) for share in shares for one in share.slice_prints]
    return Encoded(np.concatenate([share.features for share in shares]), prints)


def _encode(backbone: Backbone, series: Sequence[Series], triplets: bool, title: str) -> Encoded:
    cache = FeatureCache(backbone)
    total = sum(image_count(one, triplets) for one in series)
    features = np.empty((total, backbone.module.features), np.float32)
    slice_prints: list[np.ndarray] = []
    first_seen: dict[str, int] = {}
    repeats: dict[int, int] = {}

    def uncached() -> Iterator[tuple[str, np.ndarray]]:
        row = 0
        for slices, digests, prints in runtime.ahead(_load, series, min(runtime.cores(), 8)):
            slice_prints.append(prints)
            span = 3 if triplets else 1
            for position in range(len(slices) - span + 1):
                key = hashlib.sha256(b"".join(digests[position : position + span])).hexdigest()
                if first_seen.setdefault(key, row) != row:
                    repeats[row] = first_seen[key]
                    bar.update()
                elif (cached := cache.get(key)) is not None:
                    features[row] = cached
                    bar.update()
                else:
                    yield key, image_at(slices, position, triplets)
                row += 1

    extractor = Extractor(backbone)

    def extract(batch: list[tuple[str, np.ndarray]]) -> int:
        for (key, _), values in zip(batch, extractor([image for _, image in batch]), strict=True):
            features[first_seen[key]] = values
            cache.put(key, values)
        return len(batch)

    with runtime.progress(f"Encoding {title}", total, "image") as bar:
        images = uncached()
        batches = iter(lambda: list(islice(images, extractor.batch)), [])
        for done in runtime.ahead(extract, batches, extractor.threads):
            bar.update(done)
    features[list(repeats)] = features[list(repeats.values())]
    return Encoded(features, slice_prints)


class Extractor:
    """Runs the backbone on every local device, at one batch size: no image's result depends on others."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self._per_device = CPU_BATCH if jax.default_backend() == "cpu" else ACCELERATOR_BATCH
        self.batch = self._per_device * jax.local_device_count()
        # With two, one batch is copied while the other is computed. No device waits for another here.
        self.threads = max(2, runtime.concurrent_programs())

    @functools.cached_property
    def _variables(self) -> Any:
        return runtime.replicate(self._backbone.module.frozen_variables(self._backbone.params()))

    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        pixels = np.zeros((self.batch, IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
        pixels[: len(images)] = images
        shares = pixels.reshape(-1, self._per_device, *pixels.shape[1:])
        features = np.asarray(_compiled(self._backbone.module)(self._variables, shares))
        if not np.isfinite(features).all():
            raise InputError("The backbone gave features that are not finite. Check its weights (--weights).")
        return features.reshape(self.batch, -1)[: len(images)]


class FeatureCache:
    """A file for each image, named by its preprocessed pixels, in a folder named by the backbone.

    Files appear by renaming, so runs can share the cache. One that fails its checksum is computed again.
    """

    def __init__(self, backbone: Backbone) -> None:
        recipe = (FEATURE_VERSION, backbone.digest, backbone.stage, backbone.pooling, backbone.precision)
        name = hashlib.sha256(repr((*recipe, jax.default_backend())).encode()).hexdigest()[:24]
        self._folder = runtime.cache_folder() / "features" / name

    def get(self, key: str) -> np.ndarray | None:
        try:
            stored = self._path(key).read_bytes()
        except FileNotFoundError:
            return None
        intact = len(stored) > 4 and stored[:4] == _checksum(stored[4:])
        return np.frombuffer(stored, "<f4", offset=4) if intact else None

    def put(self, key: str, features: np.ndarray) -> None:
        path, values = self._path(key), features.astype("<f4").tobytes()
        partial = path.with_name(f".partial-{uuid.uuid4().hex}")
        with writing(self._folder, runtime.MOVE_CACHE):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(_checksum(values) + values)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / key[2:]


def _checksum(values: bytes) -> bytes:
    return zlib.crc32(values).to_bytes(4)


@functools.cache
def _compiled(module: ResNet50) -> Callable[..., jax.Array]:
    apply = functools.partial(module.apply, one_by_one=jax.default_backend() == "cpu")
    return jax.pmap(apply, runtime.DEVICE_AXIS, in_axes=(None, 0), devices=jax.local_devices())  # type: ignore[return-value]


def _load(series: Series) -> tuple[np.ndarray, list[bytes], np.ndarray]:
    slices = np.ascontiguousarray(series.load())
    digests = [hashlib.sha256(one.data).digest() for one in slices]
    return slices, digests, print_slices(slices, digests)
