"""Bayesian ridge regression of the classes, with the penalty averaged by its evidence and nothing left to tune."""

from typing import NamedTuple

import numpy as np

from latentjax.transforms.calibration import log_softmax

# Ratios of noise to signal, for features whose variances sum to 1.
PENALTIES = np.logspace(-2, 2, 13)
# The penalty of `least_squares`, beside the total variance of its inputs.
RIDGE = 0.03


class Ridge(NamedTuple):
    """`features @ kernel + bias` estimates the targets. `left_out` is that for each row, fitted without it."""

    kernel: np.ndarray
    bias: np.ndarray
    left_out: np.ndarray


def fit_ridge(features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Ridge:
    """`targets` `[rows, classes]` have a weighted mean of zero, and each row sums to zero."""
    centre, roots, subjects = np.average(features, 0, weights), np.sqrt(weights)[:, None], weights.sum()
    x, y = ((features - centre) * roots).astype(np.float32), targets * roots
    scale = np.sqrt(np.vdot(x, x) / subjects) + 1e-12
    axes, variances = principal_axes(x / np.float32(scale))
    along = axes.T @ y
    squares, shrunk = (along**2).sum(axis=1), 1 / (variances + PENALTIES[:, None])
    misfit = shrunk @ squares + max(np.vdot(y, y) - squares.sum(), 1e-12) / PENALTIES
    # The marginal likelihood, with the size of the signal at its best for each penalty.
    volume = np.log1p(variances / PENALTIES[:, None]).sum(axis=1)
    evidence = -(y.shape[1] - 1) / 2 * ((subjects - 1) * np.log(misfit * PENALTIES) + volume * subjects / len(x))
    shrunk = np.exp(log_softmax(evidence)) @ shrunk
    kernel = x.T @ (axes @ (shrunk[:, None] * along) / scale**2).astype(np.float32)
    leverage = axes**2 @ (shrunk * variances) + weights / subjects
    left_out = targets - (y - x @ kernel) / roots / np.maximum(1 - leverage, 1e-6)[:, None]
    return Ridge(kernel, -centre @ kernel, left_out)


def principal_axes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The left singular vectors of `x` and its squared singular values, rising, from the smaller Gram matrix."""
    wide = x.shape[1] >= len(x)
    variances, axes = np.linalg.eigh((x @ x.T if wide else x.T @ x).astype(np.float64))
    kept = variances > 1e-6 * variances.max(initial=0) + 1e-20
    variances, axes = variances[kept], axes[:, kept]
    return axes if wide else x @ axes / np.sqrt(variances), variances


def least_squares(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """The weights of a `Dense` from `x` to `y`, by ridge regression."""
    weights = weights / weights.sum()
    centred = x - weights @ x
    weighted = centred.T * weights
    covariance = weighted @ centred
    ridge = (RIDGE * (np.trace(covariance) + 1e-3)) * np.eye(len(covariance))
    kernel = np.linalg.solve(covariance + ridge, weighted @ y)
    return {"kernel": kernel.astype(np.float32), "bias": (weights @ y - weights @ x @ kernel).astype(np.float32)}
