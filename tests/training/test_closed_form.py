import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_info, threadpool_limits

import latentjax
from latentjax.config.training import make_settings
from latentjax.data.splits import Labels
from latentjax.models.batches import SCORES, Input
from latentjax.training import closed_form, inference, ridge
from latentjax.training.closed_form import MEMBERS, MOST_SCORES, solve_ensemble
from latentjax.training.inference import run_on_batch

COLUMNS = {"label": "group", "subject": "person"}


def solve(x, codes, cases=None):
    labels = Labels(codes, np.arange(len(x)), tuple(map(str, range(codes.max() + 1))))
    return solve_ensemble(x.astype(np.float32), labels, np.arange(len(x)) if cases is None else cases, (0,))


def batch(x):
    return {SCORES: Input(x[:, None].astype(np.float32), np.ones(len(x), np.float32))}


@pytest.mark.parametrize("columns", [5, 80])
def test_the_ridge_and_its_left_out_answers_are_scikit_learns(columns, monkeypatch):
    monkeypatch.setattr(ridge, "PENALTIES", np.array([0.7]))
    rng = np.random.default_rng(0)
    x, weights, targets = rng.normal(size=(30, columns)), rng.choice([0.5, 1], 30), np.eye(3)[np.arange(30) % 3]
    targets -= np.average(targets, 0, weights)
    found = ridge.fit_ridge(x, targets, weights)
    reference = Ridge(0.7 * np.average((x - np.average(x, 0, weights)) ** 2, 0, weights).sum())
    np.testing.assert_allclose(x @ found.kernel + found.bias, reference.fit(x, targets, weights).predict(x), atol=1e-4)
    np.testing.assert_allclose(
        found.left_out[0], reference.fit(x[1:], targets[1:], weights[1:]).predict(x[:1])[0], atol=1e-4
    )


@pytest.mark.parametrize(
    ("rule", "members", "least"),
    [
        (lambda x: x[:, 0] - x[:, 1] > 0, [0], 0.98),
        (lambda x: abs(x[:, 0]) > 0.8, [3, 4, 5, 6], 0.95),
        (lambda x: x[:, 0] * x[:, 1] > 0, [2, 3, 6], 0.8),
        (lambda x: (x[:, 0] > 0.5) & (x[:, 1] < 0), [5, 6], 0.98),
    ],
    ids=["a sum", "both tails", "an interaction", "a rule"],
)
def test_each_kind_of_member_finds_its_kind_of_pattern(rule, members, least):
    x = np.random.default_rng(0).normal(size=(700, 4))
    logits = solve(x, rule(x).astype(int), np.arange(300))(batch(x[300:]), "member_logits")
    assert min(roc_auc_score(rule(x[300:]), logits[:, at, 1]) for at in members) > least


@pytest.mark.parametrize("seed", range(12))
def test_any_small_awkward_table_gives_finite_answers_that_only_its_training_rows_decide(seed):
    rng = np.random.default_rng(seed)
    rows, columns, classes = rng.choice([4, 9, 40]), rng.choice([1, 3, 20]), 2 + seed % 2
    x = rng.choice([1e-20, 1, 1e20], columns) * rng.standard_cauchy((rows + 5, columns)).round(seed % 3)
    x[rng.random(x.shape) < 0.3 * (seed % 3)] = np.nan
    x[:, rng.random(columns) < 0.25] = rng.choice([np.nan, 7])
    codes = np.where(np.arange(rows + 5) == 3, -1, np.arange(rows + 5) % classes)
    network = solve(x, codes, np.arange(rows))
    assert all(np.isfinite(part).all() for part in run_on_batch(network, batch(x)))
    x[rows:], codes[rows:] = 0, 0
    jax.tree.map(np.testing.assert_array_equal, network.variables, solve(x, codes, np.arange(rows)).variables)


def test_no_landmark_is_one_persons_visits(monkeypatch):
    rng, people = np.random.default_rng(0), np.arange(30).repeat(6)
    x = (rng.normal(size=(30, 4))[people] + rng.normal(0, 0.01, (180, 4))).astype(np.float32)
    given, units = [], closed_form.landmark_units
    monkeypatch.setattr(closed_form, "landmark_units", lambda *all: given.append(all[1]) or units(*all))
    solve_ensemble(x, Labels(people % 2, people, ("a", "b")), np.arange(180), (0,))
    assert given and all(pdist(ramps.reshape(len(ramps), -1)).min() > 0.3 for ramps in given)


def test_the_units_of_a_score_play_no_part():
    x, codes = np.random.default_rng(0).normal(size=(60, 4)), np.arange(60) % 2
    x[:, 0] += codes
    one, other = (solve(each, codes)(batch(each), "member_logits") for each in (x, x * [1024, 1, 2**-10, 1]))
    np.testing.assert_allclose(one, other, atol=1e-3)


def test_of_a_wide_table_the_telling_scores_are_kept():
    x, codes = np.random.default_rng(0).normal(size=(160, 3000)), np.arange(160) % 2
    x[:, 2000:2010] += codes[:, None]
    network = solve(x, codes, np.arange(80))
    assert len(network.constants["columns"]) == MOST_SCORES and set(range(2000, 2010)) <= set(
        network.constants["columns"]
    )
    assert roc_auc_score(codes[80:], run_on_batch(network, batch(x[80:])).logits[:, 1]) > 0.85


def test_a_table_of_similar_width_compiles_no_new_network(make_scores, monkeypatch):
    latentjax.predict(latentjax.train(make_scores(), **COLUMNS), make_scores(10, 1))
    # The network is only called while it is being traced.
    monkeypatch.setattr(inference, "Network", None)
    assert len(latentjax.predict(latentjax.train(make_scores(70), ignore="span", **COLUMNS), make_scores(12, 1))) == 12


def test_the_default_is_stored_updated_and_adapted(make_scores, tmp_path):
    old, test = make_scores(), make_scores(200, 2)
    model = latentjax.train(old, tmp_path / "model", **COLUMNS)
    assert model.settings.solver == "closed_form" and model.network.module.members == len(MEMBERS) + 2
    pd.testing.assert_frame_equal(latentjax.predict(tmp_path / "model", test), latentjax.predict(model, test))
    updated = latentjax.update(model, make_scores(12, 1, effect=0.8), old_data=old, force_labels=True)
    assert (
        updated.record["annotations_valid"] and updated.record["new"]["right_before"] < updated.record["new"]["right"]
    )
    for each in (model, updated.model, latentjax.adapt(model, make_scores(40, 3), inputs="recall,naming")):
        assert latentjax.evaluate(each, test).metrics["network"]["auc"]["value"] > 0.85


def test_shuffled_labels_score_at_chance_on_a_wide_table():
    rng = np.random.default_rng(0)
    result = latentjax.cross_validate((rng.normal(size=(100, 600)), np.arange(100) % 2), repeats=1, baselines=False)
    assert abs(result.metrics["network"]["auc"]["value"] - 0.5) < 0.15
    assert result.metrics["network"]["brier"]["value"] < 0.27


def test_an_option_of_gradient_descent_selects_it(make_scores):
    assert [make_settings(options, False).solver for options in ({}, {"noise": 0.1}, {"preset": "paper"})] == [
        *("closed_form", "gradient", "gradient")
    ]
    with pytest.raises(latentjax.InputError, match="--noise is for gradient"):
        latentjax.train(make_scores(), solver="closed_form", noise=0.1, **COLUMNS)


def test_the_estimator_takes_text_and_new_categories(make_scores):
    table = make_scores(120, effect=0)
    x = table.drop(columns=["person", "group"]).assign(gait=np.where(table["group"] == "ill", "Slow", "normal"))
    fitted = latentjax.StackedAutoencoderClassifier().fit(x[:80].astype({"gait": "category"}), table["group"][:80])
    assert fitted.score(x[80:].replace("Slow", "slow"), table["group"][80:]) == 1
    assert list(fitted.feature_names_in_) == list(x)
    assert np.isfinite(fitted.predict_proba(x[:2].assign(gait=["other", None]))).all()


def test_numpy_has_its_threads_back_afterwards(make_scores):
    table = make_scores().assign(hand=["left", "both", *["right"] * 58])
    with threadpool_limits(2, "blas"):
        latentjax.cross_validate(table, repeats=1, baselines=False, **COLUMNS)
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {2}
