from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from latentjax.config.reading import Reading
from latentjax.config.subtypes import SubtypeRule
from latentjax.data.subtypes import SUBTYPES, label_subtypes
from latentjax.data.synthetic_scores import synthetic_domains, synthetic_norms, synthetic_waves
from latentjax.data.tables.cohorts import read_table
from latentjax.errors import InputError

TESTS = ["recall", "story", "trails", "naming"]
DOMAINS = pd.DataFrame(
    {
        "test": TESTS,
        "domain": ["memory", "memory", "executive", "language"],
        "higher_is_worse": ["no", "no", "yes", "no"],
    }
)
NORMS = pd.DataFrame({"test": TESTS, "mean": 0.7, "sd": 0.2})


def scores(rows):
    """Rows of 1 for a score exactly at the cutoff, 0 for one just short of it and None for a missing one."""
    return pd.DataFrame(
        {
            test: column.map({1: 1.0, 0: 0.99} if test == "trails" else {1: 0.4, 0: 0.41})
            for test, column in pd.DataFrame(rows, columns=TESTS).items()
        }
    )


def by_definition(recall, story, trails, naming):
    amnestic = recall or story
    count = amnestic + trails + naming
    return f"{'sd' if count == 1 else 'md'}-{'a' if amnestic else 'na'}MCI" if count else "CN"


def test_a_label_is_given_exactly_where_no_missing_score_could_change_it():
    rows = list(product((0, 1, None), repeat=4))
    result = label_subtypes(scores(rows), DOMAINS, NORMS)
    for row, found in zip(rows, result.itertuples(), strict=True):
        completions = product(*((0, 1) if value is None else (value,) for value in row))
        labels = {by_definition(*completion) for completion in completions}
        if len(labels) == 1:
            assert found.subtype == labels.pop() and pd.isna(found.reason)
        else:
            assert pd.isna(found.subtype) and found.reason.startswith("no score for ")
    assert result["impaired_domains"][rows.index((None, 1, 1, 0))] == "executive, memory"
    assert result["reason"][rows.index((None, 1, 0, None))] == "no score for naming"


def test_clinical_criteria():
    table = scores([(1, 0, 0, 0)] * 5 + [(0, 0, 0, 0)] * 3).assign(
        complaint=["yes", "no", None, "yes", "yes", "no", "no", "no"],
        bayer_adl=[2.9, 1, 1, 3, 1, None, 1, 1],
        dementia=[0, 0, 0, 0, 1, 0, 1, None],
    )
    result = label_subtypes(table, DOMAINS, NORMS)
    assert result["subtype"].fillna(result["reason"]).tolist() == [
        "sd-aMCI",
        "impaired, but with no complaint of decline",
        "no value for complaint",
        "impaired, and daily living is not preserved",
        "dementia",
        "CN",
        "dementia",
        "no value for dementia",
    ]


def test_bands_of_norms_from_files(tmp_path):
    files = {
        "data": "id;Age;sex;recall\n01;74,6;f;6\n02;75;f;6\n03;75;male;6\n04;60;f;6\n05;;f;6\n",
        "domains": "Test,Domain\nRecall,Memory\n",
        "norms": "test,mean,sd,age_min,age_max,sex\nrecall,10,2,70,74,\nrecall,8,2,75,,F\nrecall,9,2,75,,M\n",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.csv").write_text(text)
    result = label_subtypes(*(tmp_path / f"{name}.csv" for name in files), reading=Reading(subject="id"))
    assert result["subject"].tolist() == ["01", "02", "03", "04", "05"]
    expected = ["sd-aMCI", "CN", "sd-aMCI", "no norms for recall", "no norms for recall"]
    assert result["subtype"].fillna(result["reason"]).tolist() == expected


def test_reference_norms_match_a_regression_and_count_each_person_once():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": random.uniform(60, 90, 400), "education": random.integers(6, 20, 400)})
    table["recall"] = 50 - 0.4 * table["age"] + table["education"] + random.normal(0, 3, 400)
    table["group"], table["id"] = ["Control", "clinic"] * 200, range(400)
    controls = table[::2]
    fit = LinearRegression().fit(controls[["age", "education"]], controls["recall"])
    residuals = table["recall"] - fit.predict(table[["age", "education"]])
    expected = np.where(residuals <= -1.5 * residuals[::2].std(ddof=3), "sd-aMCI", "CN")

    repeated = pd.concat([table, *[table.loc[[residuals[::2].idxmin()]]] * 50])
    rule = SubtypeRule(reference="group=control")
    result = label_subtypes(repeated, DOMAINS[:1], rule=rule, reading=Reading(subject="id"))
    assert result.index.equals(repeated.index)
    np.testing.assert_array_equal(result["subtype"][:400], expected)
    with pytest.raises(InputError, match="only 10 people"):
        label_subtypes(table[:20], DOMAINS[:1], rule=rule)


@pytest.mark.parametrize(
    ("domains", "norms", "message"),
    [
        (DOMAINS.rename(columns={"higher_is_worse": "direction"}), NORMS, "'direction' mean nothing"),
        (DOMAINS.assign(higher_is_worse="lower"), NORMS, "neither yes nor no"),
        (DOMAINS.replace("memory", "learning"), NORMS, "--memory"),
        (DOMAINS.replace("language", "visual memory"), NORMS, "--memory"),
        (DOMAINS.replace("story", "recall"), NORMS, "listed twice"),
        (DOMAINS.replace("story", "stories"), NORMS, "no column 'stories'"),
        (DOMAINS, NORMS[1:], "no norms for the test 'recall'"),
        (DOMAINS, pd.concat([NORMS, NORMS]), "rows 1 and 5 both give norms"),
        (DOMAINS, NORMS.assign(sd=0), "cannot be the sd"),
        (DOMAINS, NORMS.assign(age_min=60), "--age"),
        (DOMAINS, None, "--norms or --reference"),
    ],
)
def test_faults_are_named(domains, norms, message):
    with pytest.raises(InputError, match=message):
        label_subtypes(scores([(0, 0, 0, 0)]), domains, norms)


@pytest.fixture(scope="module")
def waves():
    return synthetic_waves()


def test_an_unmarked_timed_test_is_noticed(waves):
    with pytest.raises(InputError, match=r"'executive_1'.* higher_is_worse"):
        label_subtypes(waves[0], synthetic_domains().drop(columns="higher_is_worse"), synthetic_norms())


def test_the_generated_cohort_has_the_shape_of_the_paper(waves):
    for number, (wave, count) in enumerate(zip(waves, (35, 29, 28, 28), strict=True), 1):
        reading = Reading(label="diagnosis", subject="subject", visit="wave", ignore=("age", "sex", "education"))
        cohort = read_table(wave, reading)
        assert cohort.synthetic and cohort.scores.shape == (837, count)
        assert set(cohort.classes) == set(SUBTYPES)
        ruled = label_subtypes(wave, synthetic_domains(number), synthetic_norms())
        assert 0.8 < (ruled["subtype"] == wave["diagnosis"]).mean() < 0.97
    assert abs((waves[0]["diagnosis"] == "CN").sum() - 505) < 25


def test_the_seed_fixes_the_cohort():
    first, again, other = (synthetic_waves(30, seed)[3] for seed in (1, 1, 2))
    assert len(first) == 30 and first.equals(again) and not first.equals(other)


def test_with_scores_is_ready_for_training(waves):
    table = waves[0].drop(columns="diagnosis")
    result = label_subtypes(table, synthetic_domains(), synthetic_norms(), rule=SubtypeRule(with_scores=True))
    cohort = read_table(result, Reading(label="subtype", subject="subject"))
    assert cohort.synthetic and set(cohort.classes) == set(SUBTYPES)
    pd.testing.assert_frame_equal(cohort.scores, read_table(table, Reading(subject="subject")).scores)


def test_nhanes_has_no_label_from_absent_scores(shared_data):
    path = shared_data / "tables" / "nhanes_cognition_2011_2014.csv"
    domains = pd.DataFrame({"test": ["CFDCSR", "CFDAST", "CFDDS"], "domain": ["memory", "language", "speed"]})
    rule = SubtypeRule(reference="all", education="DMDEDUC2")
    result = label_subtypes(path, domains, rule=rule, reading=Reading(age="RIDAGEYR"))
    complete = pd.read_csv(path)[[*domains["test"], "DMDEDUC2"]].notna().all(axis=1)
    assert result["subtype"][complete].notna().all()
    assert set(result["subtype"][~complete].dropna()) <= {"md-aMCI"}
