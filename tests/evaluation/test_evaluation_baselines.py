import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from latentjax.config.evaluation import Folding
from latentjax.config.reading import Reading
from latentjax.config.training import Settings
from latentjax.data.cohort import Case, Cohort, Series
from latentjax.data.splits import Labels, Split
from latentjax.errors import InputError
from latentjax.evaluation import conventional
from latentjax.evaluation.baselines import CONVENTIONAL, case_features, refitting_baselines
from latentjax.evaluation.cross_validation import make_splits
from latentjax.evaluation.metrics import Scorer
from latentjax.evaluation.permutation import shuffle_labels
from latentjax.features.examples import Examples
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.training.study import Study, label_cases

SIZE = 40
ILL = np.arange(SIZE) % 2


def scan_study(changes=None):
    """Synthetic features: `dat` shows the disease and `mri` does not. The last four subjects lack `dat`."""
    rng, cases = np.random.default_rng(0), []
    for at, ill in enumerate(ILL):
        scans = {"mri": (Series("t1 mprage" if ill else "t1 spgr", 2, (256, 256), None),)}
        if at < SIZE - 4:
            scans["dat"] = (Series("dat", 1, (128, 128), None, lambda ill=ill, at=at: 3 - 2 * ill + at / 99),)
        case = Case(f"s{at:02}", "ab"[ill], scans=scans, site="xyz"[at % 3], sex="ffmm"[at % 4], age=60 + at // 2)
        cases.append(dataclasses.replace(case, **(changes or {}).get(at, {})))
    case = np.repeat(np.arange(SIZE), 2)
    examples = Examples(
        {"dat": rng.normal(3 * ILL[:, None], size=(SIZE, 3)), "mri": rng.normal(size=(2 * SIZE, 3))},
        {"dat": np.where(case < SIZE - 4, case, -1)[:, None], "mri": np.arange(2 * SIZE)[:, None]},
        case,
    )
    cohort = Cohort(tuple(cases))
    return Study(
        cohort,
        Reading(),
        Settings(),
        Preprocessor(("dat", "mri"), backbone=object()),
        examples,
        label_cases(cohort, ("a", "b")),
        "b",
    )


def test_each_baseline_finds_its_own_signal_and_no_other(monkeypatch):
    monkeypatch.setattr(conventional, "TREES", 30)
    study = scan_study()
    repeats = make_splits(study, Folding(2, 1))
    with refitting_baselines(study, repeats) as pending:
        tables = {name: wait() for name, wait in pending.items()}
    aucs = {name: Scorer(("a", "b"), "b").figures(table)["auc"]["value"] for name, table in tables.items()}
    for name in (*CONVENTIONAL, "only_dat", "acquisition", "binding_ratio"):
        assert aucs.pop(name) > 0.9
    assert aucs.pop("majority") == pytest.approx(0.5)
    assert set(aucs) == {"only_mri", "age_and_sex", "site"} and max(aucs.values()) < 0.7
    assert len(tables["only_dat"]) == len(tables["binding_ratio"]) == SIZE - 4
    assert tables["random_forest"].query("fold == 1").index.tolist() == repeats[0][0].test.tolist()


def test_features_are_averaged_over_a_cases_images():
    examples = scan_study().examples
    features = case_features(examples)
    np.testing.assert_allclose(features["mri"], examples.features["mri"].reshape(SIZE, 2, 3).mean(axis=1))
    assert np.isnan(features["dat"]).all(axis=1).tolist() == [False] * (SIZE - 4) + [True] * 4


def test_logistic_regression_is_scikit_learns_and_tuning_tames_it_on_noise():
    x, labels = np.random.default_rng(0).normal(size=(SIZE, 50)) * np.arange(1, 51), scan_study().labels
    z, split = StandardScaler().fit(x[:30]).transform(x), Split(np.arange(30), np.arange(30, SIZE))
    expected = LogisticRegression().fit(z[:30], ILL[:30]).predict_proba(z[30:])
    np.testing.assert_allclose(conventional.logistic_regression(x, labels, split, (0,)), expected, atol=2e-3)
    assert conventional.tuned_logistic_regression(x, labels, split, (0,)).std() < expected.std() / 2


@pytest.mark.parametrize("learner", [getattr(conventional, name) for name in CONVENTIONAL])
def test_a_learner_sees_nothing_of_the_other_tested_subjects(learner, monkeypatch):
    monkeypatch.setattr(conventional, "TREES", 10)
    x, labels = np.random.default_rng(0).normal(ILL[:, None], size=(SIZE, 4)), scan_study().labels
    split = Split(np.arange(30), np.arange(30, SIZE))
    before = learner(x, labels, split, (0,))[0]
    x[31:35], x[35:] = 1e6, np.nan
    flipped = labels._replace(codes=np.where(np.arange(SIZE) < 30, ILL, 1 - ILL))
    np.testing.assert_allclose(learner(x, flipped, split, (0,))[0], before)


def test_leaving_a_site_out_also_leaves_out_its_subjects_visits_elsewhere():
    study = scan_study({1: {"subject": "s00", "visit": "2"}})
    (splits,) = make_splits(study, Folding(repeats=1, by_site=True))
    sites, subjects = np.array([case.site for case in study.cohort.cases]), study.labels.subjects
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(SIZE))
    for site, (train, test) in zip("xyz", splits, strict=True):
        assert set(sites[test]) == {site} and site not in sites[train]
        assert not set(subjects[train]) & set(subjects[test])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({3: {"site": None}}, "Fill it in for: s03"),
        ({at: {"site": None} for at in range(SIZE)}, "--site"),
        ({at: {"site": "w"} for at in range(1, SIZE, 2)}, "Site 'w' cannot be left out. Class 'b'"),
    ],
)
def test_sites_that_cannot_be_left_out_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        make_splits(scan_study(changes), Folding(by_site=True))


@pytest.mark.parametrize("changing", [False, True])
def test_labels_are_shuffled_between_whole_subjects_of_one_site(changing):
    subjects = np.repeat(np.arange(SIZE), 1 + np.arange(SIZE) % 3)
    codes, sites = ILL[subjects], subjects < 10
    codes[1], codes[0] = codes[1] ^ changing, -1
    shuffled = shuffle_labels(Labels(codes, subjects, ("a", "b")), np.random.default_rng(0), sites).codes

    def histories(of):
        groups = pd.Series(of).groupby([sites, subjects])
        return sorted((site, sorted(set(own))) for (site, _), own in groups)

    assert histories(shuffled) == histories(codes)
    assert shuffled[0] == -1 and (shuffled != codes).any()
