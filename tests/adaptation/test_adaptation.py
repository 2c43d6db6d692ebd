import dataclasses
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

import latentjax
from experiments import adaptation as launch
from latentjax.adaptation import distillation
from latentjax.adaptation.teaching import adapt_model, student_study
from latentjax.api.inputs import read_for_model
from latentjax.cli.main import main
from latentjax.config.adaptation import AdaptSettings
from latentjax.diagnosis.prototypes import Annotation
from latentjax.diagnosis.rehearsal import solve
from latentjax.features.extraction import extract
from latentjax.storage.folders import identity
from latentjax.training.ridge import RIDGE, least_squares

SHORT = ["recall", "naming", "span"]
OWN = [*SHORT, "person", "group"]


@pytest.fixture(scope="module")
def teacher(score_model):
    cards = score_model.prototypes.cards
    cards = [dataclasses.replace(card, annotation=Annotation(f"kind {at + 1}")) for at, card in enumerate(cards)]
    return dataclasses.replace(score_model, prototypes=dataclasses.replace(score_model.prototypes, cards=tuple(cards)))


@pytest.fixture(scope="module")
def student(teacher, make_scores):
    return latentjax.adapt(teacher, make_scores(seed=1)[OWN], inputs=SHORT)


def auc(table):
    return roc_auc_score(table["label"] == "ill", table["p_ill"])


def test_a_short_battery_answers_with_the_teachers_prototypes(teacher, student, make_scores):
    strangers = make_scores(600, seed=2)
    found = latentjax.predict(student, strangers[OWN])
    assert student.prototypes.identity == teacher.prototypes.identity
    assert student.prototypes.cards == teacher.prototypes.cards
    assert (found["annotation"] == "kind " + found["prototype"].astype(str)).all()
    assert (found["calibration"] == "fitted").all()
    right = found[["predicted", "prototype_label"]].eq(found["label"], axis=0).mean()
    assert right["prototype_label"] == pytest.approx(right["predicted"], abs=0.02)
    # With two prototypes in each class, the right class alone would give half.
    theirs = latentjax.predict(teacher, strangers)
    agreed = found["prototype_label"] == theirs["prototype_label"]
    assert (found["prototype"] == theirs["prototype"])[agreed].mean() > 0.65


def test_a_student_is_on_average_as_good_as_a_model_trained_alone(teacher, make_scores, score_options):
    strangers, gains = make_scores(2000, seed=2)[OWN], []
    for clinic in (make_scores(seed=seed)[OWN] for seed in (1, 3, 4, 5)):
        models = latentjax.adapt(teacher, clinic, inputs=SHORT), latentjax.train(clinic, **score_options)
        gains.append(-np.diff([auc(latentjax.predict(model, strangers)) for model in models]))
    assert np.mean(gains) > -0.01


def test_small_clinics_gain_from_a_teacher_who_saw_other_people(teacher, make_scores, score_options):
    strangers, gains = make_scores(600, seed=2), []
    for seed in range(10, 14):
        clinic = make_scores(6, seed)[OWN]
        adapted = latentjax.adapt(teacher, clinic, inputs=SHORT, inner_folds=0)
        alone = latentjax.train(clinic, **score_options, inner_folds=0)
        gains.append(auc(latentjax.predict(adapted, strangers)) - auc(latentjax.predict(alone, strangers)))
    assert np.mean(gains) > 0.02


def test_prototypes_follow_the_diagnosis_where_disease_is_rare(teacher, make_scores):
    def rare(people, seed):
        table = make_scores(people, seed, effect=0.8)
        return table[(table["group"] == "well") | (table.index % 10 == 1)][OWN]

    students = (latentjax.adapt(teacher, rare(100, seed), inputs=SHORT) for seed in (3, 5, 6, 7))
    found = pd.concat(latentjax.predict(student, rare(1000, 4)) for student in students)
    assert (found["prototype_label"] == found["predicted"]).mean() > 0.97


def test_the_student_descends_from_the_teacher(teacher, student, make_scores):
    assert student.parent == identity(teacher)
    assert [record["step"] for record in student.history] == ["train", "adapt"]
    assert student.fingerprints[:-1] == teacher.fingerprints
    exemplars = student.prototypes.exemplars["scores"].values[:, 0]
    expected = [[card.profile[name][0] for name in sorted(SHORT)] for card in teacher.prototypes.cards]
    np.testing.assert_allclose(exemplars, expected, rtol=1e-6)
    with pytest.raises(latentjax.InputError, match="was trained on 60"):
        latentjax.evaluate(student, make_scores(seed=1))
    with pytest.raises(latentjax.InputError, match="was trained on 60"):
        latentjax.evaluate(student, make_scores())
    with pytest.raises(latentjax.InputError, match="was trained on 60"):
        latentjax.evaluate(student, make_scores()[OWN].assign(person=lambda table: "x" + table["person"]))
    assert len(latentjax.evaluate(student, make_scores(seed=2)).predictions) == 60


def test_a_student_is_stored_updated_and_adapted_again(teacher, student, make_scores, tmp_path):
    latentjax.save_model(student, tmp_path / "student")
    new = make_scores(10, seed=5, effect=0.8)[OWN]
    before = latentjax.predict(student, new)
    pd.testing.assert_frame_equal(latentjax.predict(tmp_path / "student", new), before)
    assert (before["predicted"] != before["label"]).any()
    updated, record, _ = latentjax.update(tmp_path / "student", new, steps=5)
    assert record["new"]["right"] == 10 and all(one["drift"] < 0.01 for one in record["exemplars"])
    latentjax.adapt(updated, make_scores(seed=6), tmp_path / "again", ignore="span", inner_folds=0)
    again = latentjax.load_model(tmp_path / "again")
    assert list(again.preprocessor.columns) == ["naming", "recall"]
    assert again.prototypes.identity == teacher.prototypes.identity
    assert auc(latentjax.predict(again, make_scores(200, seed=7))) > 0.85


def test_only_strangers_test_what_the_teacher_taught(teacher, make_scores, caplog, monkeypatch):
    def tested(data, **options):
        counts = []
        monkeypatch.setattr(distillation, "solve", lambda *all: counts.append(all[1].honest.sum()) or solve(*all))
        latentjax.adapt(teacher, data, inputs=SHORT, inner_folds=0, **options)
        return counts[0]

    assert tested(make_scores().assign(person=lambda table: "x" + table["person"])) == 0
    assert tested(make_scores()[OWN].round(1)) == 0
    assert tested(make_scores()[OWN].assign(person=lambda table: "x" + table["person"])) == 0
    assert tested(make_scores(seed=1)[OWN].assign(person=make_scores()["person"])) == 60
    assert tested(make_scores(), inherit=True) == 0
    assert not caplog.text
    unnamed = make_scores(seed=1)[[*SHORT, "group"]]
    assert tested(unnamed, subject=None) == 0
    assert "pass --inherit" in caplog.text
    assert tested(unnamed, subject=None, inherit=True) == 60


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.drop(columns="group"),
        lambda table: table[OWN].drop(columns="group")[:1],
        lambda table: table[OWN].assign(group=table["group"].where(table.index < 3)),
        lambda table: table[OWN].query("group == 'ill'"),
    ],
    ids=["unlabelled", "one_person", "three_labels", "one_class"],
)
def test_a_clinic_needs_no_labels(teacher, make_scores, change, tmp_path):
    latentjax.adapt(teacher, change(make_scores(30, seed=1)), tmp_path / "student", inputs=SHORT)
    found = latentjax.predict(tmp_path / "student", make_scores(600, seed=2)[OWN])
    # Two scores that each lie 1.5 standard deviations apart allow an AUC of 0.93.
    assert auc(found) > 0.9 and (found["calibration"] == "stale").all()
    assert abs(found["p_ill"].mean() - 0.5) < 0.2 and found["refer"].mean() < 0.5


@pytest.mark.parametrize("stored", ["1/fused", "3/student"])
def test_a_teacher_of_an_older_format_teaches_and_is_updated(stored):
    folder = Path(__file__).parents[1] / "formats" / stored
    model, data = latentjax.load_model(folder), folder.parent / "data.csv"
    student = latentjax.adapt(model, data, inputs=list(model.preprocessor.columns)[:1])
    child = latentjax.update(model, data).model
    for each in (student, child):
        assert each.prototypes.identity == model.prototypes.identity
        assert latentjax.predict(each, data).filter(like="p_").notna().all(axis=None)


@pytest.mark.parametrize("inherit", [True, False])
def test_subjects_outside_the_training_set_change_nothing(teacher, make_scores, inherit):
    def weights(table):
        cohort, _ = read_for_model(teacher, table, {})
        study = student_study(teacher, cohort, SHORT, {})
        return identity(adapt_model(teacher, cohort, study, AdaptSettings(inherit), study.cases[:40]))

    table = make_scores(seed=1)
    assert weights(table) == weights(pd.concat([table[:40], make_scores(seed=8, effect=-3)[40:]]))


def test_the_centroid_loss_draws_latents_to_their_centroids(teacher, make_scores):
    table, cards = make_scores(seed=1), teacher.prototypes.cards

    def loss(eta):
        options = {"adapt_learning_rate": 0.01, "inner_folds": 0}
        found = latentjax.predict(
            latentjax.adapt(teacher, table, inputs=SHORT, eta=eta, **options), table, latents=True
        )
        ill = [card.label == "ill" for card in cards]
        return latentjax.centroid_loss(
            found.filter(like="latent_").to_numpy(), found["label"] == "ill", teacher.prototypes.centroids, ill
        )

    assert loss(0.0) < 0.9 * loss(1.0)


def test_the_bridge_starts_as_ridge_regression():
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(30, 4)), rng.normal(size=(30, 3)), rng.dirichlet(np.ones(30))
    spread = np.trace(np.cov(x.T, aweights=weights, ddof=0))
    expected = Ridge(RIDGE * spread).fit(x, y, sample_weight=weights).predict(x)
    found = least_squares(x, y, weights)
    np.testing.assert_allclose(x @ found["kernel"] + found["bias"], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table.replace("well", "unsure"), {}, "never saw the class 'unsure'"),
        (lambda table: table[table["group"] == "ill"], {"eta": 0.5}, "Class 'well' has 0"),
        (lambda table: table.drop(columns="group"), {"inherit": False}, "train on the clinic's labels"),
        (lambda table: table, {"eta": 0.5, "inherit": True}, "does not --inherit"),
        (lambda table: table.drop(columns="span"), {}, "span"),
        (lambda table: table.assign(span=np.nan), {}, "No subject of the data has span"),
        (lambda table: table, {"inputs": "mood"}, "teacher has no input 'mood'"),
        (lambda table: table, {"inputs": ()}, "Name the student's inputs"),
        (lambda table: table, {"ignore": SHORT}, "no input"),
        (lambda table: table, {"prototypes": 3}, "fixed by the teacher"),
        (lambda table: table, {"eta": 2}, "--eta must be"),
        (lambda table: table, {"loss": "hinge"}, "--loss must be"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(teacher, make_scores, tmp_path, change, options, message):
    with pytest.raises(latentjax.InputError, match=message):
        latentjax.adapt(teacher, change(make_scores(seed=1)), tmp_path / "out", **{"inputs": SHORT, **options})
    assert not list(tmp_path.iterdir())


def test_a_clinic_without_dat_gets_an_mri_student(scan_model, phantom, new_phantom, random_weights, tmp_path):
    clinic = shutil.copytree(new_phantom, tmp_path / "clinic", ignore=shutil.ignore_patterns("dat"))
    latentjax.save_model(scan_model, tmp_path / "teacher")
    flags = {"teacher": tmp_path / "teacher", "data": clinic, "out": tmp_path / "student", "weights": random_weights}
    assert main(["adapt", "--inputs=MRI", *(f"--{name}={value}" for name, value in flags.items())]) == 0
    student = latentjax.load_model(tmp_path / "student", random_weights)
    assert student.preprocessor.modalities == ("mri",) and student.synthetic
    np.testing.assert_array_equal(student.prototypes.images["dat"], scan_model.prototypes.images["dat"])
    found = latentjax.predict(student, clinic, page=tmp_path / "page.html")
    assert (found["missing"] == "").all() and (found["prototype_label"] == found["label"]).mean() >= 0.8
    with pytest.raises(latentjax.InputError, match="was trained on 20"):
        latentjax.evaluate(student, phantom)


def test_a_fine_tuned_teachers_exemplars_are_encoded_anew(scan_model, new_phantom, tmp_path, caplog):
    backbone, prototypes = scan_model.preprocessor.backbone, scan_model.prototypes
    tuned = dataclasses.replace(
        scan_model,
        preprocessor=dataclasses.replace(
            scan_model.preprocessor, backbone=backbone.tuned_to(jax.tree.map(lambda x: 1.1 * x, backbone.params))
        ),
        prototypes=dataclasses.replace(prototypes, exemplars=jax.tree.map(np.ones_like, prototypes.exemplars)),
        settings=dataclasses.replace(scan_model.settings, fine_tune=1),
    )
    clinic = shutil.copytree(new_phantom, tmp_path / "clinic")
    shutil.rmtree(clinic / "control" / "new001" / "mri")
    student = latentjax.adapt(tuned, clinic, inputs="mri", fine_tune=0, inner_folds=0)
    assert "Subject new001 is left out: no mri" in caplog.text
    assert not student.history[-1]["inherited"]
    expected = [extract(backbone, [image]) for image in prototypes.images["mri"]]
    np.testing.assert_allclose(student.prototypes.exemplars["mri"].values, expected, atol=1e-4)


def test_the_launch_writes_the_papers_tables(make_scores, score_options, tmp_path):
    options = {**score_options, "folds": 2, "repeats": 1, "inner_folds": 0}
    launch.run(make_scores(), tuple(SHORT), tmp_path / "out", 2, ("adapt", "printed"), **options)
    summary = pd.read_csv(tmp_path / "out" / "summary.csv", index_col="method")
    assert list(summary.index) == ["teacher", "alone", "adapt", "printed"]
    found = (
        pd.read_csv(tmp_path / "out" / "predictions.csv")
        .groupby(["method", "fold"])
        .apply(auc)
        .groupby("method")
        .mean()
    )
    gains = summary["auc_gain"].drop("alone")
    np.testing.assert_allclose(gains, (found - found["alone"])[gains.index], atol=1e-4)
    assert (pd.read_csv(tmp_path / "out" / "table_6.csv").filter(regex=r"^t\d").sum(axis=1) == 1).all()
