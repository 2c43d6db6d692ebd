"""Fine-tuning, with random weights and synthetic scans."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest

import latentjax
from latentjax.api.inputs import open_study
from latentjax.config.training import Settings, make_settings
from latentjax.diagnosis.fitting import fit
from latentjax.features.extraction import image_at
from latentjax.features.image_stream import ImageStream, draw_warps, warp
from latentjax.models.resnet import ResNet50
from latentjax.runtime import machine
from latentjax.training import fine_tuning, loop
from latentjax.training.checkpoints import Track
from latentjax.training.heads import GridLoss, draw_grids, train_scan_head
from latentjax.training.learners import FineTuningLearner

TUNING = {"fine_tune": 1, "tune_steps": 3, "tune_pairs": (1, 1), "inner_folds": 2, "prototypes": 2}


@pytest.fixture(scope="module")
def study(new_phantom, scan_options):
    return open_study(new_phantom, scan_options | TUNING)


@pytest.fixture(scope="module")
def tuned(study):
    """The model, and for each network its `Trained` with the cases whose images it was shown."""
    shown, networks = set(), []
    images, learn = ImageStream.images, FineTuningLearner.tune

    def watch_images(stream, modality, index, *how):
        shown.update(study.examples.case[np.isin(study.examples.index[modality][:, 0], index)].tolist())
        return images(stream, modality, index, *how)

    def watch_networks(*given):
        networks.append((learn(*given), set(shown)))
        shown.clear()
        return networks[-1][0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ImageStream, "images", watch_images)
        patch.setattr(FineTuningLearner, "tune", watch_networks)
        (fitted,) = fit(study, [study.cases])
    return fitted.finished(study.cohort), networks


def test_each_fold_tunes_its_own_backbone_on_its_own_subjects(study, tuned):
    _, networks = tuned
    digests = {trained.preprocessor.backbone.digest for trained, _ in networks}
    assert len(digests - {study.preprocessor.backbone.digest}) == 3
    for trained, shown in networks:
        assert shown and shown <= set(trained.training_set.cases.tolist())


def test_a_tuned_backbone_never_reads_the_pretrained_features(study, tuned):
    trained, _ = tuned[1][0]
    backbone, (series, position, _) = trained.preprocessor.backbone, study.examples.sources["mri"][3][0][0]
    image = image_at(series.load(), position, triplets=True)[None]
    direct = jax.jit(backbone.module.apply)({"params": backbone.tuned}, image)[0]
    np.testing.assert_allclose(trained.examples.features["mri"][3], direct, atol=1e-4)
    assert np.abs(study.examples.features["mri"][3] - direct).max() > 1e-3


def test_the_loss_on_pixels_is_the_loss_on_their_features(study):
    settings = dataclasses.replace(study.settings, augment=0.0)
    examples, labels, cases = study.examples, study.labels, study.cases
    network = train_scan_head(examples, labels, cases, settings, (0,))
    track, losses = Track(), []
    track.record = losses.extend
    stream = ImageStream(examples.sources, study.preprocessor.triplets)
    backbone = study.preprocessor.backbone
    fine_tuning.fine_tune(network, backbone, examples, stream, labels, cases, settings, (0,), track=track)
    stream.close()

    rng, small = np.random.default_rng((0, 3, 0)), dataclasses.replace(settings, pairs=settings.tune_pairs)
    batch = draw_grids(examples, labels, cases, study.preprocessor.modalities, small, rng, settings.tune_steps)
    loss = jax.jit(GridLoss(network.module, settings.label_smoothing))
    first = jax.tree.map(lambda each: each[0], batch)
    expected = float(loss(network.params, (network.constants, examples.features), first))
    assert losses[0] == pytest.approx(expected, 1e-3 if jax.default_backend() == "cpu" else 2e-2)  # bfloat16


def test_a_tuned_model_carries_its_backbone(tuned, phantom, tmp_path):
    model, _ = tuned
    latentjax.save_model(model, tmp_path / "model")
    loaded = latentjax.load_model(tmp_path / "model", weights=str(tmp_path))
    jax.tree.map(np.testing.assert_array_equal, loaded.preprocessor.backbone.params, model.preprocessor.backbone.tuned)
    pd.testing.assert_frame_equal(latentjax.predict(loaded, phantom), latentjax.predict(model, phantom))


def test_an_update_keeps_the_tuned_backbone(tuned, phantom):
    model, _ = tuned
    assert latentjax.update(model, phantom).model.preprocessor.backbone.digest == model.preprocessor.backbone.digest


def test_a_student_starts_from_the_pretrained_backbone(study, tuned, new_phantom):
    student = latentjax.adapt(tuned[0], new_phantom, inputs="mri", fine_tune=0, inner_folds=0)
    assert student.preprocessor.backbone.digest == study.preprocessor.backbone.digest
    assert len(latentjax.predict(student, new_phantom)) == 10


@pytest.mark.parametrize(("first", "blocks"), [(1, 3 + 4 + 6 + 1), (2, 4 + 6), (3, 6)])
def test_frozen_stages_get_no_backward_pass(first, blocks):
    module, pixels = ResNet50(3), np.zeros((1, 32, 32, 3), np.uint8)
    frozen, tuned = fine_tuning.split_stages(jax.eval_shape(module.init, jax.random.key(0), pixels)["params"], first)

    def convolutions(transform):
        function = transform(lambda tuned, frozen: module.apply({"params": frozen | tuned}, pixels).sum())
        return str(jax.make_jaxpr(function)(tuned, frozen)).count("conv_general_dilated")

    assert len(tuned) == blocks
    assert convolutions(jax.grad) - convolutions(lambda function: function) <= 2 * blocks


def test_accelerators_multiply_in_bfloat16_and_keep_float32_weights(study, monkeypatch):
    backbone, pixels = study.preprocessor.backbone, np.zeros((1, 32, 32, 3), np.uint8)

    def gradient():
        module = fine_tuning.training_module(backbone)
        total = jax.grad(lambda params: module.apply({"params": params}, pixels).sum())
        return jax.make_jaxpr(total)(backbone.params)

    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    assert "bf16" not in str(gradient())
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert "bf16" in str(mixed := gradient())
    assert {value.dtype.name for value in mixed.out_avals} == {"float32"}


def test_a_single_step_is_not_compiled_as_a_loop():
    def program(steps):
        def run(batches):
            return loop.run_steps(lambda state, x: (state, x.sum()), None, batches)

        return str(jax.make_jaxpr(run)(np.ones((steps, 2), np.float32)))

    assert "scan" in program(2) and "scan" not in program(1)


@pytest.mark.parametrize(("flip", "sides"), [(Settings().flip, {True}), (True, {True, False})])
def test_augmentation_keeps_left_and_right_unless_told(flip, sides):
    image = np.zeros((224, 224, 3), np.uint8)
    image[100:124, 40:64] = 255
    warped = [warp(image, affine) for affine in draw_warps(np.random.default_rng(0), (20,), 1.0, flip)]
    assert {bool(one[:, :112].sum() > one[:, 112:].sum()) for one in warped} == sides
    assert all(0.8 < one.sum() / image.sum() < 1.25 and (one != image).any() for one in warped)


def test_a_series_is_decoded_once_and_only_when_drawn(study):
    loads = []
    sources = [
        [[(dataclasses.replace(series, load=lambda series=series: loads.append(series) or series.load()), at, None)]]
        for (((series, at, _),),) in study.examples.sources["mri"]
    ]
    stream, index = ImageStream({"mri": sources}, ["mri"]), np.array([[4], [-1], [2], [4]])
    still = draw_warps(np.random.default_rng(0), (4,), 0.0, False)
    batches = list(machine.ahead(lambda _: stream.images("mri", index, still, np.arange(4)), range(6), 3))
    stream.close()
    assert len(loads) == 2
    for pixels in batches:
        assert not pixels[1].any()
        np.testing.assert_array_equal(pixels[2, 0, 0], image_at(sources[2][0][0][0].load(), 0, triplets=True))


def test_fine_tuning_that_cannot_be_done_is_refused():
    with pytest.raises(latentjax.InputError, match="past --stage=3"):
        make_settings({"fine_tune": 4, "stage": 3}, has_scans=True)
    with pytest.raises(latentjax.InputError, match="has none"):
        make_settings({"fine_tune": 3}, has_scans=False)
