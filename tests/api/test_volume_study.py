import shutil
from dataclasses import replace

import jax
import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import latentjax
from experiments.altered_heads import turned
from latentjax.alignment import cohorts
from latentjax.alignment.phantom import Head, generate_head, save_head, write_heads
from latentjax.alignment.pictures import SIDES, from_mosaics, mosaics, on_grid, planes_of
from latentjax.alignment.template import peak_of, template
from latentjax.diagnosis.pictures import telling_places
from latentjax.storage.folders import identity


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    """Generated people with MRI and DaT: 20 to train on, and 6 others."""
    folder = tmp_path_factory.mktemp("heads")
    write_heads(folder / "old", 10, 0)
    write_heads(folder / "new", 3, 1)
    return folder


@pytest.fixture(scope="module")
def model(heads, scan_options):
    return latentjax.train(heads / "old", **scan_options)


@pytest.fixture
def spoilt(heads, tmp_path):
    """Copies a folder, with noise for some of its scans."""

    def spoil(name, pattern):
        folder = shutil.copytree(heads / name, tmp_path / name)
        for at, path in enumerate(folder.glob(f"*/{pattern}/scan.nii")):
            noise = np.random.default_rng(at).random((64, 76, 64), np.float32)
            nibabel.save(nibabel.Nifti1Image(noise, np.diag([3, 3, 3, 1.0])), path)
        return folder

    return spoil


def test_a_stored_model_records_its_path_and_diagnoses_new_people(model, heads, tmp_path, random_weights):
    latentjax.save_model(model, tmp_path / "model")
    again = latentjax.load_model(tmp_path / "model", random_weights)
    assert identity(again) == identity(model)
    assert (again.preprocessor.aligned, again.preprocessor.striatal) == (("dat", "mri"), ("dat",))
    table = latentjax.predict(again, heads / "new", page=tmp_path / "page.html")
    pd.testing.assert_frame_equal(table, latentjax.predict(model, heads / "new"))
    assert (table["predicted"] == table["label"]).mean() > 0.8
    putamen = table.groupby("label")["dat_putamen_left"].mean()
    assert putamen["patient"] < putamen["control"]


def test_a_prediction_does_not_depend_on_who_else_is_there_or_on_the_cache(model, heads, tmp_path, monkeypatch):
    monkeypatch.setenv("LATENTJAX_CACHE", str(tmp_path / "one"))
    together = latentjax.predict(model, heads / "new").set_index("subject")
    monkeypatch.setenv("LATENTJAX_CACHE", str(tmp_path / "other"))
    alone = latentjax.predict(model, heads / "new" / "patient" / "head1-004").set_index("subject")
    pd.testing.assert_frame_equal(alone, together.loc[alone.index, alone.columns], check_exact=True)
    monkeypatch.setattr(cohorts, "align", None)
    shutil.copytree(heads / "new" / "patient" / "head1-004", tmp_path / "renamed")
    assert latentjax.predict(model, tmp_path / "renamed")["p_patient"].item() == alone["p_patient"].item()


def test_cards_show_the_planted_places_with_the_right_side_marked(model):
    places = telling_places(model)
    assert np.linalg.norm(np.subtract((abs(places["mri"][0]), *places["mri"][1:]), (26, -18, -17))) < 10
    assert np.linalg.norm(np.subtract((abs(places["dat"][0]), *places["dat"][1:]), (25, 0, 2))) < 18
    right_half = np.uint8(100) * (template().places[template().brain][:, 0] > 0)
    for axis in (1, 2):
        views = planes_of(on_grid(right_half, template().brain), axis)
        assert SIDES[axis] == "RL" and views[..., :48].any() and not views[..., 48:].any()
    assert model.prototypes.images["mri"].shape == (4, template().brain.sum())


def test_a_failed_alignment_is_named_and_referred_and_counts_against_the_method(model, spoilt, caplog):
    folder = spoilt("new", "head1-001/*")
    shutil.copy(folder / "control/head1-001/mri/scan.nii", folder / "control/head1-003/mri")
    table = latentjax.predict(model, folder).set_index("subject")
    assert table.loc[["head1-001", "head1-003"], "refer_reason"].str.contains("mri is not aligned").all()
    assert table["predicted"].isna().tolist() == [True] + [False] * 5 and "head1-003" in caplog.text
    assert latentjax.evaluate(model, folder).metrics["network"]["accuracy"]["value"] <= 5 / 6 + 1e-9


def test_pictures_and_cut_volumes_are_referred_by_a_model_of_whole_brains(model, heads, phantom, tmp_path):
    assert latentjax.predict(model, phantom)["refer_reason"].str.contains("not a whole volume").all()
    folder = shutil.copytree(heads / "new" / "control" / "head1-001", tmp_path / "cut")
    nibabel.save(nibabel.load(folder / "mri/scan.nii").slicer[:, :, 25:], folder / "mri/scan.nii.gz")
    (folder / "mri/scan.nii").unlink()
    assert "lacks a part of the brain" in latentjax.predict(model, folder)["refer_reason"].item()


def test_cross_validation_keeps_a_failure_among_the_tested(spoilt, scan_options):
    result = latentjax.cross_validate(spoilt("old", "head0-001/*"), repeats=1, folds=2, **scan_options)
    assert result.metrics["subjects"]["unanswered"] == 1 and len(result.predictions) == 20
    assert result.metrics["baselines"]["binding_ratio"]["figures"]["auc"]["value"] > 0.85
    assert {"aligned_voxels", "outside_brain", "only_mri", "only_dat"} <= set(result.metrics["baselines"])


def test_a_mark_on_the_scalp_is_found_by_the_shortcut_baseline_and_not_by_the_network(tmp_path, scan_options):
    for at in range(30):
        head = generate_head(np.random.default_rng((2, at)))
        mark = at % 2 * (np.linalg.norm(abs(head.places) - (82, 20, 20), axis=-1) < 9) * (abs(head.places[..., 0]) > 80)
        save_head(head._replace(volume=head.volume + 300 * mark), tmp_path / "ab"[at % 2] / f"s{at}/mri/scan.nii")
    metrics = latentjax.cross_validate(tmp_path, repeats=1, **scan_options).metrics
    assert metrics["baselines"]["outside_brain"]["figures"]["auc"]["value"] > 0.95
    assert metrics["network"]["auc"]["value"] < 0.75
    assert any("skull and scalp" in text for text in metrics["cautions"])


def test_inspect_scores_and_draws_each_alignment(spoilt, tmp_path):
    found = latentjax.inspect(spoilt("new", "head1-002/mri"), tmp_path / "out")
    assert found.used["alignment_score"].min() > 0.6 and found.used["putamen_left"].notna().sum() == 6
    assert found.left_out["what"].tolist() == ["mri of head1-002 (scan)"]
    sheet = np.asarray(Image.open(tmp_path / "out" / "mri_alignment_001.png"))
    assert (sheet == (255, 120, 0)).all(axis=-1).sum() > 18 * 300


def test_volumes_that_are_not_brains_and_those_that_ask_for_it_take_the_slice_path(spoilt, heads, caplog):
    assert latentjax.inspect(spoilt("new", "*/mri")).cohort.aligned == ("dat",) and "as slices" in caplog.text
    assert latentjax.inspect(heads / "new", align=False).cohort.aligned == ()
    assert latentjax.inspect(heads / "new", slice_range="0.3,0.7").cohort.aligned == ("dat",)


def test_the_paper_preset_neither_aligns_nor_pools(heads, scan_options):
    options = scan_options | {"preset": "paper", "head": "cnn", "inputs": "dat", "inner_folds": 0, "steps": 5}
    preprocessor = latentjax.train(heads / "new", **options).preprocessor
    assert not preprocessor.aligned and not preprocessor.pooled


def test_the_same_head_in_another_pose_is_one_person(heads, model, tmp_path):
    folder = shutil.copytree(heads / "new", tmp_path / "new")
    image = nibabel.load(heads / "old/control/head0-001/mri/scan.nii")
    head = turned(Head(image.get_fdata(), image.affine, np.eye(4)), np.random.default_rng(0))
    save_head(head, folder / "control/other/mri/scan.nii")
    with pytest.raises(latentjax.InputError, match="trained on 1 of"):
        latentjax.evaluate(model, folder)


def test_an_update_learns_a_surprising_label_and_holds_the_exemplars(model, heads, tmp_path):
    new = shutil.copytree(heads / "new", tmp_path / "new")
    (new / "control/head1-003").rename(new / "patient/head1-003")
    record = latentjax.update(model, new, old_data=heads / "old", force_labels=True).record
    assert record["new"]["right_before"] < record["new"]["right"] == 6 and record["annotations_valid"]
    assert max(one["drift"] for one in record["exemplars"]) < 0.01


def test_a_student_on_mri_answers_with_the_teachers_prototypes(model, heads):
    student = latentjax.adapt(model, heads / "old", inputs="mri")
    table = latentjax.predict(student, heads / "new")
    assert student.prototypes.identity == model.prototypes.identity and student.preprocessor.aligned == ("mri",)
    assert (table["prototype_label"] == table["label"]).mean() > 0.8 and "dat_putamen_left" not in table


@pytest.mark.parametrize(
    "options", [{"head": "cnn_rnn", "recurrent": 8}, {"fine_tune": 1, "tune_steps": 2, "tune_pairs": "1,1"}]
)
def test_the_gru_and_fine_tuning_work_on_the_aligned_stack(heads, scan_options, options):
    model = latentjax.train(heads / "old", inputs="mri", inner_folds=0, **scan_options, **options)
    assert model.prototypes.exemplars["mri"].values.shape[1:] == ((4, 512) if "head" in options else (1, 4 * 512))
    assert latentjax.evaluate(model, heads / "new").metrics["network"]["auc"]["value"] > 0.85


def test_a_modality_that_only_one_of_each_class_has_is_borne(heads, scan_options, tmp_path):
    folder = shutil.copytree(heads / "old", tmp_path / "old")
    for place in folder.glob("*/*/dat"):
        if place.parent.name not in ("head0-001", "head0-002"):
            shutil.rmtree(place)
    for seed in range(3):
        table = latentjax.predict(latentjax.train(folder, inner_folds=2, seed=seed, **scan_options), heads / "old")
        assert table.loc[:1, "p_patient"].notna().any() and np.isfinite(table["dat_putamen_left"]).all()


def test_the_maps_peak_at_the_planted_place_and_follow_the_weights(model, heads, tmp_path):
    def off_by(image):
        peak = np.unravel_index(image.get_fdata().argmax(), image.shape)
        x, y, z = nibabel.affines.apply_affine(image.affine, peak)
        return np.linalg.norm(np.subtract((abs(x), y, z), (26, -18, -17)))

    found = latentjax.explain(model, heads / "new", tmp_path / "out")
    image = nibabel.load(tmp_path / "out" / "mri_map.nii.gz")
    assert image.header.get_sform(coded=True)[1] == 4 and off_by(image) < 10
    assert set(found.attributions["input"]) == {"mri", "dat"}
    assert (tmp_path / "out" / "explanation.html").read_text("utf-8").count('class="heat"') == 3 * 2 * (6 + 1)
    rng = np.random.default_rng(0)
    shuffled = jax.tree.map(lambda leaf: rng.permutation(leaf.ravel()).reshape(leaf.shape), model.network.params)
    other = latentjax.explain(replace(model, network=replace(model.network, params=shuffled)), heads / "new")
    assert np.corrcoef(other.maps["mri"].get_fdata().ravel(), image.get_fdata().ravel())[0, 1] < 0.5


def test_an_amount_on_a_mosaic_goes_back_to_where_the_mosaic_showed_it():
    for place in [(-30, 20, -4), (22, -60, 32)]:
        spot = np.uint8(255) * (np.linalg.norm(template().places[template().brain] - place, axis=1) < 4)
        shown = mosaics(spot)[..., 1].astype(np.float32)
        back = from_mosaics(shown)
        assert np.linalg.norm(np.subtract(peak_of(back), place)) <= 4
        assert back.sum() == pytest.approx(shown.sum(), rel=0.1)


def test_cards_name_the_ratios_that_set_them_apart(model):
    named = [trait.input for card in model.prototypes.cards for trait in card.traits]
    assert any(name.startswith("dat_putamen") for name in named)
