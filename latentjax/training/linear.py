"""A linear head, solved in closed form."""

import numpy as np

from latentjax.data.splits import Labels
from latentjax.features.examples import Examples
from latentjax.models.batches import is_images
from latentjax.models.linear_head import LinearHead
from latentjax.models.network import Network
from latentjax.training.discriminant import FOR_IMAGES, FOR_MEASURES, fit_discriminant


def fit_linear_head(name: str, examples: Examples, labels: Labels, cases: np.ndarray) -> Network:
    """From the labelled ones of `cases`. The input `name` must have one item for each case of the cohort."""
    cases, classes = labels.labelled(cases), len(labels.classes)
    having = cases[examples.has(name)[cases]]
    # In an inner fold nobody may have a rare modality. Their blank rows then give a head that says nothing.
    centre, scale, kernel, _ = fit_discriminant(
        examples.features[name],
        labels,
        having if len(having) else cases,
        FOR_IMAGES if is_images(name) else FOR_MEASURES,
    )
    layers = {"latent": kernel, "output": np.eye(kernel.shape[1], classes, dtype=np.float32)}
    params = {layer: {"kernel": each, "bias": np.zeros_like(each[0])} for layer, each in layers.items()}
    return Network(LinearHead(name, classes, kernel.shape[1]), params, {"centre": centre, "scale": scale})
