import itertools
import math
from pathlib import Path

import flax.linen as nn
import numpy as np
import optax
import pandas as pd
import pytest
from PIL import Image
from scipy.special import logit

import latentjax
from latentjax.api.inputs import open_data
from latentjax.explanation import contributions
from latentjax.explanation.maps import Scan, slice_heat
from latentjax.explanation.slopes import slopes_of

SCORES, PLANTED = ["fluency", "naming", "recall", "span", "trails"], {"fluency", "naming", "recall"}
OPTIONS = {"label": "group", "subject": "person"}


class Own(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.tanh(nn.Dense(6)(x))
        return nn.Dense(2)(x), x


class Brightness:
    """A backbone that shows no places."""

    identity, width = "brightness", 2

    def __call__(self, images):
        return np.stack([images.mean(axis=(1, 2, 3)), (images > 200).mean(axis=(1, 2, 3))], axis=1)


@pytest.fixture(scope="module")
def model(make_scores):
    return latentjax.train(make_scores(120), positive="ill", **OPTIONS)


def assert_adds_up(found):
    rows, answers = found.attributions.groupby("subject"), found.predictions.set_index("subject")
    first = rows.first()
    stated = [answers.loc[subject, f"p_{name}"] for subject, name in first["class"].items()]
    np.testing.assert_allclose(rows["contribution"].sum() + first["reference_log_odds"], logit(stated), atol=2e-3)
    np.testing.assert_allclose(first["log_odds"], logit(stated), atol=2e-3)


def test_contributions_are_the_shapley_values_of_what_predict_says(model, make_scores):
    new = make_scores(3, 1)
    rows = latentjax.explain(model, new).attributions.query("subject == 'p1-001'").set_index("input").loc[SCORES]
    assert rows["value"].tolist() == new.loc[1, SCORES].tolist()
    assert rows["reference"].to_numpy() == pytest.approx(make_scores(120)[SCORES].median(), abs=0.2)
    masks = list(itertools.product([False, True], repeat=5))
    mixed = pd.DataFrame(np.where(masks, rows["value"], rows["reference"]), columns=SCORES)
    worth = logit(latentjax.predict(model, mixed.assign(person=range(100, 132)), trust=SCORES)["p_ill"])
    worth, expected = dict(zip(masks, worth, strict=True)), np.zeros(5)
    for mask, at in ((mask, at) for mask in masks for at in range(5) if not mask[at]):
        expected[at] += (worth[(*mask[:at], True, *mask[at + 1 :])] - worth[mask]) / (5 * math.comb(4, sum(mask)))
    np.testing.assert_allclose(rows["contribution"], expected, atol=1e-4)


def test_a_subject_is_explained_the_same_alone(model, make_scores):
    new = make_scores(9, 1)
    together, alone = (latentjax.explain(model, one).attributions for one in (new, new[-1:]))
    pd.testing.assert_frame_equal(together[-5:].reset_index(drop=True), alone, atol=1e-5)


def test_text_gaps_three_classes_and_unanswered_subjects(make_scores, tmp_path):
    def table(people, seed):
        rng, plain = np.random.default_rng(seed), make_scores(people, seed)
        plain = plain.assign(
            hand=rng.choice(["=left", "right", "right"], people), span=plain["span"].mask(rng.random(people) < 0.2)
        )
        return plain.assign(group=plain["group"].mask(plain["trails"] + rng.normal(size=people) > 1, "slow"))

    new = table(12, 1)
    new.loc[0, [*SCORES, "hand"]] = np.nan
    model = latentjax.train(table(90, 0), **OPTIONS)
    found = latentjax.explain(model, new, tmp_path / "out")
    assert_adds_up(found)
    assert set(found.attributions["subject"]) == set(new["person"][1:]) and len(found.predictions) == 12
    hands = pd.read_csv(tmp_path / "out" / "attributions.csv").query("input == 'hand'")
    assert set(hands["value"]) == {"'=left", "right"} and set(hands["reference"]) == {"right"}
    assert (hands["contribution"][hands["value"] == "right"] == 0).all()
    assert latentjax.explain(model, new[:1], tmp_path / "nobody").attributions.empty


def test_the_weakest_scores_of_a_wide_table_are_taken_together(model, make_scores, monkeypatch):
    monkeypatch.setattr(contributions, "MOST_PLAYERS", 4)
    assert_adds_up(found := latentjax.explain(model, make_scores(4, 1)))
    assert set(found.attributions["input"]) == {*PLANTED, contributions.REST}


def test_a_users_own_network_is_explained(make_scores):
    learner = latentjax.FlaxLearner(Own(), optax.adam(0.03), steps=60)
    found = latentjax.explain(
        latentjax.train(make_scores(120), learner=learner, inner_folds=0, **OPTIONS), make_scores(20, 1)
    )
    assert_adds_up(found)
    assert (
        set(found.attributions["contribution"].abs().groupby(found.attributions["input"]).mean().nlargest(3).index)
        == PLANTED
    )


@pytest.mark.parametrize("name", ["1/fused", "1/student", "2/student", "4/updated", "4/student"])
def test_stored_models_are_explained(name, tmp_path):
    folder = Path(__file__).parents[1] / "formats" / name
    assert_adds_up(latentjax.explain(folder, folder.parent / "data.csv", tmp_path / "out"))


def test_planted_scores_rank_first_out_of_fold_and_noise_does_not(make_scores, tmp_path):
    table = make_scores(150, effect=1.2)
    noise = pd.DataFrame(np.random.default_rng(5).normal(size=(150, 70)).round(3)).add_prefix("noise_")
    result = latentjax.cross_validate(table.join(noise), tmp_path / "out", baselines=False, inner_folds=2, **OPTIONS)
    names, figures = zip(*result.metrics["importance"].items(), strict=True)
    assert set(names[:3]) == PLANTED and figures[0]["low"] > 0
    assert sum(one["low"] > 0 for one in figures[3:]) <= 2
    assert pd.read_csv(tmp_path / "out" / "tables" / "importance.csv")["input"].tolist() == list(names)
    assert (tmp_path / "out" / "figures" / "importance.svg").exists()


def test_a_cards_traits_are_those_of_its_members(model, make_scores):
    table = make_scores(120)
    groups = latentjax.predict(model, table)["prototype"]
    for number, card in enumerate(model.prototypes.cards, start=1):
        own = groups == number
        kin = np.array([one.label == card.label for one in model.prototypes.cards])[groups - 1]
        assert card.traits or card.purity < 0.8
        for trait in card.traits:
            others = ~own & (kin | (not trait.within_class))
            assert [trait.group, trait.others] == pytest.approx(
                [table[trait.input][some].mean() for some in (own, others)], abs=1e-5
            )


@pytest.mark.parametrize("own_backbone", [False, True])
def test_heat_lies_on_a_planted_spot_and_adds_up(own_backbone, scan_options, tmp_path):
    rng, spots = np.random.default_rng(0), {}
    for at in range(24):
        image, spots[f"s{at}"] = rng.uniform(60, 120, (224, 224)), rng.integers(50, 174, 2)
        image[np.linalg.norm(np.indices(image.shape).T - spots[f"s{at}"][::-1], axis=-1) < 14 * (at % 2)] = 250
        (folder := tmp_path / ("control", "patient")[at % 2] / f"s{at}" / "flair").mkdir(parents=True)
        Image.fromarray(image.astype(np.uint8)).save(folder / "1.png")
    options = {"backbone": Brightness(), "dense": 32, "steps": 50} if own_backbone else scan_options
    model = latentjax.train(tmp_path, trust="subjects", **options)
    cohort, examples = open_data(model, tmp_path, {}, "predict")
    cases, exact = np.array([1, 3, 5]), latentjax.explain(model, tmp_path).attributions["contribution"]
    for case, slopes in zip(cases, slopes_of(model, examples, cases, np.ones(3, int)), strict=True):
        (series,) = cohort.cases[case].scans["flair"]
        (heat,) = slice_heat(Scan(model, examples, case, "flair", slopes), series, series.load(), range(1))
        peak = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) * 224 / len(heat)
        assert np.linalg.norm(peak - spots[cohort.cases[case].subject]) < 26
        assert heat.sum() == pytest.approx(exact[case], rel=0.15)
