"""k-means++ seeding and Lloyd's iteration, for many restarts at once."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

# A block's distances to all centroids should stay in the cache.
_BLOCK_ROWS = 4096
_BLOCK_DISTANCES = 2**20
_MAX_ITERATIONS = 300
# Up to this many clusters, a product with a one-hot matrix sums their members faster than a scatter.
_MAX_ONE_HOT = 24
_MAX_GRAM_ROWS = 2048
# Relative differences in cost below this may be rounding.
TIE = 1e-5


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


class Fit(NamedTuple):
    """For r restarts: `centroids` (r, k, d), `inertia` (r,), and the last assignment of the points."""

    centroids: Array
    inertia: Array
    masses: Array
    labels: Array
    costs: Array


class _LloydState(NamedTuple):
    fit: Fit
    exact: Array | bool = False
    iterations: Array | int = 0
    unsettled: Array | bool = True


def unfitted(points: Points, centroids: Array) -> Fit:
    """A placeholder of the right shapes, to start a loop."""
    costs = jnp.zeros((len(centroids), len(points.x)), centroids.dtype)
    return Fit(centroids, costs[:, 0] + jnp.inf, jnp.zeros_like(centroids[..., 0]), costs.astype(int), costs)


def centred(x: Array, weights: Array) -> tuple[Points, Array]:
    """The points about their mean, and that mean. Rows of weight zero become zero, whatever they held."""
    used = weights[:, None] > 0
    mean = matmul(weights / weights.sum(), jnp.where(used, x, 0))
    x = jnp.where(used, x - mean, 0)
    return Points(x, jnp.sum(x * x, axis=1), weights), mean


def matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def _is_tight(points: Points, costs: Array) -> Array:
    """Whether any of `costs` is so small that the rounding of |x|^2 - 2 x.c + |c|^2 would show in it."""
    return costs.min() < 1e3 * jnp.finfo(costs.dtype).eps * jnp.sum(points.weights * points.norms)


def _squared_distances(points: Points, centres: Array, products: Array, exact: Array | bool) -> Array:
    """From `centres` (m, d) to each point: from dot `products` (m, n), or by differences if `exact`."""
    squares = jnp.sum(centres * centres, axis=1)[:, None] - 2 * products + points.norms

    def by_differences(i: Array, squares: Array) -> Array:
        return squares.at[i].set(jnp.sum((points.x - centres[i]) ** 2, axis=1))

    # Under vmap a `cond` would run both of its branches; a loop of no turns stays free.
    return lax.fori_loop(0, exact * len(centres), by_differences, jnp.maximum(squares, 0))


def _first(mask: Array, axis: int = -1) -> Array:
    """Index of the first true entry, as a float. On a CPU this is several times faster than `argmax`."""
    index = lax.broadcasted_iota(jnp.float32, mask.shape, axis % mask.ndim)
    return jnp.where(mask, index, mask.shape[axis] - 1).min(axis)


def draw(mass: Array, quantiles: Array) -> Array:
    """Indices at `quantiles` in [0, 1) of `mass` (n,). Entries of no mass play no part."""
    # A parallel cumulative sum may round upwards at an entry of no mass, so those are masked.
    cumulative = jnp.where(mass > 0, jnp.cumsum(mass), 0)
    return _first(cumulative >= (1 - quantiles[:, None]) * cumulative.max()).astype(int)


def first_best(costs: Array) -> Array:
    """Index of the least cost on the last axis. Near ties go to the first, so rounding does not decide."""
    return _first(costs <= costs.min(axis=-1, keepdims=True) * (1 + TIE)).astype(int)


def seeding_shape(k: int, restarts: int) -> tuple[int, int, int]:
    """The shape of the uniform numbers that `seed` needs: one for each seed, restart and candidate."""
    return k, restarts, 2 + int(math.log(k))


def seed(points: Points, quantiles: Array) -> Array:
    """Greedy k-means++: each seed is the best of a few candidates. Returns (restarts, k, d)."""
    x, _, weights = points
    restarts = quantiles.shape[1]
    restart = jnp.arange(restarts)
    # With more candidates than points, it is cheaper to take every product once.
    gram = matmul(x, x.T) if len(x) <= min(quantiles.size, _MAX_GRAM_ROWS) else None

    def add_seed(squares: Array, quantiles: Array) -> tuple[Array, Array]:
        first = jnp.isinf(squares[0, 0])
        mass = jnp.where(first, weights, weights * squares)
        costs = mass.sum(axis=1)
        candidates = jax.vmap(draw)(jnp.where(costs[:, None] > 0, mass, weights), quantiles)
        rows = candidates.ravel()
        products = matmul(x[rows], x.T) if gram is None else gram[rows]
        tried = _squared_distances(points, x[rows], products, ~first & _is_tight(points, costs))
        tried = jnp.minimum(squares[:, None], tried.reshape(*candidates.shape, -1))
        # The first seed is left to chance, so that the restarts differ.
        best = jnp.where(first, 0, first_best(jnp.sum(tried * weights, axis=2)))
        return tried[restart, best], candidates[restart, best]

    _, rows = lax.scan(add_seed, jnp.full((restarts, len(x)), jnp.inf, x.dtype), quantiles)
    return x[rows.T]


def assign(points: Points, centroids: Array, exact: Array | bool) -> _Assignment:
    """Give each point its nearest of `centroids` (restarts, k, d). Restarts share one pass over the data."""
    restarts, k, d = centroids.shape
    flat = centroids.reshape(-1, d)
    n = len(points.x)
    rows = min(n, _BLOCK_ROWS, max(_BLOCK_DISTANCES // len(flat), 256))
    cluster = jnp.arange(k)[:, None]

    def add_block(i: Array | int, done: _Assignment) -> _Assignment:
        start = jnp.minimum(i * rows, n - rows)
        block = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, rows), points)
        # The last block overlaps the one before it.
        weights = jnp.where(start + jnp.arange(rows) >= i * rows, block.weights, 0)
        squares = _squared_distances(block, flat, matmul(flat, block.x.T), exact).reshape(restarts, k, rows)
        least = squares.min(axis=1)
        labels = _first(squares == least[:, None], axis=1).astype(int)
        if k <= _MAX_ONE_HOT:
            members = jnp.where(labels[:, None] == cluster, weights, 0)
            sums, masses = matmul(members, block.x), members.sum(axis=2)
        else:
            total = jax.vmap(lambda a, ids: jax.ops.segment_sum(a, ids, k), (None, 0))
            sums, masses = total(weights[:, None] * block.x, labels), total(weights, labels)
        return _Assignment(
            done.sums + sums,
            done.masses + masses,
            lax.dynamic_update_slice_in_dim(done.labels, labels, start, axis=1),
            lax.dynamic_update_slice_in_dim(done.costs, least * block.weights, start, axis=1),
        )

    costs = jnp.zeros((restarts, n), flat.dtype)
    zeros = _Assignment(jnp.zeros_like(centroids), jnp.zeros_like(centroids[..., 0]), costs.astype(int), costs)
    return add_block(0, zeros) if n == rows else lax.fori_loop(0, -(-n // rows), add_block, zeros)


def lloyd(points: Points, centroids: Array, tolerance: Array | float) -> Fit:
    """Iterate `centroids` (restarts, k, d) until no step gains `tolerance` of its inertia.

    An empty cluster moves to the costliest point.
    """
    rounding = (4 * jnp.finfo(centroids.dtype).eps) ** 2 * jnp.sum(points.weights * points.norms)

    def step(state: _LloydState) -> _LloydState:
        centroids = state.fit.centroids
        sums, masses, labels, costs = assign(points, centroids, state.exact)
        empty = masses == 0
        means = jnp.where(empty[..., None], centroids, sums / masses[..., None])
        gain = jnp.sum(masses * jnp.sum((means - centroids) ** 2, axis=2), axis=1)
        inertia = jnp.maximum(costs.sum(axis=1) - gain, 0)
        moved = empty & (jnp.cumsum(empty, axis=1) == 1) & (inertia[:, None] > rounding)
        means = jnp.where(moved[..., None], points.x[jnp.argmax(costs, axis=1)][:, None], means)
        exact = state.exact | _is_tight(points, inertia)
        gaining = jnp.any(gain > tolerance * inertia + rounding)
        unsettled = gaining | moved.any() | (exact != state.exact)
        return _LloydState(Fit(means, inertia, masses, labels, costs), exact, state.iterations + 1, unsettled)

    start = _LloydState(unfitted(points, centroids))
    return lax.while_loop(lambda state: state.unsettled & (state.iterations < _MAX_ITERATIONS), step, start).fit
