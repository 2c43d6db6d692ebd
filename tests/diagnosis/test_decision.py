import numpy as np
import pandas as pd
import pytest

import latentjax
from latentjax import InputError

COLUMNS = {"label": "group", "subject": "person"}


@pytest.fixture(scope="module")
def rare(make_scores):
    """One in six is ill, and the classes overlap."""

    def make(people, seed):
        table = make_scores(people, seed, effect=0.6)
        return table[(table["group"] == "well") | (table.index % 10 == 1)].reset_index(drop=True)

    return make


@pytest.fixture(scope="module")
def model(rare):
    return latentjax.train(rare(1000, 0), **COLUMNS)


def rates(table):
    return (table["predicted"] == table["label"]).groupby(table["label"]).mean()


def test_by_default_a_rare_class_is_found_and_its_risk_is_bounded(model, rare):
    found = latentjax.predict(model, rare(4000, 1))
    assert rates(found).min() > 0.58 and found["p_ill"].mean() == pytest.approx(1 / 6, abs=0.03)
    assert ((found["p_ill"] > found["threshold"]) == (found["predicted"] == "ill")).all()
    # The bound holds on average over training sets.
    every = pd.concat(
        [
            found,
            *(latentjax.predict(latentjax.train(rare(1000, seed), **COLUMNS), rare(4000, 1)) for seed in (3, 4, 5)),
        ],
        ignore_index=True,
    )
    assert ((every["predicted"] != every["label"]) & ~every["refer"]).groupby(every["label"]).mean().max() < 0.125
    assert all(card.purity >= {"ill": 1 / 6, "well": 5 / 6}[card.label] - 1e-9 for card in model.prototypes.cards)
    likeliest = latentjax.predict(model, rare(4000, 1), decision="likeliest")
    assert rates(likeliest)["ill"] < 0.35 and likeliest["p_ill"].equals(found["p_ill"])


@pytest.mark.parametrize(("target", "name"), [("sensitivity", "ill"), ("specificity", "well")])
def test_a_target_is_met_on_new_people_and_is_kept_by_an_update(model, rare, target, name, tmp_path):
    latentjax.train(rare(1000, 0), tmp_path / "model", **COLUMNS, **{target: 0.9})
    found = latentjax.predict(tmp_path / "model", rare(4000, 1))
    assert found["predicted"].equals(latentjax.predict(model, rare(4000, 1), **{target: 0.9})["predicted"])
    child = latentjax.update(tmp_path / "model", rare(300, 2), old_data=rare(1000, 0)).model
    for table in (found, latentjax.predict(child, rare(4000, 1))):
        assert rates(table)[name] == pytest.approx(0.9, abs=0.06)


def test_probabilities_move_to_another_prevalence_by_bayes_rule(model, rare):
    here, there = (latentjax.predict(model, rare(200, 1), prevalence=share) for share in (None, 0.02))
    np.testing.assert_allclose(there["p_ill"] / there["p_well"], here["p_ill"] / here["p_well"] * 5 * 0.02 / 0.98)
    assert there["predicted"].equals(here["predicted"]) and there["threshold"][0] == pytest.approx(0.02)
    cut = latentjax.predict(model, rare(200, 1), prevalence=0.02, threshold=0.05)
    assert (cut["predicted"] == "ill").equals(there["p_ill"] >= 0.05) and cut["predicted"].nunique() == 2


def test_an_exemplar_has_few_missing_values(make_scores):
    table = make_scores(200)
    table.loc[table.index % 5 > 1, ["span", "trails", "fluency"]] = np.nan
    assert not np.isnan(latentjax.train(table, **COLUMNS).prototypes.exemplars["scores"].values).any()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"sensitivity": 0.9, "threshold": 0.3}, "Leave one out"),
        (None, {"sensitivity": 90}, "between 0 and 1"),
        (None, {"specificity": 0.9, "inner_folds": 0}, "inner folds"),
        (None, {"classes": "ill"}, "each class once"),
        (lambda table: table.replace({"ill": "a", "well": "b"}), {"threshold": 0.3}, "--positive"),
        (lambda table: table.assign(group=(24 + 2 * table["recall"]).round()), {}, "only classes are supported"),
    ],
)
def test_bad_input_is_named(make_scores, change, options, message):
    with pytest.raises(InputError, match=message):
        latentjax.train(change(make_scores()) if change else make_scores(), **COLUMNS, **options)
