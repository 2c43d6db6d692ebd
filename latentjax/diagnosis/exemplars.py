"""What a card shows of its exemplar: the pictures, and the scores beside those of the training subjects."""

from typing import Any

import numpy as np

from latentjax.alignment.brains import brain_record
from latentjax.data.cohort import IMAGE_SIZE
from latentjax.diagnosis.pictures import shown_images
from latentjax.features.examples import Examples
from latentjax.features.scaling import known_moments
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.models.layers import SCORES
from latentjax.models.network import Network


def exemplar_images(
    network: Network, preprocessor: Preprocessor, examples: Examples, rows: np.ndarray
) -> dict[str, np.ndarray]:
    """For each modality, a picture of each of `rows`. It is black where the example lacks the modality."""
    seen, images = [shown_images(network, preprocessor, examples, row) for row in rows], {}
    for name in preprocessor.modalities:
        shape = brain_record()["image"].shape if name in preprocessor.aligned else (IMAGE_SIZE, IMAGE_SIZE, 3)
        images[name] = np.stack([one.get(name, np.zeros(shape, np.uint8)) for one in seen])
    return images


def score_profiles(
    preprocessor: Preprocessor, examples: Examples, rows: np.ndarray, reference: np.ndarray, weights: np.ndarray
) -> list[dict[str, Any]]:
    """For each of `rows`, each score's value and its z-score among the `reference` rows of scores."""
    mean, spread = known_moments(reference.astype(float), weights)
    values = np.ma.masked_invalid(examples.inputs(rows)[SCORES].values[:, 0].astype(np.float64))
    return [
        dict(zip(preprocessor.score_names, zip(raw, z, strict=True), strict=True))
        for raw, z in zip(values.tolist(), ((values - mean) / spread).tolist(), strict=True)
    ]
