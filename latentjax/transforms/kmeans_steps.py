"""The steps of k-means: sampling, k-means++ seeding and Lloyd's iteration, for many restarts at once."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

_BLOCK_ROWS = 4096
_MAX_ITERATIONS = 300
# Up to this many clusters, a product with a one-hot matrix sums their members faster than a scatter.
_MAX_ONE_HOT = 24


class Points(NamedTuple):
    """Centred rows `x` (n, d), their squared `norms` (n,) and their `weights` (n,)."""

    x: Array
    norms: Array
    weights: Array


class _Assignment(NamedTuple):
    """For r restarts: clusters' `sums` (r, k, d) and `masses` (r, k); points' `labels` and `costs` (r, n)."""

    sums: Array
    masses: Array
    labels: Array
    costs: Array


class _LloydState(NamedTuple):
    centroids: Array
    inertia: Array
    exact: Array | bool = False
    iterations: Array | int = 0
    unsettled: Array | bool = True


def centred(x: Array, weights: Array) -> tuple[Points, Array]:
    """The points about their mean, and that mean. Rows of weight zero become zero, whatever they held."""
    used = weights[:, None] > 0
    mean = _matmul(weights / weights.sum(), jnp.where(used, x, 0))
    x = jnp.where(used, x - mean, 0)
    return Points(x, jnp.sum(x * x, axis=1), weights), mean


def _matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def _is_tight(points: Points, costs: Array) -> Array:
    """Whether any of `costs` is so small that the rounding of |x|^2 - 2 x.c + |c|^2 would show in it."""
    return costs.min() < 1e3 * jnp.finfo(costs.dtype).eps * jnp.sum(points.weights * points.norms)


def _squared_distances(points: Points, centres: Array, exact: Array | bool) -> Array:
    """From `centres` (..., d) to each point, (..., n): by a matrix product, or by differences if `exact`."""
    flat = centres.reshape(-1, centres.shape[-1])
    squares = _matmul(-2 * flat, points.x.T) + jnp.sum(flat * flat, axis=1)[:, None] + points.norms

    def by_differences(i: Array, squares: Array) -> Array:
        return squares.at[i].set(jnp.sum((points.x - flat[i]) ** 2, axis=1))

    # Under vmap a `cond` would run both of its branches; a loop of no turns stays free.
    squares = lax.fori_loop(0, exact * len(flat), by_differences, jnp.maximum(squares, 0))
    return squares.reshape(*centres.shape[:-1], -1)


def _draw(mass: Array, quantiles: Array) -> Array:
    """Indices at `quantiles` in [0, 1) of `mass` (n,). Entries of no mass play no part."""
    # A parallel cumulative sum may round upwards at an entry of no mass, so those are masked.
    cumulative = jnp.where(mass > 0, jnp.cumsum(mass), 0)
    return jnp.argmax(cumulative >= (1 - quantiles[:, None]) * cumulative.max(), axis=1)


def seed(key: Array, points: Points, k: int, restarts: int) -> Array:
    """Greedy k-means++: each seed is the best of a few candidates. Returns (restarts, k, d)."""
    x, _, weights = points
    quantiles = jax.random.uniform(key, (k, restarts, 2 + int(math.log(k))), x.dtype)
    restart = jnp.arange(restarts)

    def add_seed(squares: Array, quantiles: Array) -> tuple[Array, Array]:
        first = jnp.isinf(squares[0, 0])
        mass = jnp.where(first, weights, weights * squares)
        costs = mass.sum(axis=1)
        candidates = jax.vmap(_draw)(jnp.where(costs[:, None] > 0, mass, weights), quantiles)
        tried = jnp.minimum(
            squares[:, None], _squared_distances(points, x[candidates], ~first & _is_tight(points, costs))
        )
        # The first seed is left to chance, so that the restarts differ.
        best = jnp.where(first, 0, jnp.argmin(_matmul(tried, weights), axis=1))
        return tried[restart, best], candidates[restart, best]

    _, rows = lax.scan(add_seed, jnp.full((restarts, len(x)), jnp.inf, x.dtype), quantiles)
    return x[rows.T]


def _assign(points: Points, centroids: Array, exact: Array | bool) -> _Assignment:
    """Give each point its nearest of `centroids` (restarts, k, d). Restarts share one pass over the data."""
    restarts, k, _ = centroids.shape
    n = len(points.x)
    rows = min(n, _BLOCK_ROWS)
    cluster = jnp.arange(k, dtype=centroids.dtype)[:, None]

    def add_block(i: Array | int, done: _Assignment) -> _Assignment:
        start = jnp.minimum(i * rows, n - rows)
        block = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, rows), points)
        # The last block overlaps the one before it.
        weights = jnp.where(start + jnp.arange(rows) >= i * rows, block.weights, 0)
        squares = _squared_distances(block, centroids, exact)
        least = squares.min(axis=1)
        labels = jnp.where(squares == least[:, None], cluster, k).min(axis=1)
        if k <= _MAX_ONE_HOT:
            members = jnp.where(labels[:, None] == cluster, weights, 0)
            sums, masses = _matmul(members, block.x), members.sum(axis=2)
        else:
            total = jax.vmap(lambda a, ids: jax.ops.segment_sum(a, ids.astype(int), k), (None, 0))
            sums, masses = total(weights[:, None] * block.x, labels), total(weights, labels)
        return _Assignment(
            done.sums + sums,
            done.masses + masses,
            lax.dynamic_update_slice_in_dim(done.labels, labels, start, axis=1),
            lax.dynamic_update_slice_in_dim(done.costs, least * block.weights, start, axis=1),
        )

    shapes = centroids.shape, (restarts, k), (restarts, n), (restarts, n)
    zeros = _Assignment(*(jnp.zeros(shape, centroids.dtype) for shape in shapes))
    return add_block(0, zeros) if n == rows else lax.fori_loop(0, -(-n // rows), add_block, zeros)


def lloyd(points: Points, centroids: Array, tolerance: float) -> tuple[Array, Array]:
    """Iterate `centroids` (restarts, k, d) until no step gains `tolerance` of its inertia.

    Returns the centroids and each restart's inertia. An empty cluster moves to the costliest point.
    """
    rounding = (4 * jnp.finfo(centroids.dtype).eps) ** 2 * jnp.sum(points.weights * points.norms)

    def step(state: _LloydState) -> _LloydState:
        sums, masses, _, costs = _assign(points, state.centroids, state.exact)
        empty = masses == 0
        means = jnp.where(empty[..., None], state.centroids, sums / masses[..., None])
        gain = jnp.sum(masses * jnp.sum((means - state.centroids) ** 2, axis=2), axis=1)
        inertia = costs.sum(axis=1) - gain
        moved = empty & (jnp.cumsum(empty, axis=1) == 1) & (inertia[:, None] > rounding)
        means = jnp.where(moved[..., None], points.x[jnp.argmax(costs, axis=1)][:, None], means)
        exact = state.exact | _is_tight(points, inertia)
        gaining = jnp.any(gain > tolerance * jnp.abs(inertia) + rounding)
        return _LloydState(
            means, inertia, exact, state.iterations + 1, gaining | moved.any() | (exact != state.exact)
        )

    start = _LloydState(centroids, jnp.zeros(len(centroids), centroids.dtype))
    end = lax.while_loop(lambda state: state.unsettled & (state.iterations < _MAX_ITERATIONS), step, start)
    return end.centroids, end.inertia


def _sample(key: Array, points: Points, mass: Array, size: int) -> Points:
    """`size` rows drawn in proportion to `mass`, weighted so that sums over them are unbiased."""
    used = points.weights > 0
    (kept,) = jnp.nonzero(used, size=len(used))
    count = used.sum()
    cumulative = jnp.cumsum(jnp.where(jnp.arange(len(used)) < count, mass[kept], 0))
    quantiles = (jnp.arange(size) + jax.random.uniform(key, (size,), mass.dtype)) / size
    drawn = kept[jnp.minimum(jnp.searchsorted(cumulative, quantiles * cumulative[-1]), count - 1)]
    # If only padding made the data large, keep every row, as if there were no padding.
    rows = jnp.where(count > size, drawn, kept[:size])
    scale = jnp.where(count > size, cumulative[-1] / (size * mass[rows]), jnp.arange(size) < count)
    return Points(points.x[rows], points.norms[rows], points.weights[rows] * scale)


def summarise(key: Array, points: Points, k: int, size: int) -> Points:
    """A weighted sample of `size` rows that stands in for the points while restarts are compared.

    A rough clustering guides the draw: half goes by cost and half evenly to its clusters, so that a small,
    distant group is sampled whether or not that clustering found it.
    """
    rough_key, seed_key, sample_key = jax.random.split(key, 3)
    rough = seed(seed_key, _sample(rough_key, points, points.weights, size), k, 1)
    _, masses, labels, costs = (a[0] for a in _assign(points, rough, False))
    mass = points.weights / (k * masses[labels.astype(int)]) + jnp.where(costs > 0, costs / costs.sum(), 0)
    return _sample(sample_key, points, mass, size)
