"""k-means with 10 restarts against the faster of scikit-learn and faiss, on synthetic Gaussian mixtures."""

from collections.abc import Callable
from functools import partial
from statistics import geometric_mean

import faiss
import jax
import numpy as np
from sklearn.cluster import KMeans

from experiments.benchmarks.timing import Row, race, seconds
from latentjax.transforms.kmeans import kmeans

RESTARTS = 10
# A peer counts if its inertia is within this share of ours, or else of the best peer's.
SLACKS = (0.005, 0.001)
# The standard deviation of the mixture's centres, in units of the noise.
SPREADS = {"clustered": 1.0, "poorly separated": 0.1}
# Points, columns, k. Large cases have fewer columns and clusters, or the peers would take many minutes.
PAPER = (66_176, 128, 5)
GRID = [
    (1_000, 128, 2),
    (1_000, 128, 10),
    (1_000, 128, 100),
    (10_000, 64, 10),
    (10_000, 64, 100),
    (100_000, 16, 2),
    (100_000, 16, 100),
    (1_000_000, 8, 2),
    (1_000_000, 8, 10),
]


def compare(n: int, d: int, k: int, kind: str, target: float) -> list[Row]:
    """One case at each slack. The ratio is for a compiled call; the detail gives the first call and the inertia."""
    rng = np.random.default_rng(0)
    centres = SPREADS[kind] * rng.standard_normal((k, d), np.float32)
    x = centres[rng.integers(k, size=n)] + rng.standard_normal((n, d), np.float32)
    found = {}

    def ours() -> None:
        found["ours"] = np.asarray(kmeans(jax.random.key(0), x, k, RESTARTS).centroids)

    def with_sklearn() -> None:
        found["scikit-learn"] = KMeans(k, n_init=RESTARTS, random_state=0).fit(x).cluster_centers_

    def with_faiss(name: str, **sampling: int) -> None:
        model = faiss.Kmeans(d, k, nredo=RESTARTS, min_points_per_centroid=1, **sampling)
        model.train(x)
        model.assign(x)
        found[name] = np.asarray(model.centroids)

    def inertia(name: str) -> float:
        return float(faiss.knn(x, found[name], 1)[0].sum(dtype=float))

    jax.clear_caches()
    first, rounds = seconds(ours), 5 if n <= 1_000 else 1
    # From the fastest on large inputs. There, the first that reaches our inertia settles it.
    peers: dict[str, Callable[[], None]] = {
        "faiss": partial(with_faiss, "faiss"),
        "faiss on a larger sample": partial(with_faiss, "faiss on a larger sample", max_points_per_centroid=4096),
        "scikit-learn": with_sklearn,
    }
    (own,), times = race(ours, rounds=rounds, warm=False), {}
    for name, peer in peers.items():
        (times[name],) = race(peer, rounds=rounds, warm=False)
        if n > 10_000 and inertia(name) <= (1 + min(SLACKS)) * inertia("ours"):
            break
    rows, goal = [], max(inertia("ours"), min(map(inertia, times)))
    for slack in SLACKS:
        best, name = min((time, name) for name, time in times.items() if inertia(name) <= (1 + slack) * goal)
        detail = f"{own:.3f} s against {best:.3f} s; first call {first:.1f} s; "
        detail += f"inertia {inertia('ours') / inertia(name):.4f} of its"
        rows.append(Row(f"k-means, {n:,} x {d}, k = {k}, {kind}, within {slack:.1%}", name, best / own, target, detail))
    return rows


def run() -> list[Row]:
    rows = [row for kind in SPREADS for row in compare(*PAPER, kind, 2)]
    grids = zip(*(compare(*case, kind, 1) for case in GRID for kind in SPREADS), strict=True)
    for slack, grid in zip(SLACKS, grids, strict=True):
        mean = geometric_mean(row.ratio for row in grid)
        rows += [*grid, Row(f"k-means, geometric mean within {slack:.1%}", "the faster of the two", mean, 2)]
    return rows
