import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import latentjax
from latentjax.cli.main import main
from latentjax.errors import InputError

QUICK = {"inner_folds": 2, "layers": "8-4", "bins": 1, "sparsity": 0.0, "pretrain_steps": 5, "sae_steps": 60}
COLUMNS = {"label": "group", "subject": "id", "site": "site"}


def people(size, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(np.arange(size)[:, None] % 2, size=(size, 4)), columns=list("abcd"))
    return table.assign(
        id=[f"p{at}" for at in range(size)],
        group=np.resize(["control", "PD"], size),
        sex=np.resize(["f", "f", "m", "m"], size),
        site=np.resize(["north"] * 4 + ["south"] * 4, size),
    )


def read_results(folder):
    def refuse(constant):
        raise ValueError(constant)

    assert sorted(path.name for path in folder.iterdir()) == [
        "metrics.json",
        "predictions.csv",
        "report.html",
    ]
    metrics = json.loads((folder / "metrics.json").read_text(), parse_constant=refuse)
    return pd.read_csv(folder / "predictions.csv"), metrics, (folder / "report.html").read_text("utf-8")


@pytest.fixture(scope="module")
def validated(tmp_path_factory):
    table, folder = people(49, 0).assign(synthetic="yes"), tmp_path_factory.mktemp("validated")
    table.loc[48, "group"] = None
    result = latentjax.cross_validate(table, folder, folds=2, repeats=2, prevalence=0.05, **COLUMNS, **QUICK)
    return result, *read_results(folder)


@pytest.fixture(scope="module")
def model():
    return latentjax.train(people(48, 0), **COLUMNS, **QUICK)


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

    def auc_of(column):
        return lambda rows: roc_auc_score(rows["label"] == "PD", rows[column])

    assert metrics["network"]["auc"]["value"] == over_repeats(auc_of("p_PD"))
    assert metrics["single"]["auc"]["value"] == over_repeats(auc_of("single_PD"))
    for method, column in {"network": "predicted", "prototype": "prototype_label", "vote": "vote"}.items():
        expected = over_repeats(lambda rows, at=column: balanced_accuracy_score(rows["label"], rows[at]))
        assert metrics[method]["balanced_accuracy"]["value"] == expected
    north = predictions[predictions["subject"].isin(people(48, 0).query("site == 'north'")["id"])]
    assert metrics["subgroups"]["site"]["north"]["network"]["auc"]["value"] == over_repeats(
        auc_of("p_PD"), north
    )
    right, kept = predictions["predicted"] == predictions["label"], ~predictions["refer"]
    assert metrics["referral"]["accuracy_of_rest"]["value"] == pytest.approx(right[kept].mean())
    assert metrics["referral"]["curve"][0]["accuracy"] == metrics["network"]["accuracy"]
    counts = pd.crosstab(predictions["label"], predictions["predicted"]) / 2
    assert metrics["confusion"]["network"] == counts.to_numpy().tolist()
    assert set(metrics["baselines"]) == {"majority", "logistic_regression", "random_forest", "age_and_sex"}
    for baseline in metrics["baselines"].values():
        gap = metrics["network"]["auc"]["value"] - baseline["figures"]["auc"]["value"]
        assert baseline["difference"]["auc"]["value"] == pytest.approx(gap)


def test_the_report_says_what_is_synthetic_and_offers_no_discarded_prototype_to_annotate(validated):
    _, predictions, metrics, page = validated
    assert metrics["synthetic"] and "Synthetic data" in page and "not a medical device" in page
    assert "<textarea" not in page and "latentjax train" in page
    assert set(re.findall(r"<th>(p\d+)</th>", page)) == set(predictions["subject"])


def test_sites_are_left_out_and_labels_shuffled_on_request():
    options = {"by_site": True, "repeats": 1, "permutations": 2, "baselines": False}
    result = latentjax.cross_validate(people(48, 0), **options, **COLUMNS, **QUICK)
    assert result.predictions["fold"].tolist() == ([1] * 4 + [2] * 4) * 6
    test = result.metrics["permutation_test"]
    assert test["p_value"] == pytest.approx(1 / 3) and test["mean_shuffled_auc"] < 0.7 < test["auc"]


def test_evaluate_scores_what_predict_gives(model, tmp_path, capsys):
    latentjax.save_model(model, tmp_path / "model")
    people(20, 1).to_csv(tmp_path / "new.csv", index=False)
    paths = [
        f"--{flag}={tmp_path / name}"
        for flag, name in {"model": "model", "data": "new.csv", "out": "out"}.items()
    ]
    assert main(["evaluate", *paths, "--permutations=99"]) == 0
    predictions, metrics, page = read_results(tmp_path / "out")
    np.testing.assert_allclose(
        predictions["p_PD"], latentjax.predict(model, people(20, 1))["p_PD"], atol=1e-6
    )
    assert (
        f"{roc_auc_score(predictions['label'] == 'PD', predictions['p_PD']):.2f}" in capsys.readouterr().out
    )
    assert list(metrics["baselines"]) == ["majority"] and "need no training" in page
    assert metrics["permutation_test"]["p_value"] < 0.05
    assert str(tmp_path) not in page + json.dumps(metrics)
    assert main(["evaluate", *paths]) == 1


@pytest.mark.parametrize("rows", [slice(1), slice(0, None, 2), slice(1, None, 2)])
def test_a_test_set_of_one_class_still_gets_a_report(model, rows, tmp_path):
    latentjax.evaluate(model, people(12, 1)[rows], tmp_path, prevalence=0.1)
    _, metrics, page = read_results(tmp_path)
    assert metrics["network"]["auc"] is None and "No subject has the label" in page


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.concat([people(48, 0)[:1], people(9, 1)[1:]]), {}, "was trained on 1 of these"),
        (people(9, 1), {"same_cohort": True}, "was trained on 9 of these"),
        (people(9, 1).drop(columns="group"), {}, "no labels"),
        (people(9, 1).replace("PD", "MSA"), {}, "'MSA' is not one of the model's classes"),
        (people(9, 1), {"prevalence": 5}, "between 0 and 1"),
    ],
)
def test_evaluate_refuses_and_writes_nothing(model, data, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        latentjax.evaluate(model, data, tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())
