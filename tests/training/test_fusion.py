import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import latentjax
from latentjax.data.phantom import write_phantom

SCORES = ["recall", "naming", "fluency", "span", "trails"]


def write_cohort(folder, name, seed):
    """40 synthetic people. Of the 20 ill ones, half show it only on DaT, and half only in their scores."""
    people = write_phantom(folder / name, per_group=15, seed=seed, mri_slices=1, prefix=name)
    normal = people[people["group"].isin(["typical", "borderline"])]
    people = pd.concat([normal, people[people["group"] == "stage 3"][:10]], ignore_index=True)
    scores = np.random.default_rng(seed).normal(size=(40, 5))
    scores[20:30, :3] -= 3
    table = pd.DataFrame(scores.round(4), columns=SCORES).assign(
        person=people["subject"],
        group=np.repeat(["well", "ill"], 20),
        dat=name + "/" + people["label"] + "/" + people["subject"] + "/dat",
        synthetic="yes",
    )
    table.to_csv(folder / f"{name}.csv", index=False)
    return folder / f"{name}.csv"


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fusion")
    return write_cohort(folder, "old", 0), write_cohort(folder, "new", 1)


@pytest.fixture(scope="module")
def options(scan_options, score_options):
    return {**scan_options, **score_options, "images": "dat"}


@pytest.fixture(scope="module")
def fused(cohorts, options):
    return latentjax.train(cohorts[0], **options)


@pytest.fixture(scope="module")
def predictions(fused, cohorts):
    return latentjax.predict(fused, cohorts[1], latents=True)


def auc(table):
    return roc_auc_score(table["label"] == "ill", table["p_ill"])


def test_the_fused_model_beats_each_alone(predictions, cohorts, options):
    for inputs in ("dat", SCORES):
        alone = latentjax.train(cohorts[0], **options, inputs=inputs)
        assert auc(predictions) > auc(latentjax.predict(alone, cohorts[1])) + 0.08
    assert (predictions["prototype_label"] == predictions["label"]).mean() >= 0.85


def test_prototypes_have_a_scan_and_a_profile_and_tell_the_two_illnesses_apart(fused, predictions):
    assert fused.prototypes.images["dat"].any(axis=(1, 2, 3)).all()
    assert all(set(card.profile) == set(SCORES) for card in fused.prototypes.cards)
    low = predictions.merge(pd.DataFrame({"prototype": range(1, 5), "card": fused.prototypes.cards}))
    recall = low["card"].map(lambda card: card.profile["recall"][0]).groupby(low["prototype"]).first()
    assert recall[:2].max() - recall[:2].min() > 1.5


def test_a_stored_model_gives_the_same_answers(fused, predictions, cohorts, tmp_path):
    latentjax.save_model(fused, tmp_path / "model")
    again = latentjax.predict(tmp_path / "model", cohorts[1], latents=True, page=tmp_path / "page.html")
    pd.testing.assert_frame_equal(again, predictions)


def test_someone_with_only_scans_or_only_scores_is_diagnosed_from_those(fused, cohorts):
    table = pd.read_csv(cohorts[1])
    table.loc[20:29, "dat"] = None
    table.loc[30:, SCORES] = np.nan
    table[20:].to_csv(path := cohorts[1].with_name("gaps.csv"), index=False)
    found = latentjax.predict(fused, path).set_index("subject").loc[table["person"][20:]]
    assert found["missing"].tolist() == ["dat"] * 10 + ["; ".join(sorted(SCORES))] * 10
    assert (found["predicted"] == "ill").mean() >= 0.9


def test_an_update_learns_new_subjects_and_keeps_the_prototypes(fused, predictions, cohorts):
    table = pd.read_csv(cohorts[1]).set_index("person")
    closest = predictions[predictions["label"] == "well"].nlargest(1, "p_ill")["subject"]
    table.loc[closest, "group"] = "ill"
    table.loc[[*closest, *table.index[-3:]]].to_csv(path := cohorts[1].with_name("few.csv"))
    model, record, _ = latentjax.update(fused, path, steps=5)
    assert (latentjax.predict(model, path)["predicted"] == "ill").all()
    assert all(one["drift"] < 0.01 for one in record["exemplars"])
    assert model.prototypes.identity == fused.prototypes.identity


@pytest.fixture(scope="module")
def strangers(cohorts):
    """120 more people, so that luck moves an AUC by little."""
    tables = [pd.read_csv(write_cohort(cohorts[0].parent, f"other{seed}-", seed)) for seed in (2, 3, 4)]
    pd.concat(tables).to_csv(path := cohorts[0].with_name("strangers.csv"), index=False)
    return path


def test_a_student_of_scans_alone_learns_from_a_table_that_has_the_scores_too(fused, cohorts):
    student = latentjax.adapt(fused, cohorts[1], inputs="dat", inner_folds=0)
    assert student.preprocessor.names == ("dat",) and student.history[-1]["teacher_had_all_inputs"]


@pytest.mark.parametrize("inputs", [["dat"], SCORES, ["dat", "recall"]])
def test_a_student_keeps_the_scans_the_scores_or_some_of_each(fused, cohorts, strangers, inputs):
    path = cohorts[1].with_name("clinic.csv")
    pd.read_csv(cohorts[1])[["person", "group", *inputs]].to_csv(path, index=False)
    student = latentjax.adapt(fused, path, inputs=inputs, inner_folds=0)
    assert {*student.preprocessor.modalities, *student.preprocessor.columns} == set(inputs)
    assert student.prototypes.identity == fused.prototypes.identity
    assert auc(latentjax.predict(student, strangers)) > (0.85 if len(inputs) == 2 else 0.6)
