"""What stops a study, and what must not. The generated tables are noise unless a test adds a signal."""

import numpy as np
import pandas as pd
import pytest

import latentjax
from latentjax import InputError
from latentjax.checks.screening import screen_study
from latentjax.config.reading import Reading
from latentjax.data.sources import read_cohort

PEOPLE = 90
ILL = np.arange(PEOPLE) >= PEOPLE // 2


def noise(columns=12, seed=0):
    scores = np.random.default_rng((seed, 1)).normal(25, 5, (PEOPLE, columns)).round()
    about = {"id": [f"P{at:03}" for at in range(PEOPLE)], "dx": np.where(ILL, "PD", "control")}
    return pd.DataFrame(scores).add_prefix("s").assign(**about)


def screened(table, **options):
    reading = Reading(**{"label": "dx", "subject": "id", **options})
    return screen_study(read_cohort(table, reading), reading)


RECORD_NUMBERS = {
    "a counter with a tie": lambda rng: np.r_[1, 1:PEOPLE],
    "a shuffled counter in tens": lambda rng: 10 * rng.permutation(PEOPLE),
    "sparse and in order": lambda rng: np.sort(rng.choice(np.arange(1000, 90_000), PEOPLE, replace=False)),
    "from the last to the first": lambda rng: -np.sort(-rng.choice(np.arange(1000, 90_000), PEOPLE, replace=False)),
    "a year and a number": lambda rng: 20_190_000 + 10_000 * ILL + rng.integers(9999, size=PEOPLE),
    "any six digits": lambda rng: rng.integers(100_000, 999_999, PEOPLE),
}
LEAKS = {
    "a code": lambda rng: ILL.astype(int),
    "a code with two slips": lambda rng: (ILL ^ np.isin(np.arange(PEOPLE), [3, 70])).astype(int),
    "other words": lambda rng: np.where(
        ILL, rng.choice(["tremor", "rigid"], PEOPLE), rng.choice(["spouse", "other"], PEOPLE)
    ),
    "a code with noise": lambda rng: ILL + rng.normal(0, 0.03, PEOPLE),
    "zero for controls": lambda rng: ILL * rng.uniform(100, 900, PEOPLE).round(1),
    "only patients have it": lambda rng: np.where(ILL, rng.gamma(2, 3, PEOPLE), np.nan),
    "only some patients have it": lambda rng: np.where(
        ILL & (rng.random(PEOPLE) < 0.6), rng.gamma(2, 3, PEOPLE), np.nan
    ),
    "the label was cut from it": lambda rng: np.sort(rng.normal(size=PEOPLE)),
    "in order, and sparse at the ends": lambda rng: np.sort(rng.normal(5000, 1000, PEOPLE)).round(),
}
HONEST = {
    "an AUC of 0.98": lambda rng: rng.normal(3 * ILL),
    "an AUC of 0.998, in whole numbers": lambda rng: rng.normal(4000 - 1600 * ILL, 400).round(),
    "a skewed marker": lambda rng: rng.lognormal(2 * ILL, 0.5),
    "a test that is right in nine of ten": lambda rng: (ILL ^ (np.arange(PEOPLE) % 10 == 0)).astype(int),
    "patients miss it more often": lambda rng: np.where(
        ILL & (rng.random(PEOPLE) < 0.4), np.nan, rng.normal(size=PEOPLE)
    ),
    "head size": lambda rng: rng.normal(1.5e6, 1.5e5, PEOPLE).round(),
}


@pytest.mark.parametrize("make", RECORD_NUMBERS.values(), ids=RECORD_NUMBERS)
def test_a_record_number_is_left_out_under_any_heading(make):
    table = noise().assign(Kennzahl=make(np.random.default_rng(0)))
    cohort = screened(table)
    assert "Kennzahl" not in cohort.scores and cohort.left_out[0].what == "column Kennzahl"
    assert "Kennzahl" in screened(table, trust=("kennzahl",)).scores


@pytest.mark.parametrize("make", LEAKS.values(), ids=LEAKS)
def test_a_column_that_gives_the_label_away_stops_until_it_is_named(make):
    table = noise().assign(extra=make(np.random.default_rng(0)))
    with pytest.raises(InputError, match=r"'extra' gives the label away.*--ignore 'extra', or --trust 'extra'"):
        screened(table)
    assert "extra" not in screened(table, ignore=("extra",)).scores
    for flag in ("trust", "inputs"):
        assert "extra" in screened(table, **{flag: ("extra",)}).scores


@pytest.mark.parametrize("make", HONEST.values(), ids=HONEST)
def test_a_measure_that_is_merely_strong_passes(make):
    for seed in range(10):
        table = noise(seed=seed).assign(extra=make(np.random.default_rng(seed)))
        assert "extra" in screened(table).scores
    assert "extra" in screened(table.sort_values("extra")).scores


@pytest.mark.parametrize("extra", [lambda codes: codes, lambda codes: codes == 2, lambda codes: codes * np.arange(90)])
def test_leaks_among_three_classes(extra):
    codes = np.arange(PEOPLE) % 3
    with pytest.raises(InputError, match="'extra' gives the label away"):
        screened(noise().assign(dx=np.array(["CN", "MCI", "AD"])[codes], extra=extra(codes) * 1.5))


@pytest.mark.parametrize(("columns", "copies", "jitter"), [(25, 1, 0), (5, 90, 0), (12, 20, 0), (25, 90, 1)])
def test_the_same_people_under_other_names_stop_a_study(columns, copies, jitter):
    table = noise(columns)
    again = table[:copies].assign(id=[f"other {at}" for at in np.random.default_rng(0).permutation(copies)])
    again.iloc[:, :columns] += np.random.default_rng(0).integers(-jitter, jitter + 1, (copies, columns))
    with pytest.raises(InputError, match=r"'P0\d+' and 'other \d+' have the same scores.*--trust subjects"):
        screened(pd.concat([table, again]))
    assert len(screened(pd.concat([table, again]), trust=("subjects",)).cases) == PEOPLE + copies


@pytest.mark.parametrize("seed", range(5))
def test_equal_rows_are_natural_among_coarse_scores_and_their_totals(seed):
    rng = np.random.default_rng(seed)
    items = pd.DataFrame((rng.normal(size=(400, 8)) + 2 * rng.normal(size=(400, 1))).round().clip(0, 3)).add_prefix("q")
    table = items.assign(total=items.sum(axis=1), scaled=np.log1p(items.sum(axis=1)), dx=rng.choice(["a", "b"], 400))
    assert items.duplicated().sum() > 50 and len(screened(table, subject=None).cases) == 400


@pytest.mark.parametrize("form", ["P{:03}_{}", "P{:03}{}", "sub-{}_ses-{}", "{1}_P{0:03}"])
def test_visits_under_names_of_their_own_stop_a_study(form):
    rng, first = np.random.default_rng(0), noise()
    later = first.assign(**first.filter(regex=r"^s\d") + rng.normal(0, 4, (PEOPLE, 12)).round())
    names = [form.format(at, visit) for visit in ("12" if "ses" in form else ("BL", "FU")) for at in range(PEOPLE)]
    with pytest.raises(InputError, match="'id' seems to name several recordings of each person"):
        screened(pd.concat([first, later]).assign(id=names))


def test_two_sites_that_number_their_people_alike_pass():
    table = pd.concat([noise(seed=seed).assign(id=lambda rows, at=seed: f"site{at}_" + rows["id"]) for seed in (0, 1)])
    assert len(screened(table).cases) == 2 * PEOPLE


def test_people_with_no_input_are_neither_trained_on_nor_scored(score_model, make_scores, score_options):
    table = make_scores(40, seed=1)
    table.iloc[:3, :5] = np.nan
    assert sum(latentjax.train(table, **score_options).history[0]["subjects"].values()) == 37
    metrics = latentjax.evaluate(score_model, table).metrics
    assert metrics["subjects"]["evaluated"] == 37 and metrics["subjects"]["left_out"]["unreadable"] == 3
    assert metrics["network"] == latentjax.evaluate(score_model, table[3:]).metrics["network"]
    assert latentjax.predict(score_model, table)["p_ill"].isna().tolist() == [True] * 3 + [False] * 37


def test_sites_that_each_hold_one_class_stop_a_study():
    table = noise().assign(site=np.where(ILL, "clinic", "town"))
    with pytest.raises(InputError, match="cannot be told from the site"):
        screened(table)
    assert len(screened(table, trust=("site",)).cases) == PEOPLE


def test_inspect_says_what_would_stop_training():
    assert "Training would stop: The column 'extra'" in str(latentjax.inspect(noise().assign(extra=ILL), label="dx"))


def test_a_student_is_screened_too(score_model, make_scores):
    clinic = make_scores(seed=1)
    with pytest.raises(InputError, match="'span' gives the label away"):
        latentjax.adapt(
            score_model, clinic.assign(span=clinic["span"].where(clinic["group"] == "ill")), ignore="trails"
        )
    with pytest.raises(InputError, match="have the same scores"):
        latentjax.adapt(score_model, pd.concat([clinic, clinic.assign(person=clinic["person"] + "b")]), ignore="trails")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *((name, "have the same scores") for name in ("dup_rows", "ids_007_7", "ids_bl_fu")),
        ("label_copy", "'dx_code' gives"),
        ("label_missingness", "'disease_duration' gives"),
    ],
)
def test_known_leaks_stop_training(shared_data, name, message):
    with pytest.raises(InputError, match=message):
        latentjax.train(shared_data / "cases" / "leaks" / f"{name}.csv", label="dx", subject="id")


@pytest.mark.parametrize("name", ["patienten_nr", "sno_tie", "site_confound"])
def test_tables_of_noise_score_at_chance(shared_data, score_options, name):
    options = score_options | {"label": "dx", "subject": "id", "repeats": 1, "inner_folds": 0}
    result = latentjax.cross_validate(shared_data / "cases" / "leaks" / f"{name}.csv", **options)
    network = result.metrics["network"]
    assert network["auc"]["low"] < 0.5 and network["auc"]["value"] < 0.62
    if name == "site_confound":
        assert (
            min(network["pooled_auc"]["value"], result.metrics["baselines"]["site"]["figures"]["auc"]["value"]) > 0.75
        )
        assert str(result).index("AUC within sites") < str(result).index("AUC, sites pooled")


@pytest.mark.parametrize("heading", ["Code", "study_participant_id"])
def test_visits_with_changing_labels_are_not_taken_for_people(shared_data, heading):
    table = pd.read_csv(shared_data / "tables" / "paquid.csv").rename(columns={"ID": heading})
    table = table.assign(dx=(table["dem"] == 1) & (table["age"] >= table["agedem"])).drop(columns=["dem", "agedem"])
    with pytest.raises(InputError, match=f"--subject '{heading}'"):
        screened(table, subject=None)


def test_every_real_table_of_the_suite_passes_whole(shared_data):
    paths = [*sorted((shared_data / "suite").glob("*.csv")), shared_data / "tables" / "sex_fcon1000.csv"]
    assert len(paths) > 1
    for path in paths:
        assert not screened(path).left_out, path.name
