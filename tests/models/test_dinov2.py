import numpy as np
import pytest

import latentjax
from latentjax.config.training import Settings
from latentjax.features.backbones import pretrained
from latentjax.features.extraction import extract


def test_features_match_pytorch():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    noise = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)
    pixels = np.stack([noise, np.sort(noise, axis=0)])
    x = torch.tensor((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], dtype=torch.float32)
    with torch.no_grad():
        tokens = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()(x.permute(0, 3, 1, 2))[0]
    expected = torch.hstack([tokens[:, 0], tokens[:, 1:].mean(dim=1)]).numpy()
    np.testing.assert_allclose(extract(pretrained(Settings(backbone="dinov2")), pixels), expected, atol=1e-4)


def test_a_model_remembers_its_backbone(new_phantom, tmp_path):
    options = {"inputs": "dat", "inner_folds": 0, "prototypes": 2, "steps": 25}
    model = latentjax.train(new_phantom, tmp_path / "model", backbone="facebook/dinov2-small", **options)
    table = latentjax.predict(tmp_path / "model", new_phantom)
    assert table.equals(latentjax.predict(model, new_phantom)) and (table["predicted"] == table["label"]).mean() > 0.7
    assert model.settings.backbone == "dinov2" and model.prototypes.exemplars["dat"].values.shape[-1] == 768


@pytest.mark.parametrize("option", ["stage", "fine_tune", "weights"])
def test_what_is_for_resnet_is_refused(option, new_phantom, random_weights):
    with pytest.raises(latentjax.InputError, match=r"no other backbone|does not hold float DINOv2"):
        latentjax.train(new_phantom, backbone="dinov2", **{option: random_weights if option == "weights" else 2})
