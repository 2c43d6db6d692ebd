import numpy as np
import pytest
from sklearn import config_context
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from latentjax import StackedAutoencoderClassifier, StackedAutoencoderFeatures

SMALL = {"layers": "8", "bins": 1, "noise": 0.1, "decay": 0.1, "pretrain_steps": 0, "inner_folds": 0}


def test_scikit_learns_estimator_checks():
    results = check_estimator(StackedAutoencoderClassifier(**SMALL), on_fail=None, on_skip=None)
    assert {one["check_name"]: one["exception"] for one in results if one["status"] == "failed"} == {}
    assert sum(one["status"] == "passed" for one in results) > 50


def test_in_a_pipeline_and_a_grid_search(make_scores):
    table = make_scores(90)
    pipeline = make_pipeline(StandardScaler(), StackedAutoencoderClassifier(**SMALL))
    search = GridSearchCV(pipeline, {"stackedautoencoderclassifier__noise": [0.95, 0.1]}, cv=2, scoring="neg_log_loss")
    search.fit(table.iloc[:, :5], table["group"])
    assert search.best_params_ == {"stackedautoencoderclassifier__noise": 0.1}
    assert search.transform(table.iloc[:, :5]).shape == (90, 8)


def test_groups_and_unlabelled_rows(make_scores):
    table, new = make_scores(), make_scores(200, seed=1)
    model = StackedAutoencoderClassifier(layers="16-4", bins=3, noise=(0.1, 0.3), decay=1.0, sae_steps=100)
    model.fit(table.iloc[:, :5], table["group"], groups=np.arange(60) // 3, unlabelled=make_scores(seed=2).iloc[:, :5])
    assert model.score(new.iloc[:, :5], new["group"]) > 0.8


def test_a_deep_stack_finds_hidden_factors_with_no_labels():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(250, 2))
    scores = factors @ rng.normal(size=(2, 12)) + rng.normal(0, 0.5, (250, 12))
    explained = []
    for steps in (0, 500):
        latent = StackedAutoencoderFeatures(layers="32-8-2", pretrain_steps=steps).fit_transform(scores)
        explained.append(LinearRegression().fit(latent, factors).score(latent, factors))
    assert explained[1] > max(0.85, explained[0])


def test_unlabelled_rows_never_bypass_a_pipelines_earlier_steps(make_scores):
    table, rows = make_scores(), 50 + 10 * make_scores(30, seed=2).iloc[:, :5]
    X, y, options = 50 + 10 * table.iloc[:, :5], table["group"], SMALL | {"pretrain_steps": 25}
    with pytest.raises(ValueError, match="transform_input"):
        make_pipeline(StandardScaler(), StackedAutoencoderClassifier()).fit(
            X, y, stackedautoencoderclassifier__unlabelled=rows
        )
    with config_context(enable_metadata_routing=True):
        last = StackedAutoencoderClassifier(**options).set_fit_request(unlabelled=True)
        routed = make_pipeline(StandardScaler(), last, transform_input=["unlabelled"]).fit(X, y, unlabelled=(rows,))
    scale = StandardScaler().fit(X).transform
    by_hand = StackedAutoencoderClassifier(**options).fit(scale(X), y, unlabelled=scale(rows))
    np.testing.assert_array_equal(routed.predict_proba(X), by_hand.predict_proba(scale(X)))


def test_unlabelled_rows_are_never_cut_down_to_a_fold(make_scores):
    table, rows = make_scores(), make_scores(seed=2).iloc[:, :5]
    X, y, model = table.iloc[:, :5], table["group"], StackedAutoencoderClassifier(**SMALL | {"pretrain_steps": 25})
    with pytest.raises(ValueError, match="in a tuple"):
        cross_validate(model, X, y, cv=2, params={"unlabelled": rows})
    result = cross_validate(model, X, y, cv=2, params={"unlabelled": (rows,)}, return_estimator=True)
    by_hand = model.fit(X[30:], y[30:], unlabelled=rows)
    np.testing.assert_array_equal(result["estimator"][0].predict_proba(X), by_hand.predict_proba(X))
