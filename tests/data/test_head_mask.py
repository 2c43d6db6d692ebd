"""Names that are burnt into scans. The scans are synthetic."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import latentjax
from latentjax.data.head_mask import head_alone


def with_name(image, size, place):
    ImageDraw.Draw(image).text(place, "DOE^JANE 1950-01-02", "white", ImageFont.load_default(size))
    return image


@pytest.mark.parametrize("modality", ["mri", "dat"])
@pytest.mark.parametrize(("size", "place"), [(10, (2, 2)), (18, (4, 4)), (12, (50, 205))])
@pytest.mark.parametrize("background", [0, 40])
def test_the_name_goes_and_the_brain_stays(new_phantom, modality, size, place, background):
    picture = Image.open(new_phantom / "patient" / "new005" / modality / "001.png").convert("RGB").resize((224, 224))
    clean = np.maximum(np.array(picture), background)
    marked = np.array(with_name(Image.fromarray(clean), size, place))
    shown = head_alone(marked)
    assert not shown[(marked != clean).any(axis=-1)].any()
    np.testing.assert_array_equal(shown[50:174, 60:164], clean[50:174, 60:164])


def test_a_models_exemplars_show_the_head_alone(new_phantom, scan_options, tmp_path):
    data = shutil.copytree(new_phantom, tmp_path / "scans")
    for file in data.rglob("*.png"):
        with_name(Image.open(file), 8, (1, 0)).save(file)
    for images in latentjax.train(data, **scan_options, inner_folds=0).prototypes.images.values():
        assert not images[:, :20].any() and images[:, 112, 112].any(axis=-1).all()
