import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from latentjax import InputError
from latentjax.config.reading import Reading
from latentjax.config.training import DEFAULT_WEIGHTS, Settings
from latentjax.data.phantom import write_phantom
from latentjax.data.scans.folders import read_folder
from latentjax.features.backbones import pretrained
from latentjax.features.extraction import extract
from latentjax.features.weights import load_resnet, locate_weights
from latentjax.models import winograd
from latentjax.models.batches import Input
from latentjax.models.layers import dropout, initial_params
from latentjax.models.resnet import ResNet50
from latentjax.models.scan_head import GRU, ScanHead


def relative_error(ours, theirs):
    return np.abs(ours - theirs).max() / np.abs(theirs).max()


def test_pretrained_features_match_pytorch(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    write_phantom(tmp_path / "scans", 1, 0)
    dat = read_folder(tmp_path / "scans", Reading()).cases[0].scans["dat"][0].load()[0]
    pixels = np.stack([dat, np.random.default_rng(0).integers(256, size=dat.shape, dtype=np.uint8)])
    x = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        reference = transformers.ResNetModel.from_pretrained(DEFAULT_WEIGHTS).eval()(
            torch.tensor(x, dtype=torch.float32).permute(0, 3, 1, 2), output_hidden_states=True
        )
    third = reference.hidden_states[3].numpy()
    expected = {
        (4, ("mean",)): reference.pooler_output.flatten(1).numpy(),
        (3, ("mean", "max")): np.hstack([third.mean(axis=(2, 3)), third.max(axis=(2, 3))]),
    }
    for (stage, pooling), theirs in expected.items():
        backbone = pretrained(Settings(stage=stage, pooling=pooling))
        for image, features in zip(pixels, theirs, strict=True):
            assert relative_error(extract(backbone, [image])[0], features) < 1e-4


def test_bfloat16_stays_close_to_float32(random_weights):
    params = load_resnet(random_weights, 1)
    pixels = np.random.default_rng(0).integers(256, size=(1, 32, 32, 3), dtype=np.uint8)
    modules = ResNet50(1), ResNet50(1, dtype=jnp.bfloat16)
    exact, rough = (jax.jit(module.apply)(module.frozen_variables(params), pixels) for module in modules)
    assert 0 < relative_error(np.asarray(rough), np.asarray(exact)) < 0.02


@pytest.mark.parametrize("size", [(8, 8), (7, 10)])
@pytest.mark.usefixtures("full_precision")
def test_winograd_equals_the_sum_over_the_window(size):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(2, *size, 5)).astype("f4"), rng.normal(size=(3, 3, 5, 4)).astype("f4")
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    ours = jax.jit(winograd.convolve)(x, winograd.transform_kernel(kernel))
    assert relative_error(np.asarray(ours), np.einsum("bhwcij,ijco->bhwo", windows, kernel)) < 1e-5


@pytest.mark.usefixtures("full_precision")
def test_gru_matches_pytorch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    reference, x = torch.nn.GRU(7, 5, batch_first=True), torch.randn(3, 4, 7)
    state = {name: value.numpy() for name, value in reference.state_dict().items()}
    params = {
        ours: {"kernel": state[f"weight_{theirs}_l0"].T, "bias": state[f"bias_{theirs}_l0"]}
        for ours, theirs in (("input", "ih"), ("state", "hh"))
    }
    ours = jax.jit(GRU(5).apply)({"params": params}, x.numpy())
    np.testing.assert_allclose(ours, reference(x)[0].detach(), atol=1e-5)


@pytest.mark.usefixtures("full_precision")
def test_a_grid_gives_what_its_pairs_give_one_by_one():
    rng, head = np.random.default_rng(0), ScanHead(("dat", "mri"), 2, (8,), (4,))
    grid = {
        "mri": Input(rng.normal(size=(3, 1, 2, 6)).astype("f4"), np.array([[1], [0], [1]], "f4")),
        "dat": Input(rng.normal(size=(1, 4, 1, 6)).astype("f4"), np.ones((1, 4), "f4")),
    }
    pairs = jax.tree.map(lambda x: np.broadcast_to(x, (3, 4, *x.shape[2:])).reshape(12, *x.shape[2:]), grid)
    shapes = jax.eval_shape(head.init, jax.random.key(0), pairs)
    constants = {name: np.ones(leaf.shape, "f4") for name, leaf in shapes["constants"].items()}
    variables = {"params": initial_params(shapes["params"], rng), "constants": constants}
    for together, apart in zip(*(jax.jit(head.apply)(variables, x) for x in (grid, pairs)), strict=True):
        np.testing.assert_allclose(np.reshape(together, apart.shape), apart, atol=1e-6)


def test_dropout_drops_its_rate_independently_and_keeps_the_mean():
    seeds = np.random.default_rng(0).integers(2**32, size=2000, dtype=np.uint32)
    x = np.asarray(jax.jit(dropout)(np.ones((2000, 50), "f4"), seeds, 0.3))
    assert (x == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert x.mean() == pytest.approx(1, abs=0.01)
    assert np.abs(np.corrcoef(x.T) - np.eye(50)).max() < 0.1


def test_bad_weights_are_refused_and_never_replaced(random_weights, tmp_path):
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        load_resnet(str(tmp_path), 1)
    with pytest.raises(InputError, match="no folder"):
        load_resnet(str(tmp_path / "absent"), 1)
    with pytest.raises(InputError, match="does not hold"):
        load_resnet(random_weights, 2)
    (tmp_path / "model.safetensors").write_bytes(b"<html>")
    with pytest.raises(InputError, match="does not hold"):
        load_resnet(str(tmp_path), 1)
    narrow = {name: value[:8] for name, value in load_file(f"{random_weights}/model.safetensors").items()}
    save_file(narrow, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="another network"):
        load_resnet(str(tmp_path), 1)


def test_an_images_features_do_not_depend_on_its_place_in_the_batch():
    backbone = pretrained(Settings())
    images = list(np.random.default_rng(0).integers(256, size=(4, 224, 224, 3), dtype=np.uint8))
    np.testing.assert_array_equal(extract(backbone, images), [extract(backbone, [image])[0] for image in images])


def test_resnet_101_is_not_taken_for_resnet_50(random_weights, tmp_path):
    tensors = load_file(f"{random_weights}/model.safetensors")
    save_file(tensors | {"layer3.6.conv1.weight": np.zeros((256, 1024, 1, 1), "f4")}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="more blocks"):
        load_resnet(str(tmp_path), 1)


def test_weights_that_change_under_one_path_are_read_again(random_weights, tmp_path):
    tensors, digests = load_file(f"{random_weights}/model.safetensors"), set()
    for factor in (1, 2):
        save_file({name: factor * value for name, value in tensors.items()}, tmp_path / "model.safetensors")
        digests.add(pretrained(Settings(weights=tmp_path, stage=1)).digest)
    assert len(digests) == 2


def test_the_default_weights_are_those_of_one_revision(monkeypatch):
    import huggingface_hub

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *given, revision: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *given, revision: revision)
    assert re.fullmatch("[0-9a-f]{40}", locate_weights(DEFAULT_WEIGHTS).name)
