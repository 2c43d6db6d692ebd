import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import latentjax
from latentjax.api.inputs import open_study
from latentjax.features.combat import fit_effects, with_sites

COLUMNS = {"label": "group", "subject": "person"}
SCORES = ["recall", "naming", "fluency", "span", "trails"]


@pytest.fixture(scope="module")
def sited(make_scores):
    def make(people, seed, sites="abc"):
        table, rng = make_scores(people, seed, effect=0.8), np.random.default_rng(seed + 100)
        site = rng.choice(list(sites), people)
        shifts = np.array([[2.0 * (ord(name) * (at + 2) % 3) for at in range(5)] for name in site])
        table[SCORES] = (table[SCORES] + shifts).round(4)
        return table.assign(site=site, age=rng.normal(70, 8, people).round())

    return make


def test_combat_agrees_with_neuroharmonize():
    reference = pytest.importorskip("neuroHarmonize")
    rng, site = np.random.default_rng(0), np.repeat([0, 1, 2], [40, 15, 8])
    age = rng.normal(site, 1)
    x = (
        rng.normal(size=(63, 12)) * rng.uniform(0.5, 2, (3, 12))[site]
        + rng.normal(size=(3, 12))[site]
        + np.outer(age, rng.normal(size=12))
    )
    _, expected = reference.harmonizationLearn(x, pd.DataFrame({"SITE": site, "age": age}))
    design, weights = (age - age.mean())[:, None], np.ones(63)
    effects = fit_effects(x, design, site, weights, np.ones(12, bool))
    centre, scale, _, slopes, shifts, stretches = with_sites(
        effects, x, design, [site == at for at in range(3)], weights
    )
    kept = centre + design @ slopes
    np.testing.assert_allclose((x - kept - scale * shifts[site]) / stretches[site] + kept, expected, atol=2e-3)


def test_nothing_outside_the_training_set_and_no_label_bears_on_the_adjustment(sited):
    def adjusted(table):
        study = open_study(table, COLUMNS | {"harmonise": True, "covariates": "age", "remove_covariates": True})
        return study.adjusted_on(np.arange(80)).examples.features["scores"]

    table = sited(120, 0)
    table.loc[::7, "span"] = np.nan
    changed = table.assign(group=table["group"].where(table.index < 80, table["group"].shift()))
    changed.loc[100:, ["recall", "age"]] += 1
    np.testing.assert_array_equal(adjusted(table)[:100], adjusted(changed)[:100])


def test_a_harmonised_model_is_stored_refers_a_new_site_and_learns_it(sited, tmp_path):
    def auc(model, table):
        found = latentjax.predict(model, table)
        return roc_auc_score(found["label"] == "ill", found["p_ill"]), found["refer_reason"].str.contains("site").mean()

    model = latentjax.train(sited(150, 0, "ab"), tmp_path / "model", **COLUMNS, harmonise=True, covariates="age")
    known, unknown = sited(600, 1, "ab"), sited(300, 2, "c")
    # Three scores that each lie 0.8 standard deviations apart allow an AUC of 0.84.
    assert auc(tmp_path / "model", known) == auc(model, known) and auc(model, known)[0] > 0.78
    assert auc(model, unknown)[1] == 1 and auc(model, known)[1] == 0
    child = latentjax.update(model, sited(40, 3, "c")).model
    student = latentjax.adapt(model, sited(40, 3, "c"), inputs="recall,naming,fluency")
    for each in (child, student):
        assert auc(each, unknown)[0] > 0.78 and auc(each, unknown)[1] == 0
    with pytest.raises(latentjax.InputError, match="age"):
        latentjax.predict(model, known.drop(columns="age"))


def test_scores_that_only_reflect_age_add_nothing_to_it_and_lose_their_signal_without_it(make_scores):
    table = make_scores(240, effect=0)
    age = np.random.default_rng(1).normal(70, 6, 240) + 9 * (table["group"] == "ill")
    table = table.assign(years=age, **{name: table[name] - age / 4 for name in SCORES})
    options = COLUMNS | {"covariates": "years", "repeats": 1, "baselines": False, "subgroups": "years"}
    kept, removed = (
        latentjax.cross_validate(table, remove_covariates=each, **options).metrics for each in (False, True)
    )
    assert kept["network"]["auc"]["value"] > 0.75 and removed["network"]["auc"]["value"] < 0.62
    assert kept["covariates"]["added"]["auc"]["low"] < 0 and "add anything to years" in kept["findings"][-1]
    assert len(bands := kept["subgroups"]["years"]) == 3 and sum(band["subjects"] for band in bands.values()) == 240
    real = make_scores(120, 1).assign(years=age[:120].to_numpy())
    model = latentjax.train(make_scores(), **COLUMNS)
    assert latentjax.evaluate(model, real, covariates="years").metrics["covariates"]["added"]["auc"]["low"] > 0


def test_scan_features_are_harmonised(phantom, scan_options):
    rows = [
        {"person": path.name, "group": path.parent.name, "dat": str(path / "dat"), "site": "ab"[at % 2]}
        for at, path in enumerate(sorted(phantom.glob("*/*")))
    ]
    study = open_study(pd.DataFrame(rows), COLUMNS | scan_options | {"images": "dat", "harmonise": True})
    first = np.array([case.site == "a" for case in study.cohort.cases])
    study.examples.features["dat"][first] *= 2
    gaps = [
        np.median(abs(values[first].mean(axis=0) - values[~first].mean(axis=0)))
        for values in (one.examples.features["dat"] for one in (study, study.adjusted_on(study.cases)))
    ]
    assert gaps[1] < 0.1 * gaps[0]
