"""New data that a model should not be trusted on, and honest data that only looks like it."""

import numpy as np
import pandas as pd
import pytest

import latentjax
from latentjax import InputError

TESTS = ["MMSE", "BVRT", "IST", "HIER", "CESD"]


@pytest.fixture(scope="module")
def paquid(shared_data, score_options):
    """A model of 300 people, and the visits of 200 others."""
    table = pd.read_csv(shared_data / "tables" / "paquid.csv").drop(columns="agedem")
    trained_on = table["ID"] % 5 < 3
    return latentjax.train(table[trained_on], **score_options | {"label": "dem", "subject": "ID"}), table[~trained_on]


def z_scores(table, names):
    return table.assign(**(table[names] - table[names].mean()) / table[names].std())


def test_people_without_the_tests_are_referred(paquid):
    model, new = paquid
    assert latentjax.predict(model, new)["refer_reason"].str.contains("missing|together|range").mean() <= 0.02
    found = latentjax.predict(model, new.assign(**dict.fromkeys(TESTS, np.nan)))
    assert found["refer_reason"].str.contains("key scores are missing").all()


@pytest.mark.parametrize(
    ("change", "column"),
    [
        (lambda new: z_scores(new, TESTS[:3]), "BVRT"),
        (lambda new: z_scores(new, ["CESD"]), "CESD"),
        (lambda new: new.assign(MMSE=new["MMSE"] / 30), "MMSE"),
        (lambda new: new.assign(MMSE=(new["MMSE"] / 0.3).round()), "MMSE"),
        (lambda new: new.assign(CESD=new["CESD"] / 60), "CESD"),
        (lambda new: new.assign(age=new["age"] * 12), "age"),
        (lambda new: new.assign(male=new["male"] + 1), "male"),
    ],
)
def test_a_column_in_other_units_stops_until_it_is_trusted(paquid, change, column):
    model, new = paquid
    for command in (latentjax.predict, latentjax.evaluate):
        with pytest.raises(InputError, match=f"'{column}' seems to be in other units.*--trust"):
            command(model, change(new))
    assert len(latentjax.predict(model, change(new), trust=[*TESTS, column])) == 200


@pytest.mark.parametrize(
    "change", [lambda new: z_scores(new, TESTS[:3]), lambda new: new.assign(MMSE=new["MMSE"] / 30)]
)
def test_one_person_in_other_units_is_referred(paquid, change):
    model, new = paquid
    chosen = new["ID"].isin(new["ID"].unique()[::10])
    found = latentjax.predict(model, pd.concat([new[~chosen], change(new)[chosen]])).set_index("subject")
    assert found.loc[new["ID"][chosen].astype(str), "refer_reason"].str.contains("do not go together").all()


def test_one_wild_value_among_a_persons_rows_is_referred(paquid):
    model, new = paquid
    new = new[new.groupby("ID")["MMSE"].transform("count") >= 8]
    wild = new.assign(MMSE=new["MMSE"].mask(~new["ID"].duplicated(), 10 * new["MMSE"]))
    found = latentjax.predict(model, wild)
    assert len(found) > 10 and found["refer_reason"].str.contains("out of range").all()


@pytest.mark.parametrize("kept", ["dem == 1", "dem == 0", "MMSE < 20", "age > 88"])
def test_a_clinic_with_other_patients_passes(paquid, kept):
    model, new = paquid
    assert latentjax.predict(model, new.query(kept))["p_1"].notna().all()


def test_another_scanner_passes(shared_data, score_options):
    table = pd.read_csv(shared_data / "tables" / "sex_fcon1000.csv")
    options = score_options | {"label": "dx", "subject": "id", "inner_folds": 0}
    model = latentjax.train(table[table["site"] == "Oulu"], **options)
    for site in ("Beijing_Zang", "Milwaukee_b"):
        assert latentjax.predict(model, table[table["site"] == site])["p_male"].notna().mean() > 0.95


def test_a_far_score_gets_no_answer_and_stays_in_an_evaluation(score_model, make_scores):
    new = make_scores(20, seed=1)
    new.loc[0, "recall"], new.loc[1, "recall"] = 500, 6
    result = latentjax.evaluate(score_model, new)
    assert result.predictions["p_ill"].isna().tolist() == [True] + [False] * 19
    assert result.predictions["refer"][:2].all() and result.metrics["subjects"]["evaluated"] == 20
    right = (result.predictions["predicted"] == result.predictions["label"]).sum()
    assert result.metrics["network"]["accuracy"]["value"] == pytest.approx(right / 20)
