import numpy as np
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from latentjax.data.splits import Labels
from latentjax.training.discriminant import FOR_MEASURES, fit_discriminant


def cohort(people=80, classes=2, seed=0):
    """Five of 5,000 features tell the last class, under a nuisance that is shared by all and three times as large."""
    rng, codes = np.random.default_rng(seed), np.arange(people) % classes
    values = rng.normal(size=(people, 5000)) + 3 * rng.normal(size=(people, 3)) @ rng.normal(size=(3, 5000)) / 3**0.5
    values[:, :5] += 1.6 * (codes == classes - 1)[:, None]
    return values.astype(np.float32), Labels(codes, np.arange(people).astype(str), tuple("abc"[:classes]))


def outputs(fitted, values):
    return np.nan_to_num((values - fitted.centre) * fitted.scale) @ fitted.kernel


def test_the_logits_are_scikit_learns_ridge_on_the_scaled_features():
    values, labels = cohort(90, classes=3)
    fitted = fit_discriminant(values, labels, np.arange(60))
    scaled = (values - fitted.centre) * fitted.scale * fitted.relevance
    expected = Ridge(FOR_MEASURES.ridge).fit(scaled[:60], np.eye(3)[labels.codes[:60]] - 1 / 3).predict(scaled[60:])
    np.testing.assert_allclose(outputs(fitted, values[60:])[:, :3], 3 * expected, atol=2e-3)


def test_a_few_telling_features_are_found_under_a_shared_nuisance_and_gaps():
    values, labels = cohort(280)
    values[::7, 2::3] = np.nan
    fitted = fit_discriminant(values, labels, np.arange(80))
    assert roc_auc_score(labels.codes[80:], outputs(fitted, values[80:])[:, 1]) > 0.8


def test_only_the_training_cases_count():
    values, labels = cohort()
    first = fit_discriminant(values, labels, np.arange(60))
    values[60:], labels.codes[60:] = 0, 0
    np.testing.assert_array_equal(first.kernel, fit_discriminant(values, labels, np.arange(60)).kernel)
