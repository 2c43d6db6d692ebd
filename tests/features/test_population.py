import numpy as np
import pytest
from scipy.stats import ks_2samp, spearmanr
from sklearn.metrics import roc_auc_score

from latentjax.data.splits import Labels
from latentjax.diagnosis.rehearsal import deal_labels
from latentjax.features.examples import as_examples
from latentjax.features.population import generate, summarise
from latentjax.models.batches import SCORES, Input


def like(x, codes, count, name=SCORES, strangers=False):
    examples = as_examples({name: Input(x[:, None].astype(np.float32), np.ones(len(x), np.float32))})
    labels = Labels(codes, np.arange(len(x)), tuple(map(str, range(codes.max() + 1))))
    population = summarise(examples, labels, np.arange(len(x)))
    return generate(population, count, np.random.default_rng(0), strangers).features[name]


def test_generated_scores_have_the_shapes_gaps_and_relations_of_the_real_ones():
    rng, codes = np.random.default_rng(0), np.arange(600) % 2
    z = rng.normal(size=(600, 1)) + codes[:, None] + rng.normal(size=(600, 4))
    x = np.column_stack(
        [np.exp(z[:, 0]), z[:, 1] > 1, -z[:, 2].round(), np.where(rng.random(600) < 0.3, np.nan, z[:, 3])]
    )
    made = like(x, codes, 5000)
    assert set(made[:, 1]) == {0, 1} and np.isnan(made[:, 3]).mean() == pytest.approx(0.3, abs=0.04)
    assert ks_2samp(x, made, nan_policy="omit").statistic.max() < 0.05
    np.testing.assert_allclose(*(spearmanr(each, nan_policy="omit").statistic for each in (made, x)), atol=0.12)


def test_strangers_do_not_show_differences_that_are_chance():
    x, codes = np.random.default_rng(0).normal(size=(40, 3000)), np.arange(40) // 20
    direction = x[20:].mean(axis=0) - x[:20].mean(axis=0)
    same, other = (
        roc_auc_score(np.arange(400) // 200, like(x, codes, 400, "mri", each) @ direction) for each in (False, True)
    )
    assert same > 0.99 and other < 0.85


@pytest.mark.parametrize("seed", range(6))
def test_any_small_awkward_table_gives_values_that_it_holds(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.choice([3, 9, 40]), rng.choice([1, 3, 60])
    x = (rng.choice([1e-20, 1, 1e20], columns) * rng.standard_cauchy((rows, columns)).round(seed % 3)).astype("f4")
    x[rng.random(x.shape) < 0.3 * (seed % 3)] = np.nan
    x[:, rng.random(columns) < 0.25] = rng.choice([np.nan, 7])
    for real, made in zip(x.T, like(x, np.arange(rows) % (2 + seed % 2), 50).T, strict=True):
        assert np.isin(made[~np.isnan(made)], real).all()


def test_dealt_labels_follow_the_probabilities_closely():
    probabilities = np.random.default_rng(0).dirichlet([1, 2, 3], 500)
    codes = deal_labels(probabilities)
    for likeliest in range(3):
        some = probabilities.argmax(axis=1) == likeliest
        np.testing.assert_allclose(np.bincount(codes[some], minlength=3), probabilities[some].sum(axis=0), atol=2)
