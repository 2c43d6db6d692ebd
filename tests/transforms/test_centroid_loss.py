import math

import jax
import numpy as np
import pytest

from latentjax import centroid_loss
from latentjax.transforms.centroid_loss import FORMS


def problem(seed, n=7, k=5, d=3):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)), rng.integers(2, size=n), rng.normal(size=(k, d)), np.arange(k) % 2


def from_equations(latents, labels, centroids, centroid_labels, form, temperature):
    """Eq. 20 and 22 to 24, one number at a time."""
    total, k = 0.0, len(centroids)
    for latent, label in zip(latents, labels, strict=True):
        g = [math.dist(latent, centroid) ** 2 / temperature for centroid in centroids]
        chosen = min((i for i in range(k) if centroid_labels[i] == label), key=g.__getitem__)
        for i in range(k):
            near = math.exp(-g[i]) / sum(math.exp(-one) for one in g)
            far = math.exp(g[i]) / sum(math.exp(one) for one in g)
            total += {
                "cross_entropy": -(i == chosen) * math.log(near),
                "squared": ((i == chosen) - near) ** 2 / k,
                "printed": ((i == chosen) - (1 - far)) ** 2 / k,
            }[form]
    return total / len(latents)


def test_values_worked_by_hand():
    # G is (0, ln 3, ln 4), so softmax(G) is (1, 3, 4) / 8 and softmax(-G) is (12, 4, 3) / 19. z is (0, 1, 0).
    arguments = [[0.0]], [1], np.sqrt(np.log([[1], [3], [4]])), [0, 1, 1]
    expected = {
        "printed": (7**2 + 3**2 + 4**2) / 8**2 / 3,
        "squared": (12**2 + 15**2 + 3**2) / 19**2 / 3,
        "cross_entropy": math.log(19 / 4),
    }
    for form, value in expected.items():
        assert centroid_loss(*arguments, form=form, temperature=1) == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(3))
def test_follows_the_equations_at_the_default_temperature(form, seed):
    arguments = problem(seed)
    apart = [math.dist(one, other) ** 2 for at, one in enumerate(arguments[2]) for other in arguments[2][:at]]
    expected = from_equations(*arguments, form, 1 if form == "printed" else np.median(apart) / 4)
    assert centroid_loss(*arguments, form=form) == pytest.approx(expected, rel=1e-4)


def test_the_printed_form_reaches_zero_only_with_two_centroids():
    def on_the_centroids(k, form):
        centroids, labels = 10 * np.eye(k), np.arange(k)
        return centroid_loss(centroids, labels, centroids, labels, form=form, temperature=1)

    assert on_the_centroids(2, "printed") < 1e-6
    # The best that 1 - softmax can do is (k - 2)^2 / (k (k - 1)).
    assert on_the_centroids(5, "printed") == pytest.approx(0.45)
    assert max(on_the_centroids(5, "squared"), on_the_centroids(5, "cross_entropy")) < 1e-6


def test_the_scale_and_origin_of_the_latents_do_not_matter():
    latents, labels, centroids, centroid_labels = problem(0)
    moved = centroid_loss(30 * latents + 1000, labels, 30 * centroids + 1000, centroid_labels)
    assert moved == pytest.approx(float(centroid_loss(*problem(0))), rel=1e-4)


def test_guides_choose_among_the_centroids_of_the_class():
    centroids, centroid_labels = [[-1.0], [1.0], [3.0]], [0, 0, 1]
    slope = jax.grad(lambda x, guide: centroid_loss(x, [0], centroids, centroid_labels, guides=[[guide]]))
    assert slope(np.array([[-0.1]]), -2.0) > 0 > slope(np.array([[-0.1]]), 3.0)


def test_weights_repeat_rows_and_hide_padding():
    latents, labels, *teacher = problem(1)
    weights = np.array([2, 0, 1, 3, 0, 1, 1])
    expected = centroid_loss(latents.repeat(weights, axis=0), labels.repeat(weights), *teacher)
    weighted = centroid_loss(latents, np.where(weights, labels, -1), *teacher, weights=weights)
    assert weighted == pytest.approx(float(expected), rel=1e-5)
    assert centroid_loss(latents, labels, *teacher, weights=0 * weights) == 0


def test_runs_under_jit_vmap_and_grad():
    latents, labels, centroids, centroid_labels = (np.stack(each) for each in zip(problem(0), problem(1), strict=True))
    latents[0, 0] = centroids[0, 0]
    run = jax.jit(jax.vmap(jax.value_and_grad(centroid_loss)))
    values, slopes = run(latents, labels, centroids, centroid_labels)
    step = 1e-2 * np.eye(21)[4].reshape(7, 3)
    up, down = (centroid_loss(latents[1] + sign * step, *problem(1)[1:]) for sign in (1, -1))
    assert values[1] == pytest.approx(float(centroid_loss(*problem(1))), rel=1e-5)
    assert slopes[1, 1, 1] == pytest.approx(float(up - down) / 2e-2, abs=1e-3)
    assert np.isfinite(slopes).all()
    assert np.isnan(run(latents, labels + 2, centroids, centroid_labels)[0]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": np.full(7, 2)}, "No centroid has the label 2"),
        ({"labels": np.zeros((7, 1))}, r"labels must have shape \(7,\)"),
        ({"labels": ["ill"] * 7}, "labels must hold numbers"),
        ({"latents": np.zeros((7, 1))}, "equally wide"),
        ({"centroids": np.zeros(3)}, "centroids must be a matrix"),
        ({"form": "hinge"}, "form must be"),
        ({"temperature": 0}, "above 0"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = dict(zip(("latents", "labels", "centroids", "centroid_labels"), problem(0), strict=True))
    with pytest.raises(ValueError, match=message):
        centroid_loss(**arguments | change)
