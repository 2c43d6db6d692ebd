"""Ridge regression for far more features than subjects. All the work is on the subjects' Gram matrix."""

from typing import NamedTuple

import numpy as np

from latentjax.data.splits import Labels
from latentjax.features.examples import case_weights
from latentjax.features.scaling import standardising

# The noise of the mixed model, beside a Gram matrix whose diagonal averages 1.
NOISE = 0.1
# Principal components in the latent, and their variance beside that of the logits. They set a class's prototypes
# apart, and are too small to decide between classes.
COMPONENTS, COMPONENT_SHARE = 8, 0.1


class Shrinkage(NamedTuple):
    """A feature is scaled by its class statistic to the power `focus`. `ridge` is beside a mean square of 1."""

    focus: float
    ridge: float


# A finding fills few voxels, but shows a little in many of a backbone's features.
FOR_MEASURES, FOR_IMAGES = Shrinkage(1.5, 0.1), Shrinkage(0.5, 1.0)


class Discriminant(NamedTuple):
    """`nan_to_num((values - centre) * scale) @ kernel` gives the logits, and then the principal components.

    The kernel is that of a ridge regression on the features times their `relevance`, with that multiplied in.
    """

    centre: np.ndarray
    scale: np.ndarray
    kernel: np.ndarray
    relevance: np.ndarray


def fit_discriminant(
    values: np.ndarray, labels: Labels, cases: np.ndarray, shrinkage: Shrinkage = FOR_MEASURES
) -> Discriminant:
    """Ridge regression on balanced classes, with each feature scaled by the evidence that it tells them apart."""
    classes, codes, x = len(labels.classes), labels.codes[cases], values[cases]
    weights = case_weights(labels.subjects[cases])
    weights /= np.bincount(codes, weights, classes)[codes]
    centre, spread = standardising(x, weights)
    roots = np.sqrt(weights / weights.mean()).astype(np.float32)[:, None]
    x -= centre
    x /= spread
    x *= roots
    x[np.isnan(x)] = 0
    targets = np.eye(classes)[codes]
    targets = (targets - np.average(targets, 0, weights)) * roots
    relevance = _class_statistic(x, targets) ** shrinkage.focus
    relevance /= np.linalg.norm(relevance) + 1e-30
    x *= relevance
    gram = (x @ x.T).astype(np.float64)
    # Near a probability of 1 / classes, a logit changes `classes` times as fast as the probability.
    duals = classes * np.linalg.solve(gram + shrinkage.ridge * np.eye(len(gram)), targets)
    components = _components(gram, targets, COMPONENT_SHARE * ((gram @ duals) ** 2).sum())
    # All that was learnt from the labels goes into the kernel, so that the scale knows nothing of them.
    kernel, root = x.T @ np.hstack([duals, components]).astype(np.float32), len(spread) ** 0.5
    return Discriminant(centre, 1 / (root * spread), root * relevance[:, None] * kernel, root * relevance)


def _class_statistic(x: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each feature's squared correlation with the classes, under a linear mixed model (Yu et al. 2006).

    That discounts the ways in which people differ over the whole brain, such as age, which would hide a small finding.
    """
    variances, axes = np.linalg.eigh((x @ x.T).astype(np.float64) / x.shape[1])
    whitening = (axes / np.sqrt(variances + NOISE)).T
    white = whitening.astype(np.float32) @ x
    contrasts = np.linalg.svd(whitening @ targets, full_matrices=False)[0][:, :-1].astype(np.float32)
    return ((contrasts.T @ white) ** 2).sum(axis=0) / (np.einsum("ij,ij->j", white, white) + 1e-6)


def _components(gram: np.ndarray, targets: np.ndarray, total: float) -> np.ndarray:
    """The duals of the main directions within classes, whose squared scores sum to about `total`."""
    within = np.eye(len(gram)) - targets @ np.linalg.pinv(targets, rcond=1e-6)
    variances, axes = (each[..., ::-1][..., :COMPONENTS] for each in np.linalg.eigh(within @ gram @ within))
    duals = within @ axes * (variances > 1e-6) / np.sqrt(variances.clip(1e-6))
    duals *= np.sqrt(total / (((gram @ duals) ** 2).sum() + 1e-12))
    return np.pad(duals, ((0, 0), (0, COMPONENTS - duals.shape[1])))
