import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import adjusted_rand_score

import latentjax
from latentjax import InputError
from latentjax.api.inputs import open_study
from latentjax.cli.main import main
from latentjax.data.phantom import write_phantom
from latentjax.storage.folders import identity


def test_prototypes_recover_the_planted_stages_from_two_labels(tmp_path):
    planted = write_phantom(tmp_path / "scans", 10, seed=5, mri_slices=3)
    model = latentjax.train(tmp_path / "scans", inner_folds=0)
    patients = latentjax.predict(model, tmp_path / "scans").merge(planted).query("label == 'patient'")
    rng, groups, found = np.random.default_rng(0), patients["group"], patients["prototype"]
    chance = [adjusted_rand_score(rng.permutation(groups), found) for _ in range(200)]
    assert adjusted_rand_score(groups, found) > max(0.3, *chance)


def test_every_class_has_a_prototype_and_every_exemplar_is_one_person(scan_model, phantom, scan_options):
    cards, examples = scan_model.prototypes.cards, open_study(phantom, scan_options).examples
    assert {card.label for card in cards} == {"control", "patient"}
    assert sum(card.share for card in cards) == pytest.approx(1)
    real = examples.inputs(np.arange(len(examples.case)))
    for at in range(len(cards)):
        same = [
            (real[name].values == batch.values[at]).all(axis=(1, 2))
            for name, batch in scan_model.prototypes.exemplars.items()
        ]
        assert np.all(same, axis=0).sum() == 1


def test_the_seed_fixes_the_model(scan_model, phantom, scan_options):
    assert identity(latentjax.train(phantom, **scan_options)) == identity(scan_model)
    other = latentjax.train(phantom, **scan_options, seed=1)
    assert not np.allclose(other.network.params["output"]["kernel"], scan_model.network.params["output"]["kernel"])


def test_a_moved_model_predicts_the_same_in_a_new_process(scan_model, new_phantom, random_weights, tmp_path):
    latentjax.save_model(scan_model, tmp_path / "here")
    shutil.move(tmp_path / "here", tmp_path / "there")
    flags = ["--model=there", f"--data={new_phantom}", "--out=p.csv", f"--weights={random_weights}"]
    subprocess.run([sys.executable, "-m", "latentjax", "predict", *flags], cwd=tmp_path, check=True)
    latentjax.predict(scan_model, new_phantom, tmp_path / "q.csv")
    assert (tmp_path / "p.csv").read_bytes() == (tmp_path / "q.csv").read_bytes()


def test_a_stored_model_names_no_subject_and_no_path(scan_model, phantom, random_weights, tmp_path):
    latentjax.save_model(scan_model, tmp_path / "model")
    for file in (path for path in (tmp_path / "model").rglob("*") if path.is_file()):
        for secret in ("phantom00", str(phantom.parent), random_weights, str(tmp_path)):
            assert secret.encode() not in file.read_bytes(), file


def test_a_prediction_does_not_depend_on_the_others(scan_model, new_phantom):
    everyone = latentjax.predict(scan_model, new_phantom).set_index("subject")
    alone = latentjax.predict(scan_model, new_phantom / "patient" / "new009").set_index("subject")
    pd.testing.assert_frame_equal(alone, everyone.loc[["new009"], alone.columns], check_exact=True)


def test_nobody_is_dropped_in_silence(scan_model, new_phantom, tmp_path):
    data = shutil.copytree(new_phantom, tmp_path / "scans")
    shutil.rmtree(data / "control" / "new001" / "dat")
    for file in (data / "control" / "new002").rglob("*.png"):
        file.unlink()
    table = latentjax.predict(scan_model, data).set_index("subject")
    assert table.loc["new001", "missing"] == "dat"
    assert 0 < table.loc["new001", "p_patient"] < 1
    assert table.loc["new002", "refer"] and pd.isna(table.loc["new002", "predicted"])


def test_training_subjects_are_known_by_their_pixels_and_not_their_names(scan_model, phantom, new_phantom, tmp_path):
    data = shutil.copytree(new_phantom, tmp_path / "scans")
    (data / "control" / "new001").rename(data / "control" / "phantom001")
    assert len(latentjax.evaluate(scan_model, data).predictions) == 10
    with pytest.raises(InputError, match="phantom001"):
        latentjax.evaluate(scan_model, data, same_cohort=True)
    (data / "patient" / "renamed" / "dat").mkdir(parents=True)
    Image.open(phantom / "patient/phantom003/dat/001.png").save(data / "patient/renamed/dat/7.png", compress_level=1)
    with pytest.raises(InputError, match=r"trained on 1 of these subjects \(renamed\)"):
        latentjax.evaluate(scan_model, data)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda data: (file := data / "control/phantom001/mri/002.png").write_bytes(file.read_bytes()[:900]),
            "002.png",
        ),
        (lambda data: shutil.rmtree(data / "control"), "single class"),
        (lambda data: [shutil.rmtree(data), data.mkdir()], "scans"),
        (lambda data: [shutil.rmtree(dat) for dat in data.glob("control/*/dat")], "give the label away"),
    ],
)
def test_bad_scans_get_one_message_and_leave_nothing(phantom, random_weights, tmp_path, capsys, damage, message):
    damage(shutil.copytree(phantom, tmp_path / "scans"))
    flags = [f"--data={tmp_path}/scans", f"--out={tmp_path}/model", f"--weights={random_weights}", "--stage=1"]
    assert main(["train", *flags]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["scans"]


def test_inspect_lists_what_is_used_and_left_out(new_phantom, tmp_path):
    data = shutil.copytree(new_phantom, tmp_path / "scans")
    shutil.copy(data / "control/new001/mri/001.png", data / "control/new001/mri/Survey_001.png")
    text = str(latentjax.inspect(data, tmp_path / "out"))
    assert "10 subjects (SYNTHETIC)" in text and "mri: 30 slices in 10 series" in text and "Survey" in text
    assert pd.read_csv(tmp_path / "out" / "used.csv")["slices"].sum() == 40
    assert list((tmp_path / "out").glob("*.png"))


def test_the_parkinsons_launch_gives_the_papers_tables(phantom, random_weights, tmp_path):
    from experiments.parkinsons import COMMAND

    flags = ["--flagfile=experiments/parkinsons.flags", f"--data={phantom}", f"--out={tmp_path}/out"]
    small = [f"--weights={random_weights}", "--stage=1", "--pooling=mean,max", "--dense=16", "--steps=25"]
    assert COMMAND.launch("parkinsons", [*flags, *small, "--inner_folds=0"]) == 0
    heads, shares, counts = (pd.read_csv(tmp_path / "out" / f"table_{number}.csv") for number in (1, 2, 3))
    assert heads["head"].tolist() == ["cnn", "cnn_rnn"]
    assert shares["share"].sum() == pytest.approx(1, abs=0.01)
    assert counts["label"].value_counts().to_dict() == {"patient": 4, "control": 2}
    assert Image.open(tmp_path / "out" / "figure_2.png").width > 500
    history = json.loads((tmp_path / "out" / "cnn_rnn" / "model.json").read_text())["model"]["history"]
    assert history[0]["subjects"] == {"control": 6, "patient": 8}
