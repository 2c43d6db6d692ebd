import dataclasses

import numpy as np
import pandas as pd
import pytest

from latentjax import InputError
from latentjax.config.training import Settings
from latentjax.data.cohort import Case, Cohort, Series
from latentjax.data.splits import Labels, stratified_folds
from latentjax.features import extraction
from latentjax.features.backbones import pretrained
from latentjax.features.examples import Examples, Source
from latentjax.features.sampling import draw_by_class
from latentjax.features.scaling import feature_relevance, modality_relevance
from latentjax.features.score_encoding import fit_encoding
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.inputs.scans import Scans, features_of
from latentjax.inputs.scores import columns_of
from latentjax.models.autoencoders import encode


def series(slices, seed):
    pixels = np.random.default_rng(seed).integers(256, size=(slices, 224, 224, 1), dtype=np.uint8)
    return Series("scan", slices, (224, 224), lambda: pixels)


@pytest.fixture
def preprocessor(random_weights, tmp_path, monkeypatch):
    monkeypatch.setenv("LATENTJAX_CACHE", str(tmp_path))
    backbone = pretrained(Settings(weights=random_weights, stage=1))
    return Preprocessor(("dat", "mri"), ("mri",), 2, backbone)


@pytest.fixture
def encoded(monkeypatch):
    """Every image that reaches the backbone."""
    images, call = [], extraction.extract
    monkeypatch.setattr(extraction, "extract", lambda self, some: images.extend(some) or call(self, some))
    return images


def test_windows_stay_in_one_series_and_pairs_in_one_subject(preprocessor):
    first = Case("a", scans={"mri": (series(5, 0), series(3, 1)), "dat": (series(2, 2),)})
    examples = preprocessor(Cohort((first, Case("b", scans={"dat": (series(1, 3),)}))))
    pairs = {(tuple(mri), *dat) for mri, dat in zip(examples.index["mri"], examples.index["dat"], strict=True)}
    assert pairs == {(mri, dat) for mri in ((0, 1), (1, 2), (3, 3)) for dat in (0, 1)} | {((-1, -1), 2)}
    assert examples.case.tolist() == [0] * 6 + [1]
    assert examples.weights(np.arange(2), np.array(["a", "b"])).tolist() == pytest.approx([1 / 6] * 6 + [1])


def test_each_distinct_image_is_encoded_once_and_a_damaged_entry_again(preprocessor, encoded, tmp_path):
    cohort = Cohort(tuple(Case(name, scans={"dat": (series(2, 0),)}) for name in "ab"))
    first = preprocessor(cohort).features["dat"]
    assert len(encoded) == 2
    np.testing.assert_array_equal(first[:2], first[2:])
    entry = next(path for path in (tmp_path / "features").rglob("*") if path.is_file())
    entry.write_bytes(entry.read_bytes()[:-4])
    np.testing.assert_array_equal(preprocessor(cohort).features["dat"], first)
    assert len(encoded) == 3


def test_other_weights_never_read_these_features(preprocessor):
    cohort = Cohort((Case("a", scans={"dat": (series(1, 0),)}),))
    preprocessor(cohort)
    other = dataclasses.replace(preprocessor, backbone=dataclasses.replace(preprocessor.backbone, digest="other"))
    with pytest.raises(InputError, match="other weights"):
        other(cohort)


def test_pairing_keeps_to_the_class_and_the_training_set_and_weighs_subjects_alike():
    case = np.repeat(np.arange(6), [1, 1, 50, 1, 1, 1])
    examples = Examples({}, {"mri": np.arange(len(case))[:, None]}, case)
    labels = Labels(np.arange(6) % 2, np.arange(6), ("a", "b"))
    drawn = case[draw_by_class(np.random.default_rng(0), examples, labels, np.arange(4), "mri", 1000)[..., 0]]
    assert np.bincount(drawn[:, 0]).tolist() == pytest.approx([500, 0, 500], abs=1)
    assert set(drawn[:, 1]) == {1, 3}


@pytest.mark.parametrize("seed", range(20))
def test_folds_part_the_subjects_and_hold_every_class(seed):
    rng = np.random.default_rng(seed)
    subjects = np.concatenate([np.arange(15), rng.integers(15, 60, 100)]).astype(str).astype(object)
    codes = np.concatenate([np.arange(15) % 3, rng.choice([-1, 0, 1], 100)])
    folds = stratified_folds(Labels(codes, subjects, ("a", "b", "c")), np.arange(115), 5, (seed,))
    assert sorted(np.concatenate([fold.test for fold in folds])) == np.flatnonzero(codes >= 0).tolist()
    for train, test in folds:
        assert not set(subjects[train]) & set(subjects[test])
        assert set(codes[test]) == {0, 1, 2}


def test_a_class_too_small_for_the_folds_is_named():
    labels = Labels(np.array([0] * 9 + [1] * 2), np.arange(11), ("common", "rare"))
    with pytest.raises(InputError, match="'rare' has 2 subject"):
        stratified_folds(labels, np.arange(11), 3, (0,))


def test_one_bin_is_a_z_score_with_the_mean_imputed():
    scores = np.random.default_rng(0).normal(1e4, 7, (40, 3)).astype("f4")
    scores[:5, 0], scores[:, 2] = np.nan, 3
    encoded = np.asarray(encode(scores, fit_encoding(scores, np.ones(40), np.array([0, 1])))).reshape(40, 3, 2)
    wide = scores[:, :2].astype(float)
    z = np.nan_to_num((wide - np.nanmean(wide, axis=0)) / np.nanstd(wide, axis=0))
    np.testing.assert_allclose(encoded[:, :2, 0], z, atol=1e-4)
    np.testing.assert_allclose(encoded[:, 0, 1], np.isnan(scores[:, 0]) - 5 / 40)
    assert not encoded[:, 2].any()


def test_bins_start_at_weighted_quantiles():
    rng = np.random.default_rng(0)
    scores, weights = rng.exponential(size=(101, 2)).astype("f4"), rng.random(101)
    expected = np.quantile(scores, [0, 0.25, 0.5, 0.75], axis=0, weights=weights, method="inverted_cdf")
    np.testing.assert_array_equal(fit_encoding(scores, weights, np.linspace(0, 1, 5)).start, expected.T)


def test_categories_are_matched_by_name_in_any_case():
    preprocessor = Preprocessor(columns=columns_of(pd.DataFrame({"hand": ["Left", "right"], "age": [60.0, 70.0]})))
    new = pd.DataFrame({"age": [1.0, 2.0, 3.0], "hand": ["RIGHT", None, "both"]})
    items = preprocessor(Cohort(tuple(Case(str(at), rows=(at,)) for at in range(3)), new)).features["scores"]
    np.testing.assert_array_equal(items, [[1, 0, 1], [2, np.nan, np.nan], [3, -1000, -1000]])


def test_relevance_finds_the_telling_feature_and_modality():
    rng, codes = np.random.default_rng(0), np.arange(80) % 2
    telling, noise = rng.normal(size=(2, 80, 200))
    telling[:, :20] += 2 * codes[:, None] - 1
    factors = feature_relevance(telling, codes, np.ones(80))
    assert factors[:20].min() > factors[20:].max()
    weights = modality_relevance([telling, noise], codes)
    assert weights[0] > 2 * weights[1]
    np.testing.assert_allclose(modality_relevance([noise, telling], codes), weights[::-1])


def test_a_case_is_the_mean_of_its_known_scores():
    scores = pd.DataFrame({"a": [1.0, 5.0, 3.0], "b": [np.nan, np.nan, 4.0]})
    examples = Preprocessor(columns=columns_of(scores))(Cohort((Case("x", rows=(0, 2)), Case("y", rows=(1,))), scores))
    np.testing.assert_array_equal(examples.inputs(np.arange(2))["scores"].values[:, 0], [[2, 4], [5, np.nan]])


@pytest.mark.parametrize(("window", "by_hand"), [(1, [10 / 6]), (2, [1 / 3, 9 / 4]), (3, [0, 1, 7 / 3])])
def test_pooling_takes_the_mean_of_each_stretch_of_all_the_stacks(window, by_hand):
    stacks = [
        [Source(None, at, np.array([value])) for at, value in enumerate(each)] for each in ([0.0, 1, 2, 3, 4], [0.0])
    ]
    kind = Scans("mri", True, window, None, pooled=True)
    items, windows = kind.arranged(stacks)
    np.testing.assert_allclose([features_of(items[at])[0] for at in windows[0]], by_hand)
    assert len(windows) == 1
