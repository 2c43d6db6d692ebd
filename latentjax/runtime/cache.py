"""Arrays on disk, found by a digest of what they were computed from."""

import hashlib
import uuid
import zlib
from pathlib import Path

import jax
import numpy as np

from latentjax.runtime import machine
from latentjax.runtime.outputs import writing


class Cache:
    """A file for each key, in a folder named by the `recipe`, which is whatever else decides the result.

    Files appear by renaming, so runs can share the cache. One that fails its checksum is computed again.
    """

    def __init__(self, name: str, recipe: tuple, dtype: np.dtype) -> None:
        digest = hashlib.sha256(repr((*recipe, jax.default_backend())).encode()).hexdigest()
        self._folder, self._dtype = machine.cache_folder() / name / digest[:24], dtype

    def get(self, key: str) -> np.ndarray | None:
        try:
            stored = self._path(key).read_bytes()
        except FileNotFoundError:
            return None
        intact = len(stored) > 4 and stored[:4] == _checksum(stored[4:])
        return np.frombuffer(stored, self._dtype, offset=4) if intact else None

    def put(self, key: str, array: np.ndarray) -> None:
        path, values = self._path(key), array.astype(self._dtype).tobytes()
        partial = path.with_name(f".partial-{uuid.uuid4().hex}")
        with writing(self._folder, machine.MOVE_CACHE):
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
