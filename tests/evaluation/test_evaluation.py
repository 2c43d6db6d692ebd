import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import latentjax
from latentjax.cli.main import main
from latentjax.errors import InputError


def with_groups(table):
    return table.assign(sex=np.resize(list("ffmm"), len(table)), site=np.resize(list("nnnnssss"), len(table)))


def read_results(folder):
    def refuse(constant):
        raise ValueError(constant)

    assert {path.name for path in folder.iterdir()} - {"training_log.csv"} == {
        "figures",
        "tables",
        "metrics.json",
        "predictions.csv",
        "report.html",
    }
    metrics = json.loads((folder / "metrics.json").read_text(), parse_constant=refuse)
    return pd.read_csv(folder / "predictions.csv"), metrics, (folder / "report.html").read_text("utf-8")


@pytest.fixture(scope="module")
def options(score_options):
    return score_options | {"site": "site", "ignore": "sex", "inner_folds": 2}


@pytest.fixture(scope="module")
def validated(make_scores, options, tmp_path_factory):
    table, folder = with_groups(make_scores(49)).assign(synthetic="yes"), tmp_path_factory.mktemp("validated")
    table.loc[48, "group"] = None
    result = latentjax.cross_validate(table, folder, folds=2, repeats=2, prevalence=0.05, **options)
    return result, *read_results(folder)


def test_each_labelled_subject_is_predicted_once_in_each_repeat(validated):
    _, predictions, metrics, _ = validated
    assert predictions.groupby(["repeat", "subject"]).size().tolist() == [1] * 96
    assert predictions.groupby(["repeat", "fold"])["label"].nunique().to_dict() == dict.fromkeys(
        [(1, 1), (1, 2), (2, 1), (2, 2)], 2
    )
    assert (predictions.groupby("subject")["fold"].nunique() > 1).any()
    assert metrics["subjects"]["evaluated"] == 48
    assert metrics["subjects"]["left_out"] == {"unlabelled": 1, "unreadable": 0}


def test_the_figures_can_be_recomputed_from_the_predictions(validated):
    result, predictions, metrics, _ = validated
    assert metrics == result.metrics

    def over_repeats(score, rows=predictions):
        return pytest.approx(np.mean([score(repeat) for _, repeat in rows.groupby("repeat")]))

    def auc_within(column, strata, rows=predictions):
        def weighted(repeat):
            groups = [group for _, group in repeat.groupby(strata) if group["label"].nunique() == 2]
            weights = [group["label"].value_counts().prod() / len(group) for group in groups]
            return np.average([auc_of(column)(group) for group in groups], weights=weights)

        return over_repeats(weighted, rows)

    def auc_of(column):
        return lambda rows: roc_auc_score(rows["label"] == "ill", rows[column])

    assert metrics["network"]["pooled_auc"]["value"] == auc_within("p_ill", "fold")
    assert metrics["single"]["pooled_auc"]["value"] == auc_within("single_ill", "fold")
    assert metrics["network"]["auc"]["value"] == auc_within("p_ill", ["fold", "site"])
    for method, column in {"network": "predicted", "prototype": "prototype_label", "vote": "vote"}.items():
        expected = over_repeats(lambda rows, at=column: balanced_accuracy_score(rows["label"], rows[at]))
        assert metrics[method]["balanced_accuracy"]["value"] == expected
    north = predictions[predictions["subject"].str[-3:].astype(int) % 8 < 4]
    assert metrics["subgroups"]["site"]["n"]["network"]["auc"]["value"] == auc_within("p_ill", "fold", north)
    right, kept = predictions["predicted"] == predictions["label"], ~predictions["refer"]
    assert metrics["referral"]["accuracy_of_rest"]["value"] == pytest.approx(right[kept].mean())
    assert metrics["referral"]["curve"][0]["accuracy"] == metrics["network"]["accuracy"]
    counts = pd.crosstab(predictions["label"], predictions["predicted"]) / 2
    confusion = np.array(metrics["confusion"]["network"])
    assert (
        confusion.dtype == int
        and confusion.sum(axis=1).tolist() == [24, 24]
        and abs(confusion - counts).max(axis=None) <= 0.5
    )
    assert set(metrics["baselines"]) == {
        "majority",
        "logistic_regression",
        "tuned_logistic_regression",
        "random_forest",
        "age_and_sex",
        "site",
    }
    for name, baseline in metrics["baselines"].items():
        gap = (
            metrics["network"]["pooled_auc" if name == "site" else "auc"]["value"] - baseline["figures"]["auc"]["value"]
        )
        assert baseline["difference"]["auc"]["value"] == pytest.approx(gap)


def test_the_report_says_what_is_synthetic_and_offers_no_discarded_prototype_to_annotate(validated):
    _, predictions, metrics, page = validated
    assert metrics["synthetic"] and "Synthetic data" in page and "not a medical device" in page
    assert "<textarea" not in page and "latentjax train" in page
    assert set(re.findall(r"<th>(p0-\d+)</th>", page)) == set(predictions["subject"])


def test_sites_are_left_out_and_labels_shuffled_on_request(make_scores, options):
    result = latentjax.cross_validate(
        with_groups(make_scores(48)), by_site=True, repeats=1, permutations=2, baselines=False, **options
    )
    assert result.predictions["fold"].tolist() == ([1] * 4 + [2] * 4) * 6
    test = result.metrics["permutation_test"]
    assert test["p_value"] == pytest.approx(1 / 3) and test["mean_shuffled_auc"] < 0.7 < test["auc"]


def test_evaluate_scores_what_predict_gives(score_model, make_scores, tmp_path, capsys):
    latentjax.save_model(score_model, tmp_path / "model")
    make_scores(20, 1).to_csv(tmp_path / "new.csv", index=False)
    paths = [
        f"--{flag}={tmp_path / name}" for flag, name in {"model": "model", "data": "new.csv", "out": "out"}.items()
    ]
    assert main(["evaluate", *paths, "--permutations=99"]) == 0
    predictions, metrics, page = read_results(tmp_path / "out")
    np.testing.assert_allclose(
        predictions["p_ill"], latentjax.predict(score_model, make_scores(20, 1))["p_ill"], atol=1e-6
    )
    assert f"{roc_auc_score(predictions['label'] == 'ill', predictions['p_ill']):.2f}" in capsys.readouterr().out
    assert list(metrics["baselines"]) == ["majority"] and "need no training" in page
    assert metrics["permutation_test"]["p_value"] < 0.05
    assert str(tmp_path) not in page + json.dumps(metrics)
    assert main(["evaluate", *paths]) == 1


@pytest.mark.parametrize("rows", [slice(1), slice(0, None, 2), slice(1, None, 2)])
def test_a_test_set_of_one_class_still_gets_a_report(score_model, make_scores, rows, tmp_path):
    latentjax.evaluate(score_model, make_scores(12, 1)[rows], tmp_path, prevalence=0.1)
    _, metrics, page = read_results(tmp_path)
    assert metrics["network"]["auc"] is None and "No subject has the label" in page


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda scores: pd.concat([scores()[:1], scores(9, 1)]), {}, "was trained on 1 of these"),
        (lambda scores: scores(9, 1).assign(person=scores()["person"]), {"same_cohort": True}, "on 9 of these"),
        (lambda scores: scores(9, 1).drop(columns="group"), {}, "no labels"),
        (lambda scores: scores(9, 1).replace("ill", "MSA"), {}, "'MSA' is not one of the model's classes"),
        (lambda scores: scores(9, 1), {"prevalence": 5}, "between 0 and 1"),
    ],
)
def test_evaluate_refuses_and_writes_nothing(score_model, make_scores, make, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        latentjax.evaluate(score_model, make(make_scores), tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())


def test_a_subject_with_several_visits_counts_once(score_model, make_scores, tmp_path):
    table = make_scores(12, 1).assign(person=[*"aaaaabbcdefg"], wave=[1, 2, 3, 4, 5, 1, 2, 1, 1, 1, 1, 1])
    result = latentjax.evaluate(score_model, table, tmp_path, visit="wave")
    rows, subjects = result.predictions, result.metrics["subjects"]
    expected = (rows["predicted"] == rows["label"]).groupby(rows["subject"]).mean().mean()
    assert (subjects["evaluated"], subjects["cases"]) == (7, 12)
    assert result.metrics["network"]["accuracy"]["value"] == pytest.approx(expected)


def test_scans_are_scored_with_each_modality_alone(scan_model, new_phantom, random_weights, tmp_path):
    result = latentjax.evaluate(scan_model, new_phantom, tmp_path)
    _, metrics, page = read_results(tmp_path)
    alone = latentjax.predict(
        scan_model, shutil.copytree(new_phantom, tmp_path / "mri", ignore=shutil.ignore_patterns("dat"))
    )
    positive = scan_model.positive
    brier = ((alone[f"p_{positive}"] - (alone["label"] == positive)) ** 2).mean()
    assert metrics["baselines"]["only_mri"]["figures"]["brier"]["value"] == pytest.approx(brier, abs=1e-6)
    assert result.metrics["synthetic"] and set(metrics["baselines"]) == {"majority", "only_dat", "only_mri"}
    assert page.count("data:image/jpeg") == 2 * len(scan_model.prototypes.cards)
    assert random_weights not in page and str(new_phantom) not in page


def test_noise_images_are_referred(scan_model, new_phantom, tmp_path):
    rng = np.random.default_rng(0)
    for path in shutil.copytree(new_phantom, tmp_path / "noise").rglob("*.png"):
        Image.fromarray(rng.integers(256, size=np.shape(Image.open(path)), dtype=np.uint8)).save(path)
    result = latentjax.evaluate(scan_model, tmp_path / "noise", tmp_path / "out")
    referral = result.metrics["referral"]
    for table in (pd.read_csv(tmp_path / "out" / "predictions.csv"), latentjax.predict(scan_model, tmp_path / "noise")):
        assert table[["predicted", "p_patient", "prototype_label"]].isna().all(axis=None)
    assert result.metrics["subjects"]["evaluated"] == result.metrics["subjects"]["unanswered"] == 10
    figures = [result.metrics["network"][name]["value"] for name in ("accuracy", "specificity", "auc")]
    assert figures == pytest.approx([0, 0, 0.5])
    assert referral["reasons"]["dat is unlike the training scans"] == referral["referred"]["value"] == 1
    assert referral["accuracy_of_rest"] is None
