"""What the functions accept beside files, on synthetic data."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import latentjax
from latentjax import InputError
from latentjax.config.reading import Reading
from latentjax.config.training import Settings


@pytest.fixture(scope="module")
def grid(score_options):
    return {name: value for name, value in score_options.items() if name not in ("label", "subject")}


def embeddings(people, seed, effect=1.5):
    """Three rows for each person, which share that person's own offset."""
    rng, ill = np.random.default_rng(seed), np.arange(people) % 2
    values = rng.normal(size=(people, 1, 5)) + effect * ill[:, None, None] + rng.normal(size=(people, 3, 5)) / 3
    return values, ill


def test_rows_with_groups_are_one_subject_each(grid):
    (values, ill), order = embeddings(60, 0), np.random.default_rng(0).permutation(180)
    rows, labels, groups = values.reshape(180, 5)[order], ill.repeat(3)[order], np.arange(60).repeat(3)[order]
    result = latentjax.cross_validate(rows, label=labels, groups=groups, folds=np.int64(3), repeats=1, **grid)
    table = result.predictions.astype({"subject": int, "label": int})
    assert sorted(table["subject"]) == list(range(60)) and (table["label"] == table["subject"] % 2).all()
    assert result.metrics["positive"] == "1" and result.metrics["network"]["auc"]["value"] > 0.85


def test_arrays_go_through_the_workflow_and_keep_their_order(grid):
    (old, known), (new, ill) = embeddings(60, 0), embeddings(30, 1)
    model = latentjax.train(old, label=known, **grid)
    table = latentjax.predict(model, new)
    assert (table["predicted"].astype(int) == ill).mean() > 0.85
    np.testing.assert_allclose(latentjax.predict(model, new.mean(axis=1))["p_1"], table["p_1"], atol=1e-4)
    assert latentjax.evaluate(model, (new, ill.astype(float))).metrics["subjects"]["evaluated"] == 30
    with pytest.raises(InputError, match="was trained on"):
        latentjax.evaluate(model, old, label=known)
    assert latentjax.update(model, new, label=ill, old_data=(old, known), steps=10).record["annotations_valid"]
    student = latentjax.adapt(model, new, label=ill, inputs=["1/5", "2/5"])
    assert len(latentjax.predict(student, old)) == 60
    with pytest.raises(InputError, match="arrays of 4 features"):
        latentjax.predict(model, new[..., :4])


def test_options_take_numpy_values_and_the_command_lines_lists():
    expected = Settings(seed=3, dense=(8, 4), noise=(0.5,), layers=("8-4", "6"))
    assert Settings(seed=np.int32(3), dense="8, 4", noise=np.float32(0.5), layers=["8-4", 6]) == expected
    assert Settings(dense=np.array([8, 4])).dense == (8, 4)
    assert Settings(positive=np.True_).positive == "True"
    assert Reading(ignore='a,"b, c"', label=3) == Reading(ignore=["a", "b, c"], label="3")


X, Y = np.random.default_rng(0).normal(size=(8, 2)), np.arange(8) % 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: latentjax.train(None), "data must be"),
        (lambda: latentjax.train({"a": [1]}), "data must be"),
        (lambda: latentjax.train(X), "no labels"),
        (lambda: latentjax.train(X[0], label=Y), "shape"),
        (lambda: latentjax.train([["a"]], label=[1]), "must hold numbers"),
        (lambda: latentjax.train(X * np.inf, label=Y), "infinite"),
        (lambda: latentjax.train(X, label=Y[:3]), "each of its 8 rows"),
        (lambda: latentjax.train(X, label="group"), "each of its 8 rows"),
        (lambda: latentjax.train(X, label=Y, groups=[None] * 8), "names nobody"),
        (lambda: latentjax.train(X, label=Y, groups=np.arange(8) // 2), "several labels"),
        (lambda: latentjax.train(X, label=Y, subject="id"), "does not go with an array"),
        (lambda: latentjax.train(pd.DataFrame(X), groups=Y), "goes with an array"),
        (lambda: latentjax.train(pd.DataFrame(X), label=Y), "--label must be text"),
        (lambda: latentjax.train(X, 3, label=Y), "A path is needed"),
        (lambda: latentjax.train(X, label=Y, seed=1.5), "--seed must be"),
        (lambda: latentjax.train(X, label=Y, seed=None), "--seed must be"),
        (lambda: latentjax.train(X, label=Y, bins=()), "at least one"),
        (lambda: latentjax.train(X, label=Y, noise=float("nan")), "--noise must be"),
        (lambda: latentjax.cross_validate(X, label=Y, folds="many"), "--folds must be"),
        (lambda: latentjax.predict(None, X), "A path is needed"),
        (lambda: latentjax.save_model("model", "out"), "needs a Model"),
        (lambda: latentjax.subtypes(X, X), "A path is needed"),
    ],
)
def test_anything_else_is_an_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_an_estimator_leaves_the_configuration_of_jax_alone():
    code = (
        "import jax, numpy as np, latentjax; model = latentjax.StackedAutoencoderFeatures(pretrain_steps=1);"
        "before = dict(jax.config.values); model.fit(np.eye(4)); assert jax.config.values == before"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
