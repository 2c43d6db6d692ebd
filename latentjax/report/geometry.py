"""A flat view of the latent space."""

import numpy as np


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
