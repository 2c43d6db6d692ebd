import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from latentjax.transforms.kmeans import kmeans, nearest_centroid
from latentjax.transforms.kmeans_steps import centred, lloyd

KEY = jax.random.key(0)
# Most tests share one shape, and so one compilation.
N, D, K = 300, 8, 5
# Enough rows that the restarts run on a sample.
MANY = 35_000


def blobs(n=N, k=K, spread=5.0, seed=0):
    rng = np.random.default_rng(seed)
    return (spread * rng.normal(size=(k, D))[rng.integers(k, size=n)] + rng.normal(size=(n, D))).astype("f4")


def assert_as_good_as_sklearn(x, k=K, weights=None):
    result = kmeans(KEY, x, k, weights=weights)
    squares = cdist(x, result.centroids, "sqeuclidean")
    np.testing.assert_array_equal(result.labels, squares.argmin(axis=1))
    inertia = np.sum(squares.min(axis=1) * (1 if weights is None else weights))
    assert result.inertia == pytest.approx(inertia, rel=1e-4)
    with threadpool_limits(1):
        reference = KMeans(k, n_init=10, random_state=0).fit(x.astype(float), sample_weight=weights)
    assert inertia <= 1.005 * reference.inertia_


@pytest.mark.parametrize("spread", [0.7, 5.0])
@pytest.mark.parametrize(("n", "k"), [(N, 1), (N, K), (MANY, K), (N, 30)])
def test_inertia_matches_sklearn(n, k, spread):
    assert_as_good_as_sklearn(blobs(n, k, spread), k)


@pytest.mark.parametrize("n", [N, MANY])
def test_weighted_inertia_matches_sklearn(n):
    assert_as_good_as_sklearn(blobs(n, 7), weights=np.random.default_rng(1).exponential(size=n).astype("f4"))


def test_large_integers_do_not_wrap():
    assert_as_good_as_sklearn((blobs() * 1e10).astype(np.int64))


def test_data_far_from_the_origin():
    assert_as_good_as_sklearn(blobs() + 1e6)


@pytest.mark.parametrize("n", [N, MANY])
def test_groups_far_from_each_other(n):
    x = blobs(n, 2)
    x[::2] += 1e5
    x[0] = -1e5
    assert_as_good_as_sklearn(x)
    centroids, labels, _ = kmeans(KEY, x, K)
    means = [x[labels == at].mean(axis=0, dtype=float) for at in range(K)]
    np.testing.assert_allclose(centroids, means, rtol=0, atol=2 * np.spacing(np.float32(1e5)))


def test_sampling_keeps_a_tiny_distant_group():
    for row in range(5):
        x = blobs(MANY, K - 1, spread=100)
        x[row] = x.mean(axis=0)
        labels = np.asarray(kmeans(KEY, x, K).labels)
        assert np.sum(labels == labels[row]) == 1


@pytest.mark.parametrize("distinct", [1, 3, K])
def test_few_distinct_points(distinct):
    x = np.resize(blobs()[:distinct], (N, D))
    result = kmeans(KEY, x, K)
    assert result.inertia < 1e-6
    assert len(np.unique(result.labels)) == distinct
    assert cdist(result.centroids, x).min(axis=1).max() < 1e-4


def test_empty_clusters_are_refilled():
    points, _ = centred(jnp.array(blobs()), jnp.ones(N))
    centroids = jax.jit(lloyd)(points, jnp.full((1, K, D), 1e3), 0.0).centroids
    assert len(np.unique(cdist(points.x, centroids[0]).argmin(axis=1))) == K


@pytest.mark.parametrize("filler", [0.0, 1e30, np.nan])
def test_rows_of_weight_zero_change_nothing(filler):
    x = blobs(spread=0.5)
    rows = np.sort(np.random.default_rng(0).choice(MANY, N, replace=False))
    padded, weights = np.full((MANY, D), filler, "f4"), np.zeros(MANY, "f4")
    padded[rows], weights[rows] = x, 1
    plain, result = kmeans(KEY, x, K), kmeans(KEY, padded, K, weights=weights)
    np.testing.assert_allclose(result.centroids, plain.centroids, atol=1e-5)
    np.testing.assert_array_equal(np.asarray(result.labels)[rows], plain.labels)
    assert result.inertia == pytest.approx(float(plain.inertia), rel=1e-5)


def test_spare_centroids_avoid_rows_of_weight_zero():
    x, weights = blobs(), np.zeros(N, "f4")
    weights[[7, 90]] = 1
    assert cdist(kmeans(KEY, x, K, weights=weights).centroids, x[[7, 90]]).min(axis=1).max() < 1e-4


def test_jit_and_vmap_agree_with_eager_and_flag_bad_values():
    x, weights = np.stack([blobs(seed=seed) for seed in range(5)]), np.ones((5, N), "f4")
    x[2, 5, 1], weights[3, 0], weights[4] = np.nan, -1, 0
    batch = jax.jit(jax.vmap(lambda x, w: kmeans(KEY, x, K, weights=w)))(x, weights)
    for i in range(2):
        assert batch.inertia[i] == pytest.approx(float(kmeans(KEY, x[i], K).inertia), rel=1e-5)
    assert np.isnan(batch.inertia[2:]).all()


def test_memory_follows_the_data_and_products_keep_full_precision():
    x = jax.ShapeDtypeStruct((200_000, 64), "f4")
    lowered = jax.jit(lambda x: kmeans(KEY, x, 100)).lower(x)
    products = [line for line in lowered.as_text().splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 5 * 4 * x.size


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": 0}, "k must be a positive integer"),
        ({"k": 2.0}, "k must be a positive integer"),
        ({"k": 5}, "only 4 rows"),
        ({"restarts": 0}, "restarts must"),
        ({"x": np.ones(4)}, "must be a matrix"),
        ({"x": np.ones((4, 0))}, "must be a matrix"),
        ({"x": np.ones((4, 2), complex)}, "real numbers"),
        ({"x": [[0.0], [1.0], [np.inf], [2.0]]}, "row 2"),
        ({"x": np.eye(4) + 1e9}, "Subtract its mean"),
        ({"x": blobs() * 1e25, "k": K}, "overflows"),
        ({"weights": np.ones(3)}, "one for each row"),
        ({"weights": np.zeros(4)}, "not all zero"),
        ({"weights": [1, 1, -1, 1]}, "non-negative"),
        ({"weights": [1, 1, np.nan, 1]}, "finite"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        kmeans(KEY, **{"x": np.eye(4), "k": 2, **change})


@pytest.mark.parametrize("offset", [0, 1e6])
def test_nearest_centroid_matches_scipy(offset):
    x, centroids = blobs() + offset, blobs(K, seed=1) + offset
    distances = cdist(x, centroids)
    for search in (nearest_centroid, jax.jit(jax.vmap(nearest_centroid, (0, None)))):
        index, distance = search(x, centroids)
        np.testing.assert_array_equal(index, distances.argmin(axis=1))
        np.testing.assert_allclose(distance, distances.min(axis=1), rtol=1e-5)


def test_nearest_centroid_gradient_is_the_unit_vector_or_zero():
    x, centroids = np.array([[0.0, 0], [13, 4]]), np.array([[0.0, 0], [10, 0]])
    by_x, by_centroids = jax.grad(lambda *a: nearest_centroid(*a)[1].sum(), (0, 1))(x, centroids)
    np.testing.assert_allclose(by_x, [[0, 0], [0.6, 0.8]], rtol=1e-6)
    np.testing.assert_allclose(by_centroids, [[0, 0], [-0.6, -0.8]], rtol=1e-6)


def test_nearest_centroid_refuses_bad_input():
    with pytest.raises(ValueError, match="3 columns"):
        nearest_centroid(np.eye(2), np.eye(3))
    with pytest.raises(ValueError, match="centroids has NaN"):
        nearest_centroid(np.eye(2), np.full((2, 2), np.nan))
