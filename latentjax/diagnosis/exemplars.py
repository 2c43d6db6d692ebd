"""What a card shows of its exemplar: the pictures, and the scores beside those of the training subjects."""

from typing import Any

import numpy as np

from latentjax.alignment.brains import brain_record
from latentjax.data.cohort import IMAGE_SIZE
from latentjax.data.head_mask import head_alone
from latentjax.diagnosis.pictures import shown_sources
from latentjax.features.examples import Examples, Source
from latentjax.features.extraction import image_at
from latentjax.features.scaling import known_moments
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.models.batches import SCORES
from latentjax.models.network import Network


def exemplar_images(
    network: Network, preprocessor: Preprocessor, examples: Examples, rows: np.ndarray
) -> tuple[dict[str, np.ndarray], list[dict[str, str]]]:
    """For each modality a picture of each of `rows`, black where it lacks that; and each one's sides."""
    seen, images = [shown_sources(network, preprocessor, examples, row) for row in rows], {}
    for name in preprocessor.modalities:
        shape = brain_record()["image"].shape if name in preprocessor.aligned else (IMAGE_SIZE, IMAGE_SIZE, 3)
        pictures = (
            _picture(one[name], name in preprocessor.triplets) if name in one else np.zeros(shape, np.uint8)
            for one in seen
        )
        images[name] = np.stack(list(pictures))
    return images, [{name: source.series.sides for name, source in one.items()} for one in seen]


def _picture(source: Source, triplets: bool) -> np.ndarray:
    series, position, _ = source
    return head_alone(image_at(series.load(), position, triplets)) if series.brain is None else series.brain["image"]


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
