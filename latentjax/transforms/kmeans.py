"""k-means++ clustering and the nearest centroid, for use eagerly or under `jit` and `vmap`."""

from numbers import Integral
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.typing import ArrayLike

from latentjax.errors import InputError
from latentjax.runtime.machine import lean_jit
from latentjax.transforms.kmeans_search import search
from latentjax.transforms.kmeans_steps import centred

# The most entries of `x`, times clusters and restarts, for which hasty compiling is a gain.
HASTY_WORK = 2**22


class KMeansResult(NamedTuple):
    """`centroids` (k, d), each row's nearest in `labels` (n,), and the weighted sum of squared distances."""

    centroids: Array
    labels: Array
    inertia: Array


def kmeans(
    key: Array, x: ArrayLike, k: int, restarts: int = 10, weights: ArrayLike | None = None, *, hasty: bool = False
) -> KMeansResult:
    """Cluster the rows of `x` (n, d) by k-means++ and Lloyd's iteration, keeping the best of `restarts`.

    `weights` (n,) are non-negative. A row of weight zero gets a label and affects nothing else. With fewer
    than `k` distinct rows, some centroids repeat. Under `jit`, `k` and `restarts` are static, and values
    that would have raised `ValueError` give a NaN inertia. With `hasty`, a small problem is compiled much
    sooner and runs slower, which pays for up to some hundreds of calls.
    """
    for name, count in (("k", k), ("restarts", restarts)):
        if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
            raise InputError(f"{name} must be a positive integer (static under jit), but is {count!r}.")
    x = _matrix("x", x)
    if k > len(x):
        raise InputError(f"k is {k}, but x has only {len(x)} rows. Ask for fewer clusters.")
    weights = _weights(weights, len(x))
    if not isinstance(weights, Tracer):
        used = np.asarray(weights) > 0
        _require_finite("x", x, used)
        _require_resolution(x, used)
    result = (_hasty if x.size * k * restarts <= HASTY_WORK and hasty else _lean)(
        key, x, weights, int(k), int(restarts)
    )
    if not isinstance(result.inertia, Tracer) and not np.isfinite(result.inertia):
        raise InputError(f"The inertia overflows {result.inertia.dtype}. Scale x or the weights down.")
    return result


def nearest_centroid(x: ArrayLike, centroids: ArrayLike) -> tuple[Array, Array]:
    """For each row of `x` (..., d), the index of the nearest of `centroids` (k, d) and the distance to it.

    The distance is Euclidean. Ties go to the lowest index. At distance zero the gradient is zero.
    """
    x, centroids = _real("x", x), _matrix("centroids", centroids)
    if x.shape[-1:] != centroids.shape[1:]:
        raise InputError(f"x has shape {x.shape}, but the centroids have {centroids.shape[1]} columns.")
    _require_finite("x", x)
    _require_finite("centroids", centroids)
    return _nearest_centroid(x, centroids)


def _kmeans(key: Array, x: Array, weights: Array, k: int, restarts: int) -> KMeansResult:
    # Under a caller's jit these may be constants, which XLA would spend many seconds folding.
    x, weights = lax.optimization_barrier((x.astype(_float_type(x)), weights))
    weights = weights.astype(x.dtype)
    points, mean = centred(x, weights / weights.max())
    centroids = search(key, points, k, restarts) + mean
    labels, squares = _nearest(x, centroids)
    rounding = jnp.finfo(x.dtype).eps * jnp.sum(points.weights * points.norms)
    coarse = jnp.sum(jnp.where(weights > 0, points.weights * squares, 0)) < rounding

    def refine(_: Array, fit: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Sums of coordinates far from the origin lose digits, and sums of offsets from a centroid do not."""
        centroids, labels, _ = fit
        offsets = jnp.where(weights[:, None] > 0, points.weights[:, None] * (x - centroids[labels]), 0)
        masses = jax.ops.segment_sum(points.weights, labels, k)[:, None]
        centroids += jax.ops.segment_sum(offsets, labels, k) / jnp.where(masses > 0, masses, 1)
        return centroids, *_nearest(x, centroids)

    centroids, labels, squares = lax.fori_loop(0, 2 * coarse, refine, (centroids, labels, squares))
    inertia = jnp.sum(jnp.where(weights > 0, weights * squares, 0))
    return KMeansResult(centroids, labels, jnp.where((weights.min() >= 0) & (weights.max() > 0), inertia, jnp.nan))


_lean, _hasty = (lean_jit(_kmeans, (3, 4), hasty) for hasty in (False, True))


@jax.jit
def _nearest_centroid(x: Array, centroids: Array) -> tuple[Array, Array]:
    dtype = _float_type(x, centroids)
    x, centroids = x.astype(dtype), centroids.astype(dtype)
    # Only the winner is differentiated, so the search stores nothing for the backward pass.
    index, least = _nearest(*lax.stop_gradient((x, centroids)))
    squares = jnp.sum((x - centroids[index]) ** 2, axis=-1)
    distance = jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))
    return index, jnp.where(jnp.isnan(least), jnp.nan, distance)


def _nearest(x: Array, centroids: Array) -> tuple[Array, Array]:
    """Index and squared distance by plain differences, which stay accurate far from the origin."""

    def compare(i: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        index, least = best
        squares = jnp.sum((x - centroids[i]) ** 2, axis=-1)
        return jnp.where(squares < least, i, index), jnp.minimum(squares, least)

    start = jnp.zeros(x.shape[:-1], int), jnp.full(x.shape[:-1], jnp.inf, x.dtype)
    return lax.fori_loop(0, len(centroids), compare, start)


def _float_type(*arrays: Array) -> np.dtype:
    return jnp.promote_types(jnp.result_type(*arrays), jnp.float32)


def _real(name: str, value: ArrayLike) -> Array | np.ndarray:
    array = value if isinstance(value, Array) else np.asarray(value)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise InputError(f"{name} must hold real numbers, but has dtype {array.dtype}.")
    # JAX would wrap large 64-bit integers round to 32 bits.
    return array.astype(float) if isinstance(array, np.ndarray) and array.dtype.kind in "iu" else array


def _matrix(name: str, value: ArrayLike) -> Array | np.ndarray:
    array = _real(name, value)
    if array.ndim != 2 or 0 in array.shape:
        raise InputError(f"{name} must be a matrix with at least one row and column, but has shape {array.shape}.")
    return array


def _weights(value: ArrayLike | None, n: int) -> Array | np.ndarray:
    weights = np.ones(n, np.float32) if value is None else _real("weights", value)
    if weights.shape != (n,):
        raise InputError(f"weights must have shape ({n},), one for each row of x, but have {weights.shape}.")
    if not isinstance(weights, Tracer):
        low, high = np.asarray(weights).min(), np.asarray(weights).max()
        if not (low >= 0 and 0 < high < np.inf):
            raise InputError(f"weights must be finite, non-negative and not all zero, but span {low} to {high}.")
    return weights


def _require_finite(name: str, array: Array | np.ndarray, used: np.ndarray | bool = True) -> None:
    if isinstance(array, Tracer):
        return
    bad = np.flatnonzero(~np.isfinite(array).all(axis=-1) & used)
    if len(bad):
        raise InputError(f"{name} has NaN or infinity in row {bad[0]}. Remove or impute such values first.")


def _require_resolution(x: Array | np.ndarray, used: np.ndarray) -> None:
    """Refuse float64 rows that JAX's conversion to float32 would run together."""
    if x.dtype == jax.dtypes.canonicalize_dtype(x.dtype):
        return
    low = np.min(x, axis=0, where=used[:, None], initial=np.inf)
    spread = np.max(x, axis=0, where=used[:, None], initial=-np.inf) - low
    if np.finfo(np.float32).eps * np.linalg.norm(low[spread > 0]) > 0.05 * np.linalg.norm(spread):
        raise InputError(
            "x is so far from the origin that float32 cannot tell its rows apart. "
            "Subtract its mean first, or turn on jax_enable_x64."
        )
