"""The bridge from a student's latent to its teacher's, by ridge regression."""

import jax
import numpy as np

from latentjax.config.training import Settings
from latentjax.diagnosis.model import Model
from latentjax.models.batches import Output
from latentjax.models.bridge import Bridged
from latentjax.models.network import Network
from latentjax.training.ridge import least_squares
from latentjax.transforms.calibration import Calibration

# The log odds by which a usual training example chooses the map of its class.
DECISIVE = 8.0


def bridged(
    teacher: Model, network: Network, output: Output, goals: np.ndarray, codes: np.ndarray, weights: np.ndarray
) -> Network:
    """`network` with a map for each class, from the latents of its `output` to their `goals`."""
    maps = []
    for code in range(len(teacher.classes)):
        if weights[own := codes == code].sum() > 0:
            maps.append(least_squares(output.latent[own], goals[own], weights[own]))
        else:
            usual = teacher.prototypes.centroids[teacher.prototype_codes == code][0]
            maps.append({"kernel": np.zeros((output.latent.shape[1], len(usual)), np.float32), "bias": usual})
    lead = np.diff(np.sort(output.logits))[:, -1].mean()
    constants = {"sharpness": np.array(DECISIVE / (lead + 1e-3), np.float32), "class_bias": np.zeros(len(maps), "f4")}
    return Network(
        Bridged(network.module, goals.shape[1], len(maps)),
        {"student": network.params, "bridge": jax.tree.map(lambda *each: np.stack(each), *maps)},
        {"student": network.constants, **constants},
    )


def class_bias(calibration: Calibration, log_prior: np.ndarray, settings: Settings) -> np.ndarray:
    """By this a bridge follows the diagnosis at the prototypes' priors. The logits do not depend on it."""
    return ((calibration.bias - log_prior * (settings.decision == "balanced")) / calibration.slope).astype(np.float32)
