"""The search for the best centroids: restarts on a sample, swaps on the winner, then all the points."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from latentjax.transforms.kmeans_steps import (
    TIE,
    Fit,
    Points,
    assign,
    draw,
    first_best,
    lloyd,
    matmul,
    seed,
    seeding_shape,
    unfitted,
)

_FINAL_TOLERANCE = 3e-6
# Swaps end after this many in a row have each gained less than `_WORTHWHILE` of the inertia.
_PATIENCE = 8
_WORTHWHILE = 1e-3


def search(key: Array, points: Points, k: int, restarts: int) -> Array:
    """The best (k, d) centroids found. Padding the points with rows of weight zero does not change them."""
    n, d = points.x.shape
    # In few dimensions local optima differ more and rows cost less, so restarts are compared on more rows.
    size = max(min(max(2**20 // d, 4096), 32768), 128 * k)
    tolerance = min(1e-5 * d, 1e-3)

    # One draw serves both uses, since each draw is slow to compile.
    shape = seeding_shape(k, restarts)
    noise = jax.random.uniform(key, (math.prod(shape) + (k + 3 * _PATIENCE) * (2 * k + 2),), points.x.dtype)
    seeding, swapping = jnp.split(noise, [math.prod(shape)])

    sample = _summarise(jax.random.fold_in(key, 1), points, k, size) if n > size else points
    rivals = lloyd(sample, seed(sample, seeding.reshape(shape)), tolerance)
    best = rivals.centroids[first_best(rivals.inertia)][None]
    if k > 1:
        best = _improve(sample, best, swapping.reshape(-1, 2 * k + 2), tolerance)
    if n > size:
        best = jnp.where(jnp.sum(points.weights > 0) > size, lloyd(points, best, _FINAL_TOLERANCE).centroids, best)
    return best[0]


def _improve(points: Points, centroids: Array, noise: Array, tolerance: float) -> Array:
    """Try a swap for each row of `noise` while swaps pay, then converge. `centroids` is (1, k, d).

    The first turn only assigns the points and the last only converges: one loop compiles `lloyd` once.
    """

    def attempt(state: tuple[Fit, Array, Array]) -> tuple[Fit, Array, Array]:
        best, turn, last = state
        swapping = (turn > 0) & (turn < last)
        start = jnp.where(swapping, _swap(points, best, noise[turn], turn % 4 == 1), best.centroids)
        fit = lloyd(points, start, jnp.where(turn < last, tolerance, _FINAL_TOLERANCE))
        gain = 1 - fit.inertia[0] / best.inertia[0]
        best = jax.tree.map(lambda new, old: jnp.where(~swapping | (gain > TIE), new, old), fit, best)
        extended = jnp.minimum(turn + 1 + _PATIENCE, len(noise))
        return best, turn + 1, jnp.where(swapping & (gain > _WORTHWHILE), extended, last)

    start = unfitted(points, centroids), jnp.array(0), jnp.array(1 + _PATIENCE)
    return lax.while_loop(lambda state: state[1] <= state[2], attempt, start)[0].centroids


def _swap(points: Points, fit: Fit, noise: Array, to_outlier: Array) -> Array:
    """Move a centroid that is cheap to lose into a costly cluster, or else onto an outlier.

    `noise` (2k + 2,) is uniform, and varies the choices.
    """
    centroids, _, masses, labels, costs = (a[0] for a in fit)
    k = len(centroids)
    norms = jnp.sum(centroids**2, axis=1)
    gaps = jnp.maximum(norms[:, None] + norms - 2 * matmul(centroids, centroids.T), 0)
    # Ward's cost of merging each cluster into another.
    merging = jnp.where(jnp.eye(k, dtype=bool), jnp.inf, gaps / (1 / masses[:, None] + 1 / masses)).min(axis=1)
    source = first_best(merging * (0.3 + noise[:k]))
    worth = jax.ops.segment_sum(costs, labels, k) * (1 + noise[k:-2])
    target = jnp.argmax(jnp.where(jnp.arange(k) == source, -1, worth))
    # Drawn by the fourth power of its distance, so that a lone outlier stands out from a large cluster.
    squares = jnp.where((to_outlier | (labels == target)) & (costs > 0), costs / points.weights, 0)
    mass = jnp.where(squares.max() > 0, costs * (squares / squares.max()), points.weights)
    (row,) = draw(mass, noise[-2:-1])
    # A short step towards that point halves the cluster; a long one splits off its edge.
    inside = centroids[target] + noise[-1] * (points.x[row] - centroids[target])
    return centroids.at[source].set(jnp.where(to_outlier, points.x[row], inside))


def _summarise(key: Array, points: Points, k: int, size: int) -> Points:
    """A weighted sample of `size` rows that stands in for the points while solutions are compared.

    A rough clustering guides the draw: half goes by cost and half evenly to its clusters, so that a small,
    distant group is sampled whether or not that clustering found it.
    """
    shape = seeding_shape(k, 1)
    noise = jax.random.uniform(key, (2 * size + math.prod(shape),), points.x.dtype)
    first, second, seeding = jnp.split(noise, [size, 2 * size])
    rough = seed(_sample(points, points.weights, first), seeding.reshape(shape))
    _, masses, labels, costs = (a[0] for a in assign(points, rough, False))
    mass = points.weights / (k * masses[labels]) + jnp.where(costs > 0, costs / costs.sum(), 0)
    return _sample(points, mass, second)


def _sample(points: Points, mass: Array, noise: Array) -> Points:
    """A row for each uniform number, drawn in proportion to `mass` and weighted to leave sums unbiased."""
    size, used = len(noise), points.weights > 0
    (kept,) = jnp.nonzero(used, size=len(used))
    count = used.sum()
    cumulative = jnp.cumsum(jnp.where(jnp.arange(len(used)) < count, mass[kept], 0))
    positions = (jnp.arange(size) + noise) / size * cumulative[-1]
    drawn = kept[jnp.minimum(jnp.searchsorted(cumulative, positions), count - 1)]
    # If only padding made the data large, keep every row, as if there were no padding.
    rows = jnp.where(count > size, drawn, kept[:size])
    scale = jnp.where(count > size, cumulative[-1] / (size * mass[rows]), jnp.arange(size) < count)
    return Points(points.x[rows], points.norms[rows], points.weights[rows] * scale)
