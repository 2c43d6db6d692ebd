import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.metrics import roc_auc_score

import latentjax
from latentjax.cli.main import main
from latentjax.training.inference import run_on_batch
from latentjax.updates.moves import project

COLUMNS = {"label": "group", "subject": "person"}


@pytest.fixture(scope="module")
def model(make_scores):
    return latentjax.train(make_scores(120), **COLUMNS)


def from_another_site(make_scores, people, seed):
    """People with a high `trails`, whose illness shows in `span` and not in the scores that the model relies on."""
    table = make_scores(people, seed, effect=0)
    return table.assign(span=table["span"] + np.where(table["group"] == "ill", 1.5, -1.5), trails=table["trails"] + 5)


def auc(model, table):
    return roc_auc_score(table["group"] == "ill", latentjax.predict(model, table, trust="trails")["p_ill"])


def drift(model):
    latents = run_on_batch(model.network, model.prototypes.exemplars).latent
    return np.linalg.norm(latents - model.prototypes.latents, axis=1).max() / model.prototypes.smallest_gap


@pytest.mark.parametrize("shown", [True, False], ids=["with_old_data", "without"])
def test_a_new_site_is_learnt_as_by_training_anew_while_the_old_subjects_stay(model, make_scores, shown, tmp_path):
    old, new, unseen = make_scores(120), *(from_another_site(make_scores, *each) for each in ((80, 1), (600, 2)))
    record = latentjax.update(model, new, tmp_path / "child", old_data=old if shown else None).record
    child, anew = latentjax.load_model(tmp_path / "child"), latentjax.train(pd.concat([old, new]), **COLUMNS)
    assert auc(child, unseen) - auc(model, unseen) > 0.8 * (auc(anew, unseen) - auc(model, unseen)) > 0.2
    assert auc(child, make_scores(600, 3)) > auc(anew, make_scores(600, 3)) - 0.02
    assert record["effect"]["new"]["auc"] == pytest.approx(auc(child, unseen), abs=0.08)
    before, now = (latentjax.predict(each, old) for each in (model, child))
    assert (now["prototype"] == before["prototype"]).mean() >= (1 if shown else 0.95) and drift(child) < 1e-4
    found = latentjax.predict(child, unseen)
    assert record["moved"] and set(found["calibration"]) == {"fitted"} and "vote" in found
    assert found["refer_reason"].str.contains("range|together|far").mean() < 0.05


def test_wrong_labels_are_listed_and_not_learnt(model, make_scores, tmp_path, capsys):
    new = make_scores(40, 1)
    wrong = latentjax.predict(model, new).nlargest(3, "p_ill")["subject"].tolist()
    new.loc[new["person"].isin(wrong), "group"] = "well"
    # Real patients can have the same scores and different diagnoses.
    new = pd.concat([new, new[:1].assign(person="twin", group="ill")])
    new.to_csv(tmp_path / "data.csv", index=False)
    latentjax.save_model(model, tmp_path / "model")
    paths = {"model": "model", "data": "data.csv", "out": "out"}
    assert main(["update", *(f"--{flag}={tmp_path / name}" for flag, name in paths.items())]) == 0
    listed = next(line for line in capsys.readouterr().out.splitlines() if "check these labels" in line)
    assert all(name in listed for name in wrong)
    assert "p1-0" not in "".join((tmp_path / "out" / name).read_text() for name in ("update.json", "model.json"))


@pytest.mark.parametrize("shown", [True, False], ids=["with_old_data", "without"])
def test_a_clearly_worse_model_is_not_written(model, make_scores, shown, tmp_path):
    swapped = make_scores(80, 1).replace({"ill": "well", "well": "ill"})
    with pytest.raises(latentjax.InputError, match="clearly worse"):
        latentjax.update(model, swapped, tmp_path / "child", old_data=make_scores(120) if shown else None)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shown", [True, False], ids=["with_old_data", "without"])
@pytest.mark.parametrize("batch", ["patients", "one", "old"])
def test_an_odd_batch_does_no_harm(model, make_scores, batch, shown):
    old, unseen = make_scores(120), make_scores(600, 3)
    new = {"patients": make_scores(200, 1)[1::2], "one": make_scores(1, 1), "old": old}[batch]
    child = latentjax.update(model, new, old_data=old if shown else None).model
    assert auc(child, unseen) > auc(model, unseen) - 0.01
    assert child.stale == (batch == "one" and not shown)
    total = 120 + len(new) * (batch != "old")
    assert sum(card.subjects for card in child.prototypes.cards) == total == round(child.population.subjects.sum())


def test_ten_updates_keep_the_promises_count_everyone_and_stay_small(model, make_scores):
    child, old = model, make_scores(120)
    for seed in range(1, 11):
        child = latentjax.update(child, make_scores(6, seed), old_data=old).model
        old = pd.concat([old, make_scores(6, seed)], ignore_index=True)
    first, last = (latentjax.predict(each, old) for each in (model, child))
    assert last["prototype"][:120].equals(first["prototype"][:120]) and drift(child) < 1e-4
    assert len(child.network.module.parts) <= 4
    for number, card in enumerate(child.prototypes.cards, start=1):
        labels = last["label"][last["prototype"] == number]
        expected = (len(labels), len(labels) / 180, (labels == card.label).mean())
        assert (card.subjects, card.share, card.purity) == pytest.approx(expected)


def test_a_group_far_from_every_prototype_gets_its_own(model, make_scores, tmp_path):
    def odd(seed):
        table = make_scores(40, seed)[1::2]
        return table.assign(**{name: table[name] + by for name, by in {"recall": 6, "naming": -3, "span": 5}.items()})

    old, notes = make_scores(120), tmp_path / "notes.json"
    record = latentjax.update(model, odd(1), tmp_path / "child", old_data=old).record
    notes.write_text(json.dumps({"prototypes": model.prototypes.identity, "annotations": {"1": {"name": "mild"}}}))
    child = latentjax.annotate(tmp_path / "child", notes)
    assert record["added_prototypes"] == [6] and child.prototypes.cards[0].annotation.name == "mild"
    assert latentjax.predict(child, old)["prototype"].equals(latentjax.predict(model, old)["prototype"])
    found = latentjax.predict(child, odd(2)).query("prototype == 6")
    assert len(found) >= 12 and set(found["annotation"]) == {"not yet annotated"} and drift(child) < 1e-4
    assert (tmp_path / "child" / "prototypes.html").read_text().count("not yet annotated") == 1
    assert not latentjax.update(model, make_scores(60, 1), old_data=old).record["added_prototypes"]


def test_scans_that_are_not_pooled(phantom, new_phantom, scan_options):
    model = latentjax.train(phantom, **scan_options, pool_slices=False)
    for old in (phantom, None):
        child, record, subjects = latentjax.update(model, new_phantom, old_data=old)
        assert drift(child) < 1e-3 and record["annotations_valid"] is (old and True)
        assert subjects["predicted"][:10].tolist() == latentjax.predict(child, new_phantom)["predicted"].tolist()


@pytest.mark.parametrize("seed", range(5))
def test_the_projection_is_the_nearest_step_that_keeps_the_promises(seed):
    rng = np.random.default_rng(seed)
    step, hidden, room, normals = (
        rng.normal(size=(4, 2)),
        rng.normal(size=(90, 4)),
        rng.random((90, 3)) + 0.5,
        rng.normal(size=(90, 3, 2)),
    )
    slack = {
        "type": "ineq",
        "fun": lambda x: (room - np.einsum("iu,ua,ija->ij", hidden, x.reshape(4, 2), normals)).ravel(),
    }
    expected = minimize(lambda x: ((x - step.ravel()) ** 2).sum(), np.zeros(8), constraints=slack, tol=1e-12).x
    np.testing.assert_allclose(project(step, hidden, room, normals).ravel(), expected, atol=1e-5)


def test_the_record_vouches_only_for_the_old_subjects_that_were_checked(score_model, make_scores):
    old, new = make_scores(), from_another_site(make_scores, 4, 1)

    def update(model=score_model, new=new, **options):
        return latentjax.update(model, new, **options)

    for strangers in (make_scores(3, 7), pd.concat([old, make_scores(3, 7)])):
        with pytest.raises(latentjax.InputError, match=r"3 subject\(s\) that the model was not trained on"):
            update(old_data=strangers)
    for old_data, unchecked in ((None, 60), (old[:20], 40)):
        record = update(old_data=old_data).record
        assert record["annotations_valid"] is None and f"whether {unchecked} old" in record["not_checked"][0]
    child, record, _ = update(old_data=old.round(2))
    assert record["annotations_valid"] is True and not record["not_checked"]
    later = from_another_site(make_scores, 4, 2)
    assert "whether 4 old" in update(child, later, old_data=old).record["not_checked"][0]
    assert update(child, later, old_data=pd.concat([old, new])).record["annotations_valid"] is True


def test_a_site_on_another_scale_is_learnt_and_then_accepted(make_scores, score_options):
    def site(people, seed, factor):
        table = make_scores(people, seed)
        return table.assign(span=factor * (20 + table["span"]))

    model = latentjax.train(site(60, 0, 1), **score_options)
    with pytest.raises(latentjax.InputError, match="'span' seems to be in other units"):
        latentjax.predict(model, site(40, 2, 2))
    child = latentjax.update(model, site(20, 1, 2)).model
    assert latentjax.evaluate(child, site(40, 2, 2)).metrics["network"]["auc"]["value"] > 0.85
    with pytest.raises(latentjax.InputError, match="'span' seems to be in other units"):
        latentjax.update(model, site(20, 1, 1000))
