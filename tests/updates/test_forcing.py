import dataclasses
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import latentjax
from latentjax.cli.commands import COMMANDS
from latentjax.diagnosis.prototypes import Annotation
from latentjax.models.autoencoders import BinEncoding, Ensemble
from latentjax.models.batches import SCORES, Input
from latentjax.models.fusion import Fusion
from latentjax.models.gram import apply_change, dense_gram, held_directions, no_change, visible_layers
from latentjax.models.network import Network
from latentjax.models.scan_head import ScanHead
from latentjax.storage.folders import identity

FEATURES = ["recall", "naming", "fluency", "span", "trails"]


@pytest.fixture(scope="module")
def fusion():
    """A random network with every kind of layer: plain, called at each step, and stacked by member."""
    rng = np.random.default_rng(0)
    scans, scores = ScanHead(("dat", "mri"), 3, (12,), (9,)), Ensemble(((10, 6),), 2, 3)
    shapes = {"dat": (1, 7), "mri": (2, 11), SCORES: (1, 4)}

    def draw(*shape):
        return rng.normal(size=shape).astype(np.float32) / 2

    def batch(size):
        return {name: Input(draw(size, *shape), np.ones(size, np.float32)) for name, shape in shapes.items()}

    of_scans = jax.tree.map(lambda leaf: draw(*leaf.shape), jax.eval_shape(scans.init, jax.random.key(0), batch(1)))
    layers = {"encoder_0": (12, 10), "encoder_1": (10, 6), "output": (6, 3)}
    stack = {name: {"kernel": draw(2, *shape), "bias": draw(2, shape[1])} for name, shape in layers.items()}
    encoding = BinEncoding(draw(4, 2) - 1, np.full((4, 2), 0.5, np.float32), draw(4, 3), draw(4, 3))
    constants = {
        "parts_0": jax.tree.map(np.abs, of_scans["constants"]),
        "parts_1": {"encoding_0": encoding._asdict(), "weights": np.float32([0.3, 0.7])},
        "trust": np.float32([1, 2]),
        "latent_scale": np.float32([2, 1]),
    }
    params = {"parts_0": of_scans["params"], "parts_1": {"group_0": stack}}
    return Network(Fusion((scans, scores)), params, constants), batch


def zero_change(network, batch):
    return no_change(network.params, visible_layers(network, batch(2)))


def after(network, change, held):
    return dataclasses.replace(network, params=apply_change(network.params, change, held))


@pytest.mark.parametrize("group", [1, 8], ids=["by_products", "by_gradients"])
@pytest.mark.usefixtures("full_precision")
def test_gram_matches_the_explicit_jacobian(fusion, group):
    network, batch = fusion
    inputs, held, zero = batch(4 * group), held_directions(network, batch(2)), zero_change(network, batch)

    def values(change):
        logits, latent = after(network, change, held)(inputs)
        return (logits[:, 0] + jnp.sum(latent**2, axis=1)).reshape(4, group).mean(axis=1)

    gram, jacobian = jax.jit(lambda: (dense_gram(lambda: values(zero), held), jax.jacrev(values)(zero)))()
    rows = np.hstack([np.float64(block).reshape(4, -1) for block in jax.tree.leaves(jacobian)])
    np.testing.assert_allclose(gram, rows @ rows.T, rtol=1e-4, atol=1e-5 * gram.max())


@pytest.mark.usefixtures("full_precision")
def test_no_change_however_large_moves_what_is_held(fusion):
    network, batch = fusion
    exemplars, rng = batch(2), np.random.default_rng(1)
    both = jax.tree.map(lambda *parts: np.concatenate(parts), exemplars, batch(2))
    held, zero = held_directions(network, exemplars), zero_change(network, batch)
    latents = jax.jit(lambda change: after(network, change, held)(both).latent)
    change = jax.tree.map(lambda layer: rng.normal(size=layer.shape).astype(np.float32), zero)
    moved = np.linalg.norm(latents(change) - latents(zero), axis=1)
    assert moved[:2].max() < 1e-4 and moved[2:].min() > 0.1


def from_another_site(make_scores, people, seed):
    """People whose illness shows in `span` and barely in the scores that the model relies on."""
    table = make_scores(people, seed, effect=0.3)
    return table.assign(span=table["span"] + np.where(table["group"] == "ill", 1.5, -1.5))


@jax.default_matmul_precision("highest")
def exemplar_latents(model):
    return np.asarray(jax.jit(model.network.__call__)(model.prototypes.exemplars).latent)


def test_forcing_gives_each_new_subject_their_label_and_keeps_the_old(score_model, make_scores, tmp_path, capsys):
    cards = [dataclasses.replace(card, annotation=Annotation("mild")) for card in score_model.prototypes.cards]
    model = dataclasses.replace(score_model, prototypes=dataclasses.replace(score_model.prototypes, cards=tuple(cards)))
    latentjax.save_model(model, tmp_path / "model")
    old, new, unseen = make_scores(), *(from_another_site(make_scores, *each) for each in ((20, 1), (200, 2)))
    old.to_csv(tmp_path / "old_data.csv", index=False)
    new.to_csv(tmp_path / "data.csv", index=False)
    paths = {"model": "model", "data": "data.csv", "old_data": "old_data.csv", "out": "child", "changes": "rows.csv"}
    assert (
        COMMANDS["update"].launch(
            "update", ["--force_labels"] + [f"--{flag}={tmp_path / name}" for flag, name in paths.items()]
        )
        == 0
    )
    child = latentjax.load_model(tmp_path / "child")

    def right(model, table):
        return (latentjax.predict(model, table)["predicted"] == table["group"]).mean()

    assert right(model, new) < 0.8 and right(child, new) == 1
    assert right(child, unseen) > right(model, unseen) + 0.05
    before, now = (latentjax.predict(each, old) for each in (model, child))
    assert now["prototype"].equals(before["prototype"]) and set(now["annotation"]) == {"mild"}
    assert set(now["calibration"]) == {"stale"}
    assert child.parent == identity(model) == identity(latentjax.load_model(tmp_path / "model"))

    text = (tmp_path / "child" / "update.json").read_text()
    record = json.loads(text)
    assert record["new"]["right_before"] == 20 * right(model, new) and record["new"]["right"] == 20
    assert record["old"]["changed_diagnosis"] == (now["predicted"] != before["predicted"]).sum()
    assert record["annotations_valid"] and record["weight_change"]["relative"] > 0
    assert "p1-0" not in text + (tmp_path / "child" / "model.json").read_text()
    assert list(pd.read_csv(tmp_path / "rows.csv")["subject"]) == [*new["person"], *old["person"]]
    assert "20 of 20" in capsys.readouterr().out
    with pytest.raises(latentjax.InputError, match="was trained on 20"):
        latentjax.evaluate(child, new)


def test_ten_updates_in_a_row_leave_the_exemplars_where_they_were(score_model, make_scores):
    model, old = score_model, make_scores()
    for seed in range(1, 11):
        new = from_another_site(make_scores, 4, seed)
        model = latentjax.update(model, new, old_data=old, steps=10).model
        old = pd.concat([old, new], ignore_index=True)
    first, last = (latentjax.predict(each, old) for each in (score_model, model))
    assert (last["predicted"] == old["group"])[60:].all() and not (first["predicted"] == old["group"])[60:].all()
    assert last["prototype"][:60].equals(first["prototype"][:60])
    np.testing.assert_allclose(exemplar_latents(model), score_model.prototypes.latents, atol=1e-4)


def test_the_papers_form_says_that_latents_moved(score_model, make_scores):
    new = from_another_site(make_scores, 20, 1)
    model, record, _ = latentjax.update(score_model, new, old_data=make_scores(), preset="paper")
    centroids = model.prototypes.centroids
    gap = min(np.linalg.norm(one - other) for at, one in enumerate(centroids) for other in centroids[:at])
    drifts = np.linalg.norm(exemplar_latents(model) - exemplar_latents(score_model), axis=1) / gap
    np.testing.assert_allclose([one["drift"] for one in record["exemplars"]], drifts, rtol=1e-3)
    assert drifts.max() > 0.01 and not record["annotations_valid"] and record["new"]["right"] == 20
    with pytest.raises(latentjax.InputError, match="from where it was annotated"):
        latentjax.update(model, new, old_data=make_scores(), steps=1, learning_rate=0)


def test_scans_without_old_data(scan_model, new_phantom, tmp_path):
    # The label of one person is turned round, so that there is something to learn.
    folders = sorted(new_phantom.glob("*/*"))
    for folder in folders:
        label = folders[-1].parent.name if folder == folders[0] else folder.parent.name
        shutil.copytree(folder, tmp_path / label / folder.name)
    model, record, _ = latentjax.update(scan_model, tmp_path, force_labels=True)
    table = latentjax.predict(model, tmp_path)
    assert (table["predicted"] == table["label"]).all() and record["new"]["right_before"] < 10
    assert record["old"] is None and "old subjects" in record["not_checked"][0]
    np.testing.assert_allclose(exemplar_latents(model), scan_model.prototypes.latents, atol=1e-4)

    shutil.copytree(folders[0], tmp_path / folders[0].parent.name / "twin")
    with pytest.raises(latentjax.InputError, match=f"(?=.*'twin')(?=.*'{folders[0].name}')The same inputs"):
        latentjax.update(scan_model, tmp_path, force_labels=True)


@pytest.mark.parametrize(("nudge", "cause"), [(0, "The same inputs"), (1e-6, "could not all be learnt")])
def test_a_conflict_is_named_and_nothing_is_written(score_model, make_scores, tmp_path, nudge, cause):
    old, new = make_scores(), from_another_site(make_scores, 6, 1)
    twin = old.iloc[[latentjax.predict(score_model, old)["p_ill"][1::2].idxmax()]]
    copy = (twin[FEATURES] + nudge).assign(person="copy", group="well")
    with pytest.raises(latentjax.InputError, match=cause) as refusal:
        latentjax.update(score_model, pd.concat([new, copy]), tmp_path / "child", old_data=old, steps=10)
    assert f"new subject 'copy' (well) against old subject '{twin['person'].item()}' (ill)" in str(refusal.value)
    assert not any(tmp_path.iterdir())


def test_bad_input_is_refused(score_model, make_scores):
    new = make_scores(4, 1)
    for table, options, message in [
        (new.assign(group=["ill", None, "ill", "well"]), {}, r"have none \(p1-001\)"),
        (new.assign(group="other"), {}, "not one of the model's classes"),
        (new, {"hold": "nothing"}, "--hold must be latents or outputs"),
        (new, {"margin": 0}, "--margin must be a number from"),
        (new, {"margin": 1, "force_labels": False}, "for forcing labels"),
        (make_scores(5001, 1), {"force_labels": True}, "at most 5,000 new subjects"),
    ]:
        with pytest.raises(latentjax.InputError, match=message):
            latentjax.update(score_model, table, **options)
