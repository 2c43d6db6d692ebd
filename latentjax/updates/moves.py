"""Moving new subjects' latents towards their diagnoses, by gradient projection, while the old subjects stay.

A new site may lie among the prototypes of the wrong class. Its latents are moved by a layer of units that tell it from
the old subjects. The loss is quadratic in that layer's weights and the promises are linear in them, so one Newton step,
projected onto the promises, is the solution.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from latentjax.training.ridge import least_squares, principal_axes

MOST_AXES = 3
# A unit fires where the changed evidence, plus a multiple of the likeness to the new subjects, is as high as it is
# for few of the old ones.
LIKENESS, QUANTILES = (0.0, 0.5, 1.5), (0.8, 0.95, 1.0)
RIDGE = 1.0
# An old subject keeps this part of the lead of their prototype over each other.
LEAD_KEPT = 0.25
ROUNDS, ENTERING = 10, 200


class Latents(NamedTuple):
    """For some examples: their latent, that of the added network, the new logits, and how they pool into cases."""

    latent: np.ndarray
    added: np.ndarray
    logits: np.ndarray
    pool: Callable[[np.ndarray], np.ndarray]

    @property
    def inputs(self) -> np.ndarray:
        return np.hstack([self.latent, self.added]).astype(np.float64)


def fit_move(
    cases: Latents, is_new: np.ndarray, weights: np.ndarray, exemplars: np.ndarray, centroids: np.ndarray
) -> dict[str, Any]:
    """The layers `units` and `move`. `exemplars` are their `Latents.inputs`, and `weights` are of the cases."""
    inputs, latent, logits = (cases.pool(part) for part in (cases.inputs, cases.latent, cases.logits))
    logits, old = logits - logits.mean(axis=1, keepdims=True), ~is_new
    # Among the old subjects, a latent implies logits. The goal is for a new subject's to imply the ones they now get.
    implied = _apply(least_squares(latent[old], logits[old], weights[old]), latent)
    goal = (logits - implied) @ least_squares(implied[old], latent[old], weights[old])["kernel"]
    axes = principal_axes(goal[is_new].T)[0][:, ::-1][:, :MOST_AXES]
    if not axes.size:
        return {}
    goal = goal @ axes
    units = _units(inputs, goal, is_new, weights)
    free = scipy.linalg.null_space(np.maximum(_apply(units, exemplars), 0))
    hidden = cases.pool(np.maximum(_apply(units, cases.inputs), 0)) @ free
    # In these coordinates the Hessian is the identity, so the nearest step that keeps the promises is the best.
    whitening = np.linalg.inv(np.linalg.cholesky(hidden.T * weights @ hidden + RIDGE * np.eye(len(free.T)))).T
    hidden = hidden @ whitening
    step = project(hidden.T * (weights * is_new) @ goal, hidden[old], *_leads(latent[old], centroids, axes))
    kernel = (free @ whitening @ step @ axes.T).astype(np.float32)
    return {"units": units, "move": {"kernel": kernel, "bias": np.zeros(len(axes), np.float32)}}


def moved(move: dict[str, Any], cases: Latents) -> np.ndarray:
    return cases.latent + _apply(move["move"], np.maximum(_apply(move["units"], cases.inputs), 0))


def project(step: np.ndarray, hidden: np.ndarray, room: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """The nearest to `step` `[units, axes]` for which `hidden[i] @ step @ normals[i, j] <= room[i, j]` throughout.

    The broken inequalities enter a few at a time. No `room` is negative, so a short enough step meets them all.
    """
    from scipy.optimize import nnls  # Slow to import, and prediction does not need it.

    found, active = step, np.zeros(room.shape, bool)
    for round_ in range(ROUNDS + 1):
        used = np.einsum("ia,ija->ij", hidden @ found, normals) / (room + 1e-9)
        if used.max() <= 1 + 1e-6 or round_ == ROUNDS:
            break
        active |= used >= max(np.sort(used, axis=None)[-ENTERING:][0], 1)
        rows = (hidden[np.nonzero(active)[0], :, None] * normals[active][:, None]).reshape(active.sum(), -1)
        # Lawson and Hanson's least-distance problem, by way of non-negative least squares.
        system, last = np.vstack([-rows.T, rows @ step.ravel() - room[active]]), np.eye(1, step.size + 1, step.size)[0]
        system /= np.linalg.norm(system, axis=0)
        residual = system @ nnls(system, last, maxiter=50 * len(rows))[0] - last
        found = step - (residual[:-1] / residual[-1]).reshape(step.shape)
    return found / max(used.max(), 1)


def _leads(latent: np.ndarray, centroids: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each case and prototype: how much of its lead the case's own may lose, and how fast it does along `axes`."""
    squares = (centroids**2).sum(axis=1) - 2 * latent @ centroids.T
    along = centroids @ axes
    room = (1 - LEAD_KEPT) * (squares - squares.min(axis=1, keepdims=True))
    return room, 2 * (along - along[squares.argmin(axis=1), None])


def _units(inputs: np.ndarray, goal: np.ndarray, is_new: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    scale = 1 / (inputs.std(axis=0) + 0.1 * inputs.std(axis=0).mean() + 1e-12)
    kernel = scale[:, None] * least_squares(inputs * scale, np.column_stack([goal, is_new]), weights)["kernel"]
    *evidence, likeness = (kernel / ((inputs @ kernel).std(axis=0) + 1e-12)).T
    mixed = [sign * one + times * likeness for one, sign, times in itertools.product(evidence, (1, -1), LIKENESS)]
    kernel = np.column_stack([likeness, *mixed])
    bias = -np.quantile(inputs[~is_new] @ kernel, QUANTILES, axis=0).ravel()
    return {"kernel": np.tile(kernel, len(QUANTILES)).astype(np.float32), "bias": bias.astype(np.float32)}


def _apply(layer: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    return x @ layer["kernel"] + layer["bias"]
