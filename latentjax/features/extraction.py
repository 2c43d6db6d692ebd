"""From series to backbone features. Each distinct image is encoded once, and then read from a cache."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from latentjax.alignment.pictures import HEIGHTS_MM, shared_looks
from latentjax.data.cohort import IMAGE_SIZE, Series
from latentjax.data.slice_prints import SLICE_PRINT, print_slices
from latentjax.errors import InputError
from latentjax.features.backbones import Backbone
from latentjax.runtime import hosts, machine
from latentjax.runtime.cache import Cache

# Raise this when the same pixels and weights come to give other features.
FEATURE_VERSION = 1
CPU_BATCH, ACCELERATOR_BATCH = 4, 64


class SeriesFeatures(NamedTuple):
    """`features` has a row for each image, series after series; `slice_prints` an array for each series."""

    features: np.ndarray
    slice_prints: list[np.ndarray]


def image_count(series: Series, triplets: bool) -> int:
    if series.brain is not None:
        return len(HEIGHTS_MM)
    return series.slices - 2 if triplets else series.slices


def image_at(slices: np.ndarray, position: int, triplets: bool) -> np.ndarray:
    """The three-channel input of the backbone that starts at slice `position`."""
    if triplets:
        return np.moveaxis(slices[position : position + 3, ..., 0], 0, -1)
    return np.broadcast_to(slices[position], (IMAGE_SIZE, IMAGE_SIZE, 3))


def encode_series(backbone: Backbone, series: Sequence[Series], triplets: bool, title: str) -> SeriesFeatures:
    """Streams `series` through the backbone, holding only a few in memory. Each host reads only its share."""
    own = series[hosts.own_share([image_count(one, triplets) for one in series])]
    encoded = _encode(backbone, own, triplets, title)
    if jax.process_count() == 1:
        return encoded
    sent = [encoded.features, [one.view(np.uint8) for one in encoded.slice_prints]]
    shares = [SeriesFeatures(*hosts.from_host(host, sent)) for host in range(jax.process_count())]
    prints = [one.view(SLICE_PRINT) for share in shares for one in share.slice_prints]
    return SeriesFeatures(np.concatenate([share.features for share in shares]), prints)


def _encode(backbone: Backbone, series: Sequence[Series], triplets: bool, title: str) -> SeriesFeatures:
    cache = Cache("features", (FEATURE_VERSION, backbone.identity, backbone.width), np.dtype("<f4"))
    total = sum(image_count(one, triplets) for one in series)
    features = np.empty((total, backbone.width), np.float32)
    slice_prints: list[np.ndarray] = []
    first_seen: dict[str, int] = {}
    repeats: dict[int, int] = {}

    def uncached() -> Iterator[tuple[str, np.ndarray]]:
        row = 0
        for slices, digests, prints in machine.ahead(_load, series, min(machine.cores(), 8)):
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

    def extract_and_cache(batch: list[tuple[str, np.ndarray]]) -> int:
        for (key, _), values in zip(batch, extract(backbone, [image for _, image in batch]), strict=True):
            features[first_seen[key]] = values
            cache.put(key, values)
        return len(batch)

    # Between their small products, the threads of NumPy's BLAS would spin on the cores that the backbone needs.
    with threadpool_limits(1, "blas"), machine.progress(f"Encoding {title}", total, "image") as bar:
        images = uncached()
        batches = iter(lambda: list(islice(images, batch_size())), [])
        # The first batch goes alone, or each thread would compile the backbone. Then one is copied while another runs.
        rest = machine.ahead(extract_and_cache, batches, max(2, machine.concurrent_programs()))
        for done in chain(map(extract_and_cache, islice(batches, 1)), rest):
            bar.update(done)
    features[list(repeats)] = features[list(repeats.values())]
    return SeriesFeatures(features, slice_prints)


def extract(backbone: Backbone, images: Sequence[np.ndarray]) -> np.ndarray:
    """Features of at most `batch_size()` images."""
    features = np.asarray(backbone(pixels := padded_batch(images)), np.float32)
    if features.shape != (len(pixels), backbone.width):
        raise InputError(f"The backbone must give {backbone.width} features for each image, but gave {features.shape}.")
    if not np.isfinite(features[: len(images)]).all():
        raise InputError("The backbone gave features that are not finite. Check its weights (--weights).")
    return features[: len(images)]


def padded_batch(images: Sequence[np.ndarray]) -> np.ndarray:
    """Every batch has one size, so that no image affects another's features."""
    pixels = np.zeros((batch_size(), IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    pixels[: len(images)] = images
    return pixels


def batch_size() -> int:
    return (CPU_BATCH if jax.default_backend() == "cpu" else ACCELERATOR_BATCH) * jax.local_device_count()


def _load(series: Series) -> tuple[np.ndarray, list[bytes], np.ndarray]:
    slices = np.ascontiguousarray(series.load())
    digests = [hashlib.sha256(one.data).digest() for one in slices]
    if series.brain is None:
        return slices, digests, print_slices(slices, digests)
    # Alignment rounds differently on each machine, so a brain is known by the volume that it came from.
    return slices, digests, print_slices(slices, [series.brain["digest"].tobytes()] * len(slices), shared_looks())
