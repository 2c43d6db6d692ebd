import json
import shutil
from pathlib import Path

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest

import latentjax
from latentjax import InputError
from latentjax.runtime import array_files
from latentjax.runtime.outputs import staged, write_csv
from latentjax.storage.folders import identity

FORMATS = [
    "1/fused",
    "1/student",
    "2/fused",
    "2/student",
    "2/own",
    "3/heads",
    "3/student",
    "4/updated",
    "4/student",
    "5/fused",
]
# Alignment is iterative, and so magnifies the rounding of other hardware.
TOLERANCES = {"3/heads": 0.03}


class Own(nn.Module):
    """The network of `formats/2/own`."""

    @nn.compact
    def __call__(self, x, train=False):
        x = nn.tanh(nn.BatchNorm(use_running_average=not train)(nn.Dense(6)(x)))
        return nn.Dense(2)(x), x


@pytest.fixture(scope="module")
def stored(score_model, tmp_path_factory):
    latentjax.save_model(score_model, folder := tmp_path_factory.mktemp("stored") / "model")
    return folder


def test_a_model_comes_back_whole(stored, score_model):
    assert identity(latentjax.load_model(stored)) == identity(score_model)


@pytest.mark.parametrize("model", FORMATS)
def test_models_of_every_released_format_predict_as_they_did(model):
    """These were trained on synthetic data by the release that brought the format. Never write them again."""
    folder = Path(__file__).parents[1] / "formats" / model
    table = latentjax.predict(latentjax.load_model(folder, module=Own()), folder.parent / "data.csv")
    expected = pd.read_csv(folder.with_suffix(".csv"), keep_default_na=False)
    expected = expected.assign(**{name: pd.to_numeric(expected[name]) for name in expected.filter(like="dat_")})
    pd.testing.assert_frame_equal(
        table[expected.columns], expected, check_dtype=False, atol=TOLERANCES.get(model, 1e-3)
    )


def rewrite(folder, change):
    manifest = json.loads((folder / "model.json").read_text())
    change(manifest)
    (folder / "model.json").write_text(json.dumps(manifest))


def truncate_arrays(folder):
    largest = max((path for path in (folder / "arrays").rglob("*") if path.is_file()), key=lambda p: p.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.json").unlink(), "not a model"),
        (lambda folder: (folder / "model.json").write_text("{"), "damaged"),
        (lambda folder: shutil.rmtree(folder / "arrays"), "damaged"),
        (truncate_arrays, "damaged"),
        (lambda folder: rewrite(folder, lambda stored: stored["model"]["classes"].reverse()), "checksum"),
        (lambda folder: rewrite(folder, lambda stored: stored.update(format=99)), "Upgrade latentjax"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(stored, tmp_path, damage, message):
    damage(shutil.copytree(stored, tmp_path / "model"))
    with pytest.raises(InputError, match=message):
        latentjax.load_model(tmp_path / "model")


def test_a_result_is_written_whole_or_not_at_all_and_never_overwritten(tmp_path):
    with pytest.raises(RuntimeError), staged(tmp_path / "result") as file:
        file.write_text("half")
        raise RuntimeError
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="never overwritten"), staged(tmp_path / "result") as file:
        file.write_text("ours")
        (tmp_path / "result").write_text("written meanwhile")
    assert (tmp_path / "result").read_text() == "written meanwhile"


def test_text_in_a_csv_stays_text_and_numbers_stay_numbers(tmp_path):
    write_csv(pd.DataFrame({"=x": ["=1+1", "@a", "-2+3", "-1", "ok"], "p": -np.arange(5.0)}), tmp_path / "t.csv")
    table = pd.read_csv(tmp_path / "t.csv")
    assert table["'=x"].tolist() == ["'=1+1", "'@a", "'-2+3", "-1", "ok"]
    assert table["p"].tolist() == [0, -1, -2, -3, -4]


@pytest.mark.parametrize("name", ["study [2026]", "a*b?", "50% #1 {x}"])
def test_a_model_opens_whatever_its_folder_is_called(score_model, tmp_path, name):
    latentjax.save_model(score_model, tmp_path / name / name)
    assert identity(latentjax.load_model(tmp_path / name / name)) == identity(score_model)


def test_a_model_that_cannot_be_read_back_is_not_called_written(score_model, tmp_path, monkeypatch):
    monkeypatch.setattr(array_files, "save_tree", lambda folder, arrays: folder.mkdir())
    with pytest.raises(InputError, match="could not be read back"):
        latentjax.save_model(score_model, tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("model", FORMATS)
def test_a_stored_model_keeps_its_identity_when_stored_again_and_in_its_children(model, tmp_path):
    folder = Path(__file__).parents[1] / "formats" / model
    stored = json.loads((folder / "model.json").read_text())["identity"]
    latentjax.save_model(first := latentjax.load_model(folder, module=Own()), tmp_path / "again")
    again = latentjax.load_model(tmp_path / "again", module=Own())
    pd.testing.assert_frame_equal(*(latentjax.predict(each, folder.parent / "data.csv") for each in (again, first)))
    (tmp_path / "notes.json").write_text(json.dumps({"prototypes": again.prototypes.identity, "annotations": {}}))
    child = latentjax.annotate(again, tmp_path / "notes.json")
    assert child.parent == identity(again) == stored != identity(child)


def test_the_path_of_weights_is_not_stored_even_once_they_are_gone(new_phantom, scan_options, tmp_path):
    weights = shutil.copytree(scan_options["weights"], tmp_path / "private")
    model = latentjax.train(new_phantom, **scan_options | {"weights": weights, "inner_folds": 0})
    shutil.rmtree(weights)
    latentjax.save_model(model, tmp_path / "model")
    assert "private" not in (tmp_path / "model" / "model.json").read_text()
