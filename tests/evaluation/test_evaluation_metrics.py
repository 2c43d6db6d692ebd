import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit, ndtr, softmax
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from experiments import coverage
from latentjax.errors import InputError
from latentjax.evaluation.curves import THRESHOLDS, net_benefit, precision_recall, roc_band, roc_curve
from latentjax.evaluation.metrics import Scorer
from latentjax.evaluation.wording import show

FIXED, REFITTED = Scorer(("a", "b"), "b", refitted=False), Scorer(("a", "b"), "b")


def table_of(truth, probabilities, subjects=None):
    probabilities = np.asarray(probabilities, float)
    if probabilities.ndim == 1:
        probabilities = np.column_stack([1 - probabilities, probabilities])
    table = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in "abc"[: probabilities.shape[1]]])
    subjects = np.arange(len(truth)) if subjects is None else subjects
    return table.assign(subject=subjects, visit=np.arange(len(truth)), label=np.array(list("abc"))[truth])


def random_table(seed, size=80, subjects=None):
    rng = np.random.default_rng(seed)
    truth = (np.arange(size) % 3 == 0).astype(int)
    return table_of(truth, expit(rng.normal(1.5 * truth - 1)).round(1).clip(0.05, 0.95), subjects)


def width(figure):
    return figure["high"] - figure["low"]


@pytest.mark.parametrize("seed", range(3))
def test_values_agree_with_scikit_learn_when_subjects_weigh_the_same(seed):
    table = random_table(seed, subjects=np.random.default_rng(seed).integers(40, size=80))
    truth, p = table["label"] == "b", table["p_b"]
    called, weights = p > 0.5, {"sample_weight": 1 / table.groupby("subject")["label"].transform("size")}
    line = LogisticRegression(C=1e9, tol=1e-10).fit(logit(p).to_frame(), truth, **weights)
    expected = {
        "auc": metrics.roc_auc_score(truth, p, **weights),
        "accuracy": metrics.accuracy_score(truth, called, **weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, called, **weights),
        "sensitivity": metrics.recall_score(truth, called, **weights),
        "specificity": metrics.recall_score(~truth, ~called, **weights),
        "ppv": metrics.precision_score(truth, called, **weights),
        "npv": metrics.precision_score(~truth, ~called, **weights),
        "brier": metrics.brier_score_loss(truth, p, **weights),
        "calibration_bias": np.average(p - truth, weights=weights["sample_weight"]),
        "calibration_slope": line.coef_.item(),
    }
    figures = FIXED.figures(table)
    assert {name: figures[name]["value"] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert all(one["low"] < one["value"] < one["high"] for one in figures.values())
    x, y = roc_curve(FIXED.answers(table), 1).T
    assert np.trapezoid(y, x) == pytest.approx(expected["auc"], abs=1e-4)


def test_three_classes_give_the_macro_auc_and_the_positive_class_against_the_rest():
    truth = np.arange(90) % 3
    p = softmax(np.random.default_rng(0).normal(np.eye(3)[truth]), axis=1)
    figures = Scorer(("a", "b", "c"), "c").figures(table_of(truth, p))
    assert figures["auc"]["value"] == pytest.approx(metrics.roc_auc_score(truth, p, multi_class="ovr"))
    assert figures["positive_auc"]["value"] == pytest.approx(metrics.roc_auc_score(truth == 2, p[:, 2]))
    assert figures["specificity"]["value"] == pytest.approx(np.mean(p.argmax(axis=1)[truth != 2] != 2))
    assert "sensitivity" not in Scorer(("a", "b", "c")).figures(table_of(truth, p))
    with pytest.raises(InputError, match="--positive"):
        Scorer(("a", "b", "c"), prevalence=0.1)


@pytest.mark.parametrize(("right", "size"), [(6, 6), (0, 6), (1, 1), (17, 30), (299, 300)])
def test_a_fixed_models_accuracy_gets_wilsons_interval(right, size):
    truth = np.arange(size) % 2
    figure = FIXED.figures(table_of(truth, np.where(np.arange(size) < right, truth, 1 - truth)))["accuracy"]
    assert (figure["low"], figure["high"]) == pytest.approx(
        tuple(stats.binomtest(right, size).proportion_ci(method="wilson"))
    )


def test_six_right_out_of_six_has_no_narrow_interval():
    truth = np.arange(6) % 2
    for scorer in (FIXED, REFITTED):
        figures = scorer.figures(table_of(truth, truth))
        assert figures.pop("calibration_slope") is None
        assert min(map(width, figures.values())) > 0.35
        assert width(scorer.paired_difference(table_of(truth, truth), table_of(truth, 0.1 + 0.8 * truth))["auc"]) > 0.4


def test_neither_repeats_nor_visits_count_as_subjects():
    table = random_table(0)
    once = REFITTED.figures(table)
    repeated = pd.concat(table.assign(repeat=at).sample(frac=1, random_state=at) for at in range(4))
    revisited = pd.concat([table, *[table[:10].assign(visit=-at) for at in range(1, 6)]])
    for more in (repeated, revisited):
        for name, figure in REFITTED.figures(more).items():
            assert figure == pytest.approx(once[name])


def test_a_fixed_models_aucs_and_their_difference_have_delongs_intervals():
    tables, z, sides = (random_table(1), random_table(2)), np.array([-1, 1]) * stats.norm.ppf(0.975), []
    for table in tables:
        ill, well = (table.loc[table["label"] == name, "p_b"].to_numpy() for name in "ba")
        wins = (np.sign(ill[:, None] - well) + 1) / 2
        sides.append((wins.mean(axis=1), wins.mean(axis=0)))
    covariance = sum(np.cov(*each) / len(each[0]) for each in zip(*sides, strict=True))
    first, second = (side.mean() for side, _ in sides)
    figure, gap = FIXED.figures(tables[0])["auc"], FIXED.paired_difference(*tables)["auc"]
    expected = expit(logit(first) + z * covariance[0, 0] ** 0.5 / first / (1 - first))
    assert [figure["low"], figure["high"]] == pytest.approx(expected)
    assert [gap["low"], gap["high"]] == pytest.approx(first - second + z * ([1, -1] @ covariance @ [1, -1]) ** 0.5)


def test_a_cross_validated_difference_has_the_corrected_interval_of_nadeau_and_bengio():
    runs = [
        pd.concat(random_table(seed + at, 90).assign(repeat=at, fold=np.arange(90) // 18) for at in range(3))
        for seed in (0, 10)
    ]
    one, other = (
        run.groupby(["repeat", "fold"]).apply(lambda rows: metrics.roc_auc_score(rows["label"] == "b", rows["p_b"]))
        for run in runs
    )
    expected = stats.t.interval(0.95, 14, (one - other).mean(), ((one - other).var() * (1 / 15 + 1 / 4)) ** 0.5)
    gap = REFITTED.paired_difference(*runs)["auc"]
    # DeLong's influences carry a small correction for the size of each class.
    assert (gap["low"], gap["high"]) == pytest.approx(expected, abs=0.004)


@pytest.mark.parametrize("scorer", [FIXED, REFITTED])
def test_a_constant_has_no_interval_and_identical_answers_differ_by_zero(scorer):
    table = random_table(0).assign(fold=np.arange(80) % 5)
    constant = scorer.figures(table.assign(p_a=0.7, p_b=0.3))
    assert show(constant["auc"]) == show(constant["balanced_accuracy"]) == "0.50"
    named = table.assign(subject=table["subject"].map("{:03}".format))
    assert all(set(gap.values()) == {0} for gap in scorer.paired_difference(table, named).values())
    assert show({"value": 0.05, "low": -0.004, "high": 0.1}, "+z.2f") == "+0.05 (-0.004 to +0.10)"
    assert show({"value": 0.998, "low": 0.97, "high": 1.0}) == "0.998 (0.97 to 1.00)"


def test_the_curves_agree_with_their_definitions():
    answers = FIXED.answers(table := random_table(3, 300))
    truth, p = table["label"] == "b", table["p_b"]
    assert precision_recall(answers, 1)[:, 1].mean() == pytest.approx(
        metrics.average_precision_score(truth, p), abs=0.005
    )
    (_, false), (_, true) = metrics.confusion_matrix(truth, p >= 0.25)
    assert net_benefit(answers, 1)[abs(THRESHOLDS - 0.25).argmin(), 0] == pytest.approx((true - false / 3) / 300)
    low, high = roc_band(answers, 1, curve := roc_curve(answers, 1)).T
    assert (
        (low <= curve[:, 1] + 1e-9).all() and (curve[:, 1] <= high + 1e-9).all() and 0.05 < np.median(high - low) < 0.4
    )


def test_differences_are_paired_by_subject_on_the_cases_that_both_have():
    table = random_table(0, 300)
    close = table_of((table["label"] == "b").astype(int), table["p_b"].mask(table.index < 10, 0.5))
    gap = FIXED.paired_difference(table, close.sample(frac=1, random_state=0))["auc"]
    assert gap["value"] == pytest.approx(FIXED.figures(table)["auc"]["value"] - FIXED.figures(close)["auc"]["value"])
    assert width(gap) < 0.4 * width(FIXED.paired_difference(table, random_table(1, 300))["auc"])
    assert FIXED.paired_difference(table, close[10:])["auc"]["value"] == 0


@pytest.mark.parametrize("p", [random_table(0)["p_b"], np.arange(80) % 3 == 0, np.zeros(80)])
def test_predictive_values_at_a_prevalence_follow_bayes_rule(p):
    figures = Scorer(("a", "b"), "b", prevalence=0.02).figures(table_of((np.arange(80) % 3 == 0) * 1, p))
    hits, rejections = figures["sensitivity"]["value"], figures["specificity"]["value"]
    expected = {"npv": (0.98 * rejections, 0.02 * (1 - hits)), "ppv": (0.02 * hits, 0.98 * (1 - rejections))}
    for name, (true, false) in expected.items():
        figure = figures[f"{name}_at_prevalence"]
        if true + false == 0:
            assert figure is None
        else:
            assert figure["value"] == pytest.approx(true / (true + false))
            assert 0 <= figure["low"] <= figure["value"] <= figure["high"] <= 1 and (width(figure) > 0) == bool(
                np.ptp(p * 1)
            )


def test_a_figure_that_needs_an_absent_class_is_undefined():
    figures = FIXED.figures(table_of(np.zeros(5, int), np.linspace(0.1, 0.6, 5)))
    assert figures["auc"] is figures["sensitivity"] is figures["balanced_accuracy"] is None
    assert figures["specificity"]["value"] == 0.8


@pytest.mark.parametrize("size", [30, 300])
def test_a_fixed_models_macro_auc_is_covered(size):
    rng, truth, scorer = (np.random.default_rng(0), np.arange(size) % 3, Scorer(("a", "b", "c"), refitted=False))
    figures = [scorer.figures(table_of(truth, expit(rng.normal(np.eye(3)[truth]))))["auc"] for _ in range(200)]
    assert np.mean([one["low"] <= ndtr(1 / np.sqrt(2)) <= one["high"] for one in figures]) >= 0.92


@pytest.mark.parametrize("subjects", [30, 300])
def test_intervals_cover_in_simulations_of_the_whole_cross_validation(subjects):
    measured = coverage.measure(coverage.SCENARIOS[0], subjects, runs=200)
    # Two hundred runs measure a coverage to within about four points.
    assert 0.87 <= measured.loc["auc", "covers"] <= 0.99 and measured["covers"].min() >= 0.85
    assert measured.loc["auc", "width"] < 3.2 / np.sqrt(subjects)


def test_with_sites_the_auc_compares_only_people_of_one_site():
    rng = np.random.default_rng(0)
    site = np.repeat([0, 1, 2], [120, 60, 20])
    truth = (rng.random(200) < np.array([0.2, 0.8, 1])[site]).astype(int)
    table = table_of(truth, expit(rng.normal(3 * site - 2))).assign(site=site)
    sites = [rows for _, rows in table[site < 2].groupby("site")]
    aucs = [metrics.roc_auc_score(rows["label"] == "b", rows["p_b"]) for rows in sites]
    weights = [rows["label"].value_counts().prod() / len(rows) for rows in sites]
    figures = FIXED.figures(table)
    assert figures["auc"]["value"] == pytest.approx(np.average(aucs, weights=weights))
    assert figures["pooled_auc"]["value"] == pytest.approx(metrics.roc_auc_score(truth, table["p_b"]))
    balanced = [metrics.balanced_accuracy_score(rows["label"] == "b", rows["p_b"] > 0.5) for rows in sites]
    assert figures["balanced_accuracy_within_sites"]["value"] == pytest.approx(np.average(balanced, weights=weights))
    assert figures["auc"]["low"] < 0.5 < figures["auc"]["high"] < 0.7 < figures["pooled_auc"]["low"]
    x, y = roc_curve(FIXED.answers(table), 1).T
    assert np.trapezoid(y, x) == pytest.approx(figures["auc"]["value"], abs=1e-4)


@pytest.mark.parametrize("sites", [2, 15])
def test_the_interval_of_the_auc_within_sites_covers(sites):
    rng, site, covered = np.random.default_rng(0), np.arange(90) % sites, []
    for _ in range(200):
        truth = (rng.random(90) < 0.25 + 0.5 * (site % 2)).astype(int)
        figure = FIXED.figures(table_of(truth, expit(rng.normal(truth + site % 2))).assign(site=site))["auc"]
        covered.append(figure["low"] <= ndtr(1 / np.sqrt(2)) <= figure["high"])
    assert np.mean(covered) >= 0.92
