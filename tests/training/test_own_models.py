"""A user's own module, optimiser, learner and backbone, none of which needs an edit to the package. Synthetic data."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from flax.traverse_util import flatten_dict

import latentjax
from latentjax import FlaxLearner, InputError
from latentjax.storage.folders import identity
from latentjax.training import checkpoints

COLUMNS = {"label": "group", "subject": "person", "prototypes": 4}


class Normed(nn.Module):
    widths: list
    activation: object = nn.gelu

    @nn.compact
    def __call__(self, x):
        for width in self.widths:
            x = self.activation(nn.LayerNorm()(nn.Dense(width)(x)))
        return nn.Dense(2)(x), x


class Plain(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = jnp.tanh(nn.Dense(8, use_bias=False)(nn.relu(nn.Dense(24)(x))))
        return nn.Dense(2)(x), x


class Stateful(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        x = nn.BatchNorm(use_running_average=not train)(nn.Dense(24)(x) + 5)
        x = jnp.tanh(nn.Dense(8)(nn.Dropout(0.2, deterministic=not train)(nn.relu(x))))
        return nn.Dense(2)(x), x


class Tied(nn.Module):
    """It uses a kernel outside its layer, so the fast Gram matrix would be wrong."""

    @nn.compact
    def __call__(self, x):
        layer = nn.Dense(24)
        x = jnp.tanh(layer(jnp.tanh(layer(x)) @ layer.variables["params"]["kernel"].T))
        return nn.Dense(2)(x), x[:, :8]


class Scanned(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.RNN(nn.GRUCell(8))(nn.Dense(24)(x).reshape(len(x), 2, 12))[:, -1]
        return nn.Dense(2)(x), x


LION = FlaxLearner(Normed([24, 8]), optax.lion(3e-3), steps=np.int64(50))


def assert_the_update_holds(model, new, old):
    assert latentjax.update(model, new, old_data=old).record["annotations_valid"]
    child, record, _ = latentjax.update(model, new, old_data=old, force_labels=True)
    assert record["new"]["right_before"] < record["new"]["right"] == record["new"]["subjects"]
    assert record["annotations_valid"]
    (before, after), taught = (latentjax.predict(each, old) for each in (model, child)), latentjax.predict(child, new)
    assert after["prototype"].equals(before["prototype"]) and (taught["predicted"] == taught["label"]).all()
    assert (after["predicted"] == after["label"])[before["predicted"] == before["label"]].all()
    centroids = model.prototypes.centroids
    gap = min(np.linalg.norm(one - other) for at, one in enumerate(centroids) for other in centroids[:at])
    with jax.default_matmul_precision("highest"):
        latents = child.network(model.prototypes.exemplars).latent
    assert np.linalg.norm(latents - model.prototypes.latents, axis=1).max() < 0.01 * gap
    was, now = (flatten_dict(each.network.params) for each in (model, child))
    assert [path for path in was if np.array_equal(was[path], now[path])] == []
    return child


def shifted(make_scores):
    table = make_scores(12, 1, effect=0.3)
    return table.assign(span=table["span"] + np.where(table["group"] == "ill", 1.5, -1.5))


def test_dense_and_layer_norm_with_lion_go_through_the_whole_workflow(make_scores, tmp_path):
    old, test = make_scores(), make_scores(100, 2)
    result = latentjax.cross_validate(
        old, tmp_path / "cv", learner=LION, folds=3, repeats=1, baselines=False, **COLUMNS
    )
    assert result.metrics["network"]["auc"]["value"] > 0.85
    report = (tmp_path / "cv" / "report.html").read_text(encoding="utf-8")
    assert "FlaxLearner" in report and "autoencoders" not in report

    model = latentjax.train(old, tmp_path / "model", learner=LION, **COLUMNS)
    assert pd.read_csv(tmp_path / "model" / "training_log.csv").step.max() == 50
    opened = latentjax.load_model(tmp_path / "model", module=Normed([24, 8]))
    pd.testing.assert_frame_equal(latentjax.predict(opened, test), latentjax.predict(model, test))
    for module, message in (((), "own module, Normed"), (Plain(), "same fields"), (Normed([24, 8], nn.tanh), "same")):
        with pytest.raises(InputError, match=message):
            latentjax.load_model(tmp_path / "model", module=module)

    notes = tmp_path / "notes.json"
    notes.write_text(f'{{"prototypes": "{model.prototypes.identity}", "annotations": {{"1": {{"name": "mild"}}}}}}')
    child = assert_the_update_holds(latentjax.annotate(opened, notes), shifted(make_scores), old)

    own = FlaxLearner(Plain(), optax.adam(1e-2), steps=50)
    student = latentjax.adapt(child, make_scores(seed=3), tmp_path / "student", inputs="recall,naming", learner=own)
    assert student.history[-1]["inherited"]
    student = latentjax.load_model(tmp_path / "student", module=[Plain(), LION.module])
    evaluation = latentjax.evaluate(student, test)
    assert evaluation.metrics["network"]["auc"]["value"] > 0.85 and "mild" in set(evaluation.predictions["annotation"])


@pytest.mark.parametrize("module", [Plain(), Stateful(), Tied(), Scanned()], ids=lambda module: type(module).__name__)
def test_an_update_moves_every_weight_of_any_module(module, make_scores, tmp_path):
    learner = FlaxLearner(module, optax.adam(5e-3), steps=50)
    latentjax.train(make_scores(), tmp_path / "model", learner=learner, inner_folds=0, **COLUMNS)
    model = latentjax.load_model(tmp_path / "model", module=module)
    assert latentjax.evaluate(model, make_scores(100, 2)).metrics["network"]["accuracy"]["value"] > 0.8
    assert_the_update_holds(model, shifted(make_scores), make_scores())


@pytest.mark.parametrize(
    "optimizer",
    [optax.sgd(0.1), optax.lbfgs(), optax.noisy_sgd(0.1, 1e-4, key=0), optax.contrib.schedule_free_adamw(0.02)],
    ids=["sgd", "lbfgs", "noisy_sgd", "schedule_free"],
)
def test_any_optimiser_trains_and_resumes(optimizer, make_scores, tmp_path, monkeypatch):
    options = COLUMNS | {"learner": FlaxLearner(Plain(), optimizer, 50, 512), "inner_folds": 0, "checkpoint_seconds": 0}
    latentjax.train(make_scores(), tmp_path / "model", keep_checkpoints=True, **options)
    whole = latentjax.load_model(tmp_path / "model", module=Plain())
    assert latentjax.evaluate(whole, make_scores(100, 2)).metrics["network"]["auc"]["value"] > 0.8

    keep = checkpoints.KeptRun.keep
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(checkpoints.KeptRun, "keep", lambda run, name, step, state: keep(run, name, step, state) or 1 / 0)
        latentjax.train(make_scores(), tmp_path / "again", **options)
    other = options | {"learner": FlaxLearner(Plain(), optax.sgd(0.2), 50, 512)}
    with pytest.raises(InputError, match="other learner"):
        latentjax.train(make_scores(), tmp_path / "again", resume=True, **other)
    assert identity(latentjax.train(make_scores(), tmp_path / "again", resume=True, **options)) == identity(whole)
    step = next(tmp_path.glob("model.checkpoints/*/step_50"))
    assert identity(latentjax.load_checkpoint(step, make_scores(), learner=options["learner"])) == identity(whole)


@dataclasses.dataclass
class Thumbnails:
    identity: str = "thumbnails 7 x 7"
    width = 49

    def __call__(self, images):
        return images.reshape(-1, 7, 32, 7, 32, 3).mean(axis=(2, 4, 5)).reshape(-1, 49)


def test_a_student_and_its_teacher_may_have_one_module_and_keep_their_own_weights(make_scores, tmp_path):
    teacher, test = latentjax.train(make_scores(), learner=LION, **COLUMNS), make_scores(50, 2)
    student = latentjax.adapt(teacher, make_scores(seed=1), tmp_path / "student", inputs="recall,span", learner=LION)
    opened = latentjax.load_model(tmp_path / "student", module=LION.module)
    pd.testing.assert_frame_equal(latentjax.predict(opened, test), latentjax.predict(student, test))


def test_an_own_backbone_and_module_on_scans(phantom, new_phantom, tmp_path):
    latentjax.train(phantom, tmp_path / "model", backbone=Thumbnails(), learner=LION, prototypes=2)
    for backbone in (None, Thumbnails("others")):
        with pytest.raises(InputError, match="thumbnails 7 x 7"):
            latentjax.load_model(tmp_path / "model", module=LION.module, backbone=backbone)
    model = latentjax.load_model(tmp_path / "model", module=LION.module, backbone=Thumbnails())
    latentjax.evaluate(model, new_phantom, tmp_path / "test")
    assert "ResNet" not in (tmp_path / "test" / "report.html").read_text(encoding="utf-8")
    child = assert_the_update_holds(model, new_phantom, phantom)
    student = latentjax.adapt(child, phantom, inputs="mri", learner=LION)
    assert student.prototypes.identity == model.prototypes.identity and len(latentjax.predict(student, phantom)) == 20


class Linear(nn.Module):
    @nn.compact
    def __call__(self, inputs):
        scores = jnp.nan_to_num(inputs["scores"].values[:, 0])
        return nn.Dense(2, name="output")(scores), scores


class ClassMeans(latentjax.Learner):
    """The nearest class mean, with no gradient descent at all."""

    def fit(self, study, training_set):
        scores, codes = study.examples.features["scores"][training_set.cases], study.labels.codes[training_set.cases]
        means = np.stack([scores[codes == code].mean(axis=0) for code in (0, 1)], axis=1)
        return latentjax.Network(Linear(), {"output": {"kernel": means, "bias": -(means**2).sum(axis=0) / 2}})


def test_a_learner_is_one_class(make_scores, tmp_path):
    result = latentjax.cross_validate(make_scores(), learner=ClassMeans(), repeats=1, baselines=False, **COLUMNS)
    assert result.metrics["network"]["auc"]["value"] > 0.9
    latentjax.train(make_scores(), tmp_path / "model", learner=ClassMeans(), **COLUMNS)
    model = latentjax.load_model(tmp_path / "model", module=Linear())
    assert latentjax.evaluate(model, make_scores(100, 2)).metrics["network"]["auc"]["value"] > 0.9


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"learner": FlaxLearner(Plain, optax.sgd(0.1))}, "an instance"),
        (lambda: {"learner": FlaxLearner(Plain(), optax.sgd)}, "an optimiser"),
        (lambda: {"learner": FlaxLearner(Plain(), optax.sgd(0.1), steps=0)}, "steps must be"),
        (lambda: {"learner": FlaxLearner(nn.Dense(2), optax.sgd(0.1))}, r"\(logits, latent\)"),
        (lambda: {"learner": FlaxLearner(latentjax.Stack((4,), 3), optax.sgd(0.1))}, "3 logits"),
        (lambda: {"learner": FlaxLearner(Normed([4], nn.relu), optax.sgd(np.inf))}, "diverged"),
        (lambda: {"learner": Plain()}, "learner must be"),
        (lambda: {"learner": LION, "steps": 10}, "built-in learners"),
        (lambda: {"backbone": 3}, "backbone must be"),
        (lambda: {"backbone": "vgg"}, "resnet50 or dinov2"),
    ],
)
def test_mistakes_are_named(make, message, make_scores):
    with pytest.raises(InputError, match=message):
        latentjax.train(make_scores(), **COLUMNS, **make())
