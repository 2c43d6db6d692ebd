from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from latentjax.checks.screening import screen_study
from latentjax.config.reading import Reading
from latentjax.data.tables.cohorts import read_table
from latentjax.data.tables.labels import fold_label
from latentjax.errors import InputError

BY_ROW = Reading(label="group")
BY_PERSON = Reading(label="group", subject="who")


def screened(source, reading):
    return screen_study(read_table(source, reading), reading)


def people(count=40, repeats=1):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "who": [f"p{number}" for number in range(count)],
            "group": random.choice(["PD", "HC"], count),
            "sex": random.choice(["f", "Male"], count),
            "age": random.integers(60, 85, count),
        }
    )
    frame = pd.concat([frame] * repeats, ignore_index=True)
    return frame.assign(score=random.normal(size=len(frame)), mmse=random.integers(20, 31, len(frame)))


def test_label_spellings_fold():
    assert len(set(map(fold_label, ["PD", "pd", "PD ", "P\u200bD", "PD."]))) == 1
    assert len(set(map(fold_label, ["1", "1.0", "1,0", "+1"]))) == 1
    assert len(set(map(fold_label, ["D+", "D-", "D0", "1", "10", "0.1", "-1"]))) == 7


def test_none_is_a_class_and_na_needs_a_decision():
    frame = pd.DataFrame({"group": ["None", "MCI", "", "NA"], "score": [1.5, 2, 3, np.nan]})
    with pytest.raises(InputError, match="row 4, column 'group': 'NA' could be a class"):
        read_table(frame, BY_ROW)
    cohort = read_table(frame, replace(BY_ROW, missing=("NA",)))
    assert [case.label for case in cohort.cases] == ["None", "MCI", None, None]
    assert (list(cohort.subjects), cohort.identified) == (["1", "2", "3", "4"], False)


def test_rows_stay_with_their_person_in_any_order():
    frame = people(repeats=3)
    frame.loc[::7, "group"] = frame["group"].str.lower()
    cohort = read_table(frame, BY_PERSON)
    assert cohort.classes == ("HC", "PD")
    assert list(cohort.scores) == ["sex", "age", "score", "mmse"]
    for case in cohort.cases:
        own = frame[frame["who"] == case.subject]
        assert sorted(cohort.scores["score"][list(case.rows)]) == sorted(own["score"])
        assert (case.sex, case.age) == (own["sex"].iloc[0][0].upper(), own["age"].iloc[0])
    shuffled = read_table(frame.sample(frac=1, random_state=1), BY_PERSON)
    assert shuffled.cases == cohort.cases
    pd.testing.assert_frame_equal(shuffled.scores, cohort.scores, check_exact=True)


def test_labels_that_change_need_visits():
    frame = pd.DataFrame(
        {"who": "a", "wave": [10, 2, 1], "group": ["MCI", None, "CN"], "city": ["Bonn", None, None], "x": 0.5}
    )
    with pytest.raises(InputError, match=r"rows 1 and 3: subject 'a' .* --visit"):
        read_table(frame, BY_PERSON)
    cohort = read_table(frame, replace(BY_PERSON, visit="wave", site="city"))
    assert [(case.visit, case.label) for case in cohort.cases] == [("1", "CN"), ("2", None), ("10", "MCI")]
    assert {case.site for case in cohort.cases} == {"Bonn"}
    assert list(cohort.scores) == ["x"]


SHUFFLED = np.random.default_rng(1).permutation(40)
NAMES = [f"Anna {first}{second}" for first in "abcdefgh" for second in "aeiou"]
IDENTIFIERS = {
    "PatientID": SHUFFLED * 977,
    "Unnamed: 0": SHUFFLED,
    "Lfd": SHUFFLED + 1,
    "Kennzahl": SHUFFLED % 20 + 1000 * (SHUFFLED // 20),
    "Versicherung": SHUFFLED * 12_345_678 + 10**9,
    "Nachname": NAMES,
    "first_name": ["Anna", "Ben"] * 20,
    "examiner": ["Dr A", "Dr B"] * 20,
    "seen": ["2020-01-05", "05.02.2020"] * 20,
    "day": 20200101 + SHUFFLED % 9,
    "serial day": 43831 + SHUFFLED % 9 * 30,
    "Bemerkung": ["ok"] * 36 + NAMES[:4],
}


@pytest.mark.parametrize("repeats", [1, 3])
def test_identifiers_never_become_features(repeats):
    frame = people(repeats=repeats).assign(**{name: list(ids) * repeats for name, ids in IDENTIFIERS.items()})
    cohort = screened(frame, BY_PERSON if repeats > 1 else BY_ROW)
    assert list(cohort.scores) == ["sex", "age", "score", "mmse"]
    assert {item.what for item in cohort.left_out} >= {f"column {name}" for name in IDENTIFIERS}


def test_measures_that_resemble_identifiers_stay():
    random = np.random.default_rng(2)
    measures = {
        "icv": random.integers(1_200_000, 1_800_000, 40),
        "mmse_date": random.integers(0, 2, 40),
        "patient": random.integers(0, 2, 40),
        "lipid": random.normal(size=40),
        "apoe": random.choice(["3/3", "3/4", "4/4"], 40),
        "medication": random.choice(["None", "Levodopa"], 40),
    }
    cohort = screened(people().assign(**measures), BY_ROW)
    assert cohort.scores[list(measures)].notna().all(axis=None)


def test_asking_for_a_column_beats_suspicion_but_not_certainty():
    frame = people().assign(odour_id=SHUFFLED % 13, Nachname=NAMES)
    assert "odour_id" in read_table(frame, BY_PERSON).scores
    frame["odour_id"] = SHUFFLED
    assert "odour_id" not in screened(frame, BY_PERSON).scores
    assert list(screened(frame, replace(BY_PERSON, inputs=("Odour_ID",))).scores) == ["odour_id"]
    with pytest.raises(InputError, match="'Nachname' cannot be a feature"):
        read_table(frame, replace(BY_PERSON, categorical=("Nachname",)))


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("record_id", list(range(40)) * 3),
        ("Kennung", list(range(40)) * 3),
        ("Nachname", NAMES * 3),
        ("file", [f"s{person}_{take}" for take in range(3) for person in range(40)]),
    ],
)
def test_repeated_people_stop_a_split_by_row(name, ids):
    frame = people(repeats=3).drop(columns="who").assign(**{name: ids})
    frame["age"] += np.repeat([0.1, 1.1, 2.1], 40)
    with pytest.raises(InputError, match=f"column '{name}' seems to name .* --subject"):
        screened(frame, BY_ROW)
    assert len(screened(frame, replace(BY_ROW, ignore=(name,))).cases) == 120


def test_a_recording_is_no_subject():
    frame = people(repeats=3).rename(columns={"who": "patient_id"}).assign(who=range(120))
    with pytest.raises(InputError, match="--subject 'patient_id'"):
        screened(frame, BY_PERSON)


def test_a_score_that_defines_the_label_is_no_person():
    frame = people(300)
    with pytest.raises(InputError, match="'mmse' gives the label away"):
        screened(frame.assign(group=frame["mmse"] < 24), BY_ROW)


def test_undeclared_missing_codes_are_named():
    frame = people()
    frame.loc[4, "mmse"], frame.loc[5, "age"] = -99, 99
    with pytest.raises(InputError, match="row 5, column 'mmse': '-99' looks like a code"):
        read_table(frame, BY_ROW)
    assert np.isnan(read_table(frame, replace(BY_ROW, missing=("-99",))).scores["mmse"][4])
    for overruled in ({"missing": ("nothing",)}, {"trust": ("MMSE",)}):
        assert read_table(frame, replace(BY_ROW, **overruled)).scores["mmse"][4] == -99


def test_a_lone_code_is_a_value_where_other_columns_have_such_strays():
    genes = pd.DataFrame(np.random.default_rng(0).integers(20, 900, (40, 8))).add_prefix("g")
    for at, stray in enumerate((-9, -14, -3, -27)):
        genes.iloc[at, at] = stray
    assert read_table(genes, Reading()).scores["g0"][0] == -9
    genes.iloc[7, 0] = -9
    with pytest.raises(InputError, match="looks like a code"):
        read_table(genes, Reading())


def test_a_column_called_site_is_the_site_unless_it_is_asked_for():
    frame = people().assign(Site=["York", "Leeds"] * 20)
    cohort = read_table(frame, BY_PERSON)
    assert "Site" not in cohort.scores and {case.site for case in cohort.cases} == {"York", "Leeds"}
    assert "Site" in read_table(frame, replace(BY_PERSON, inputs=("site", "mmse"))).scores


def test_a_model_gets_its_own_columns_from_one_row():
    reading = replace(BY_PERSON, visit="wave", site="city", age="years", ignore=("gone",))
    columns = {"score": False, "stage": True, "sex": True, "mmse": False}
    row = pd.DataFrame({"MMSE ": [None], "Sex": "female", "stage": 2.0, "x": "?", "score": 1.5, "who": "007"})
    cohort = read_table(row, reading, columns)
    expected = pd.DataFrame({"score": [1.5], "stage": "2", "sex": "F", "mmse": np.nan})
    pd.testing.assert_frame_equal(cohort.scores, expected)
    assert (cohort.cases[0].subject, cohort.cases[0].label) == ("007", None)
    with pytest.raises(InputError, match="no column 'stage'"):
        read_table(row.drop(columns="stage"), reading, columns)
    with pytest.raises(InputError, match="'high' is not a number"):
        read_table(row.assign(score="high"), reading, columns)


def test_synthetic_marks_the_cohort_and_a_named_index_is_a_column():
    cohort = read_table(people().assign(synthetic=True).set_index("who"), BY_PERSON)
    assert cohort.synthetic and "synthetic" not in cohort.scores
    assert not read_table(people().assign(synthetic=False), BY_PERSON).synthetic


def test_image_columns_are_modalities(tmp_path):
    (tmp_path / "scans").mkdir()
    Image.fromarray(np.arange(4096).reshape(64, 64).astype(np.uint8)).save(tmp_path / "scans" / "a.png")
    path = tmp_path / "table.csv"
    path.write_text("who,group,FLAIR,x\na,PD,scans\\a.png,1.5\nb,HC,,2.5\n")
    reading = replace(BY_PERSON, images=("FLAIR",))
    cohort = read_table(path, reading)
    assert [list(case.scans) for case in cohort.cases] == [["flair"], []]
    assert cohort.cases[0].scans["flair"][0].size == (64, 64)
    assert list(cohort.scores) == ["x"]
    assert read_table(path, replace(reading, inputs=("flair",))).scores.empty
    assert read_table(path, replace(reading, ignore=("flair",))).modalities == ()
    (tmp_path / "scans" / "a.png").unlink()
    with pytest.raises(InputError, match=r"row 2, column 'FLAIR'.* does not exist"):
        read_table(path, reading)


@pytest.mark.parametrize(
    ("name", "label", "subject", "cases", "features"),
    [
        ("wu_adrc_al", "group", None, 118, 14),
        ("darwin", "class", None, 174, 450),
        ("nhanes_cognition_2011_2014", None, None, 3472, 20),
        ("paquid", "dem", "ID", 500, 10),
        ("parkinsons_voice_oxford", "status", "subject", 32, 22),
        ("parkinsons_voice_sakar_subset", "class", "id", 252, 6),
    ],
)
def test_real_tables(shared_data, name, label, subject, cases, features):
    path = shared_data / "tables" / f"{name}.csv"
    cohort = read_table(path, Reading(label=label, subject=subject))
    assert (len(cohort.cases), cohort.scores.shape[1]) == (cases, features)
    expected = pd.read_csv(path, dtype=str)[cohort.scores.columns].astype(float)
    np.testing.assert_array_equal(np.sort(cohort.scores, axis=0), np.sort(expected, axis=0))
    if subject:
        with pytest.raises(InputError, match=f"--subject '{subject}'"):
            screened(path, Reading(label=label))


def test_redcap_export(shared_data):
    path = shared_data / "formats" / "tables" / "redcap_longitudinal_data.csv"
    with pytest.raises(InputError, match="--subject 'study_id'"):
        screened(path, Reading())
    cohort = read_table(path, Reading(subject="study_id", visit="redcap_event_name"))
    assert len(cohort.cases) == 18
    assert not {"first_name", "last_name", "email", "telephone_1", "dob", "comments"} & set(cohort.scores)


@pytest.mark.parametrize(
    ("column", "code"), [("mmse", 98), ("mmse", 88), ("mmse", -4), ("mmse", -1), ("age", 995), ("item", 101)]
)
def test_a_code_is_judged_and_declared_within_its_column(column, code):
    frame = people().assign(
        item=np.arange(40) // 3 % 5, seconds=[98, 88, *range(40, 116, 2)], change=np.arange(40) // 2 % 9 - 4
    )
    frame.loc[[3, 9], column] = code
    with pytest.raises(InputError, match=f"--missing '{column}:{code}'"):
        read_table(frame, BY_PERSON)
    gaps = read_table(frame, replace(BY_PERSON, missing=(f"{column}:{code}",))).scores.isna().sum()
    assert gaps[gaps > 0].to_dict() == {column: 2}
    with pytest.raises(InputError, match="no column 'nothing' for --missing"):
        read_table(frame, replace(BY_PERSON, missing=("nothing:1",)))


def test_a_bound_is_read_as_its_value_on_request():
    frame = people(4).assign(abeta=[">1700", "712.5", "<200", "89+"])
    assert read_table(frame, replace(BY_PERSON, bounds=("ABETA",))).scores["abeta"].tolist() == [1700, 712.5, 200, 89]


@pytest.mark.parametrize(
    "form", ["%m/%Y", "%b %Y", "%B %d, %Y", "%d%b%Y:00:00:00", "%a, %d %B %Y", "%Y-%m", "%d. März %Y", "%Y年%m月%d日"]
)
def test_dates_in_any_spelling_are_no_features(form):
    dates = pd.to_datetime(["2031-01-15", "2031-04-02", "2032-11-30", "2030-06-06"] * 10)
    cohort = read_table(people().assign(first=[date.strftime(form) for date in dates]), BY_PERSON)
    assert [(item.what, item.why) for item in cohort.left_out] == [("column first", "dates")]


def test_measures_that_resemble_dates_or_bookkeeping_stay():
    rng = np.random.default_rng(0)
    measures = {
        "cerebellum_mm3": rng.integers(41_000, 47_000, 40),
        "left cerebellum": rng.integers(37_000, 49_000, 40),
        "resection_complete": rng.integers(0, 2, 40),
        "response": rng.choice(["complete", "incomplete"], 40),
        "acuity": rng.choice(["20/20", "20/40", "6/60"], 40),
    }
    assert set(measures) <= set(screened(people().assign(**measures), BY_PERSON).scores)


def test_a_counter_of_recordings_stops_a_split_by_row():
    frame = people().drop(columns="who").loc[np.arange(120) // 3].assign(k=[1, 2, 3] * 40, score=np.sin(range(120)))
    with pytest.raises(InputError, match="'k' counts up and starts again"):
        screened(frame, BY_ROW)
