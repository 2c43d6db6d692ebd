"""The coordinates of what is plotted."""

import numpy as np

from latentjax.evaluation.estimates import Answers, site_weights

MOST_STEPS = 200


def roc_curve(answers: Answers, code: int) -> np.ndarray:
    """`[points, 2]` of one class against the rest, averaged vertically over repeats and sites, as the AUC is."""
    assert answers.probabilities is not None
    has, curves, weights = answers.truth == code, [], []
    for members, weight in site_weights(answers, has):
        for scores in answers.probabilities[:, members, code]:
            rank = np.unique(-scores, return_inverse=True)[1]
            sums = (np.cumsum(np.bincount(rank + 1, (answers.weights * side)[members])) for side in (~has, has))
            curves.append([each / each[-1] for each in sums])
            weights.append(weight)
    steps = np.unique(np.round(np.concatenate([false for false, _ in curves]), 9))
    if len(steps) > MOST_STEPS:
        steps = np.linspace(0, 1, MOST_STEPS)
    x = (steps[:, None] + [-1e-6, 1e-6]).ravel()
    y = np.average([np.interp(x, false, true, left=0) for false, true in curves], axis=0, weights=weights)
    return np.column_stack([x.clip(0, 1), y])


def principal_view(
    latents: np.ndarray, centroids: np.ndarray, dimensions: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both on their joint principal components, and the share of the variance that each component shows."""
    points = np.vstack([latents, centroids]).astype(np.float64)
    points -= points.mean(axis=0)
    sample = points[:: -(len(points) // 500 + 1)]
    axes = np.linalg.svd(sample, full_matrices=False).Vh[:dimensions]
    view = np.pad(points @ axes.T, ((0, 0), (0, dimensions - len(axes))))
    shares = np.square(view).sum(axis=0) / max(np.square(points).sum(), 1e-30)
    return view[: len(latents)], view[len(latents) :], shares
