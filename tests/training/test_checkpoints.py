"""Checkpoints, resuming and the training log, on synthetic data. test_devices.py kills a real process."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import jax
import numpy as np
import pandas as pd
import pytest

import latentjax
from experiments import evaluate_checkpoint
from latentjax.api.checkpoints import load_checkpoint
from latentjax.api.inputs import open_study
from latentjax.features import extraction
from latentjax.features.image_stream import ImageStream
from latentjax.runtime.cache import Cache
from latentjax.runtime.outputs import _mark
from latentjax.storage.folders import identity
from latentjax.training import checkpoints, heads, learners

HEAD = "repeat1-fold1-final-head"


@pytest.fixture(scope="module")
def options(scan_options):
    return scan_options | {"inner_folds": 0}


@pytest.fixture(scope="module")
def kept(phantom, options, tmp_path_factory):
    """A finished run, with its checkpoints after 25 steps and 50."""
    out = tmp_path_factory.mktemp("kept") / "model"
    latentjax.train(phantom, out, checkpoint_seconds=0, keep_checkpoints=True, **options)
    return out


@pytest.fixture
def stopped(kept, tmp_path):
    """The place of that run, had it stopped half way."""
    shutil.copytree(f"{kept}.checkpoints", tmp_path / "model.checkpoints")
    shutil.rmtree(tmp_path / "model.checkpoints" / HEAD / "step_50")
    return tmp_path / "model"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def spy(monkeypatch, owner, name, stop_at=None):
    """Lists the calls of a function, and interrupts call number `stop_at`."""
    calls, function = [], getattr(owner, name)

    def counted(*given, **named):
        calls.append(given)
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return function(*given, **named)

    monkeypatch.setattr(owner, name, counted)
    return calls


@contextmanager
def files_of_at_most(size):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_short_run_writes_a_log_and_no_checkpoint(phantom, options, kept, tmp_path, monkeypatch):
    writes = spy(monkeypatch, checkpoints.KeptRun, "_write")
    model = latentjax.train(phantom, tmp_path / "model", checkpoint_seconds=3600, **options)
    assert not writes
    assert names(tmp_path) == ["model"]
    assert identity(model) == identity(latentjax.load_model(kept))
    log = pd.read_csv(tmp_path / "model" / "training_log.csv")
    assert set(log.network) == {HEAD}
    assert log.step.tolist() == list(range(1, 51))
    assert log.loss.tail(5).mean() < log.loss.head(5).mean()


def test_a_resumed_run_takes_only_the_missing_steps(phantom, options, kept, stopped, monkeypatch):
    draws = spy(monkeypatch, heads, "draw_grids")
    (stopped.parent / f".partial-{_mark(stopped)}.abcd1234").mkdir()
    model = latentjax.train(phantom, stopped, resume=True, **options)
    assert len(draws) == 1
    assert identity(model) == identity(latentjax.load_model(kept))
    assert (stopped / "training_log.csv").read_text() == (kept / "training_log.csv").read_text()
    assert names(stopped.parent) == ["model"]


def test_another_run_is_not_resumed(phantom, options, stopped, tmp_path):
    with pytest.raises(latentjax.InputError, match="Add --resume"):
        latentjax.train(phantom, stopped, **options)
    with pytest.raises(latentjax.InputError, match="had --seed=0"):
        latentjax.train(phantom, stopped, resume=True, seed=1, **options)
    with pytest.raises(latentjax.InputError, match="had the command train"):
        latentjax.cross_validate(phantom, stopped, resume=True, **options)
    moved = shutil.copytree(phantom, tmp_path / "moved")
    first, second, *_ = sorted(moved.glob("*/*/dat/001.png"))
    swapped = first.read_bytes(), second.read_bytes()
    second.write_bytes(swapped[0])
    first.write_bytes(swapped[1])
    with pytest.raises(latentjax.InputError, match="had other data"):
        latentjax.train(moved, stopped, resume=True, **options)
    assert names(tmp_path / "model.checkpoints" / HEAD) == ["step_25"]


def test_a_folder_of_that_name_which_is_not_ours_is_left_alone(phantom, options, tmp_path):
    (tmp_path / "model.checkpoints" / "thesis").mkdir(parents=True)
    with pytest.raises(latentjax.InputError, match="not a run's checkpoints"):
        latentjax.train(phantom, tmp_path / "model", resume=True, **options)
    assert names(tmp_path / "model.checkpoints") == ["thesis"]


def test_a_full_disk_is_reported_and_spares_the_last_checkpoint(phantom, options, kept, stopped, caplog):
    with pytest.raises(latentjax.InputError, match=r"no room .*step_50"), files_of_at_most(30_000):
        latentjax.train(phantom, stopped, resume=True, checkpoint_seconds=0, **options)
    assert not any(record.exc_info for record in caplog.records)
    assert names(stopped.parent / "model.checkpoints" / HEAD) == ["step_25"]
    model = latentjax.train(phantom, stopped, resume=True, **options)
    assert identity(model) == identity(latentjax.load_model(kept))


def test_no_room_for_decoded_images_is_reported(new_phantom, options):
    study = open_study(new_phantom, options)
    stream = ImageStream(study.examples.sources, ["mri"])
    with pytest.raises(latentjax.InputError, match="no room"), files_of_at_most(30_000), closing(stream):
        stream.images("mri", np.zeros((1, 1), int), np.zeros((1, 2, 3)), np.zeros(1, int))


def test_divergence_is_reported_and_spares_the_last_checkpoint(phantom, options, tmp_path, monkeypatch):
    draw, calls = heads.draw_grids, []

    def second_is_spoilt(*given):
        calls.append(batch := draw(*given))
        batch.rows["weight"][-1] *= np.nan if len(calls) == 2 else 1
        return batch

    monkeypatch.setattr(heads, "draw_grids", second_is_spoilt)
    with pytest.raises(latentjax.InputError, match=r"not finite\. Lower --learning_rate"):
        latentjax.train(phantom, tmp_path / "model", checkpoint_seconds=0, **options)
    (last,) = (tmp_path / "model.checkpoints" / HEAD).iterdir()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(checkpoints.read_checkpoint(last)))


def test_a_damaged_checkpoint_is_named(phantom, options, stopped):
    (stopped.parent / "model.checkpoints" / HEAD / "step_25" / "_METADATA").write_text("{")
    with pytest.raises(latentjax.InputError, match="step_25 is damaged"):
        latentjax.train(phantom, stopped, resume=True, **options)


def test_any_checkpoint_becomes_a_model(phantom, new_phantom, kept, random_weights):
    folder = kept.with_name("model.checkpoints") / HEAD
    early, late = (load_checkpoint(folder / step, phantom, random_weights) for step in names(folder))
    jax.tree.map(np.testing.assert_array_equal, late.network.variables, latentjax.load_model(kept).network.variables)
    stored = checkpoints.read_checkpoint(folder / "step_25").params
    jax.tree.map(np.testing.assert_array_equal, early.network.params, stored)
    assert len(latentjax.evaluate(early, new_phantom, baselines=False).predictions) == 10
    with pytest.raises(latentjax.InputError, match="other data"):
        load_checkpoint(folder / "step_25", new_phantom, random_weights)
    with pytest.raises(latentjax.InputError, match="not a checkpoint"):
        load_checkpoint(kept, phantom, random_weights)


def test_cross_validation_goes_on_where_it_stopped(make_scores, score_options, tmp_path, monkeypatch, capsys):
    make_scores().to_csv(data := tmp_path / "scores.csv", index=False)
    options = score_options | {"folds": 2, "repeats": 2, "inner_folds": 0, "baselines": False}
    expected = latentjax.cross_validate(data, **options)
    spy(monkeypatch, learners, "train_ensembles", stop_at=2)
    with pytest.raises(KeyboardInterrupt):
        latentjax.cross_validate(data, tmp_path / "out", checkpoint_seconds=0, **options)

    (checkpoint,) = tmp_path.glob("out.checkpoints/repeat1-fold2-final-scores/step_150")
    evaluate_checkpoint.run(str(checkpoint), str(data))
    fold = expected.predictions.query("repeat == 1 and fold == 2")
    assert f"accuracy{(fold.label == fold.predicted).mean():16.2f}" in capsys.readouterr().out

    with pytest.raises(latentjax.InputError, match="had --folds=2"):
        latentjax.cross_validate(data, tmp_path / "out", resume=True, **options | {"folds": 3})
    saves = spy(monkeypatch, checkpoints.KeptRun, "keep")
    resumed = latentjax.cross_validate(data, tmp_path / "out", resume=True, **options)
    assert {name[:7] for _, name, *_ in saves} == {"repeat2"}
    pd.testing.assert_frame_equal(resumed.predictions, expected.predictions)


@pytest.mark.parametrize("stop_at", [2, 3, 4], ids=["between_autoencoders", "after_pretraining", "with_labels"])
def test_autoencoders_go_on_from_any_step(make_scores, score_options, tmp_path, monkeypatch, stop_at):
    options = score_options | {"inner_folds": 0, "checkpoint_seconds": 0, "sae_steps": 1000}
    whole = latentjax.train(make_scores(), tmp_path / "whole", **options)
    saves = spy(monkeypatch, checkpoints.KeptRun, "keep", stop_at)
    with pytest.raises(KeyboardInterrupt):
        latentjax.train(make_scores(), tmp_path / "model", **options)
    assert identity(latentjax.train(make_scores(), tmp_path / "model", resume=True, **options)) == identity(whole)
    assert [step for _, _, step, _ in saves] == sorted([*(steps := [25, 50, 550, 1050]), steps[stop_at - 1]])
    log, expected = (pd.read_csv(tmp_path / name / "training_log.csv") for name in ("model", "whole"))
    pd.testing.assert_frame_equal(log, expected)
    assert log.step.tolist() == list(range(1, 1051)) and log.loss.iloc[-1] < log.loss[50]


def test_extraction_goes_on_where_it_stopped(scan_model, new_phantom, tmp_path, monkeypatch):
    monkeypatch.setenv("LATENTJAX_CACHE", str(tmp_path))
    monkeypatch.setattr(extraction.machine, "ahead", lambda work, items, threads: map(work, items))
    monkeypatch.setattr(extraction, "ACCELERATOR_BATCH", extraction.CPU_BATCH)
    batches = spy(monkeypatch, extraction, "extract", stop_at=2)
    with pytest.raises(KeyboardInterrupt):
        latentjax.predict(scan_model, new_phantom)
    latentjax.predict(scan_model, new_phantom)
    assert len(batches) == 6 + 1  # Three for each modality, and the one that was interrupted.


def test_runs_can_share_the_feature_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LATENTJAX_CACHE", str(tmp_path))
    cache, values = Cache("features", (), np.dtype("<f4")), np.arange(50_000, dtype=np.float32)
    cache.put("abcd", values)

    def write_and_read(_):
        cache.put("abcd", values)
        np.testing.assert_array_equal(cache.get("abcd"), values)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_and_read, range(100)))
    with pytest.raises(latentjax.InputError, match="LATENTJAX_CACHE"), files_of_at_most(30_000):
        cache.put("abcd", values + 1)
    np.testing.assert_array_equal(cache.get("abcd"), values)
    (file,) = tmp_path.glob("features/*/*/*")
    file.write_bytes(file.read_bytes()[:-4])
    assert cache.get("abcd") is None
