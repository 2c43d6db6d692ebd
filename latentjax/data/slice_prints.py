"""What a slice is recognised by: a digest of its pixels, and a signature of its look. Stored models rely on both."""

import functools
import hashlib

import numpy as np

from latentjax.data.cohort import IMAGE_SIZE

# A signature is stored with the model, so it has far too few numbers to rebuild the slice from.
SIGNATURE_SIZE = 64
SLICE_PRINT = np.dtype([("digest", "<u8"), ("signature", "i1", SIGNATURE_SIZE)])
# Half-cycles across the image. Lower ones hold the outline that all heads share, and JPEG disturbs higher ones.
LOWEST, HIGHEST = 3, 18


def print_slices(slices: np.ndarray, digests: list[bytes], shared: np.ndarray | None = None) -> np.ndarray:
    """A `SLICE_PRINT` for each slice that shows something. Different people do share blank frames.

    `shared` `[slices, SIGNATURE_SIZE, n]` has, for each slice, orthonormal looks that tell nobody apart.
    """
    shown = (slices[:, ::4, 1:] != slices[:, ::4, :-1]).mean(axis=(1, 2, 3)) > 0.02
    prints = np.empty(shown.sum(), SLICE_PRINT)
    prints["digest"] = np.frombuffer(b"".join(digest[:8] for digest in digests), "<u8")[shown]
    mixed = looks_of(slices[shown])
    if shared is not None:
        mixed -= (shared[shown] @ (shared[shown].mT @ mixed[..., None]))[..., 0]
    prints["signature"] = np.round(127 * mixed / (abs(mixed).max(axis=1, keepdims=True) + 1e-30))
    return prints


def looks_of(slices: np.ndarray) -> np.ndarray:
    """`[slices, SIGNATURE_SIZE]`, before rounding."""
    cosines, planes = _bases()
    spectra = np.array([cosines @ one.mean(axis=-1, dtype=np.float32) @ cosines.T for one in slices])
    return spectra.reshape(len(slices), HIGHEST**2) @ planes


@functools.cache
def _bases() -> tuple[np.ndarray, np.ndarray]:
    """The cosine transform, and random projections that weigh fine detail up, since it tells people apart."""
    waves, places = np.arange(HIGHEST), (np.arange(IMAGE_SIZE) + 0.5) / IMAGE_SIZE
    # The taper plays down frames, colour bars and text in the margins.
    cosines = np.cos(np.pi * waves[:, None] * places) * np.sin(np.pi * places)
    radius = np.hypot(waves[:, None], waves).ravel()
    # Drawn from a hash, since NumPy's random numbers may change between versions and signatures must not.
    noise = np.frombuffer(hashlib.shake_128(b"latentjax").digest(radius.size * SIGNATURE_SIZE), np.uint8)
    planes = (noise.reshape(radius.size, -1) - 127.5) * (radius * (radius >= LOWEST) * (radius < HIGHEST))[:, None]
    return cosines.astype(np.float32), planes.astype(np.float32)
