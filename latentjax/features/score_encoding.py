"""Fitting the imputation and scaling of scores to one training set."""

import numpy as np

from latentjax.models.autoencoders import BinEncoding

# Adam moves every weight by about the same amount, so a wide table would saturate the first layer within a few
# steps. Past this many scores, the input shrinks as its width grows.
FULL_SCALE_SCORES = 16


def fit_encoding(scores: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> BinEncoding:
    """Bins between the quantile `levels`, and moments, of `scores` `[rows, scores]`, which is NaN where missing.

    One bin gives a z-score, clipped to the training range. What does not vary in training is encoded as zero.
    """
    missing, bins = np.isnan(scores), len(levels) - 1
    known = weights[:, None] * ~missing
    edges = weighted_quantiles(scores, known, levels)
    start, width = edges[:, :-1], np.diff(edges)
    slope = np.divide(1, width, out=np.zeros_like(width), where=width > 1e-30)
    known = (known / np.maximum(known.sum(axis=0), 1e-30)).astype(np.float32)
    centre, variance = np.zeros((2, scores.shape[1], bins + 1), np.float32)
    filled = np.nan_to_num(scores)
    for at in range(bins):
        ramp = np.clip((filled - start[:, at]) * slope[:, at], 0, 1)
        centre[:, at] = (known * ramp).sum(axis=0)
        variance[:, at] = (known * (ramp - centre[:, at]) ** 2).sum(axis=0)
    # A score's ramps share one scale, so that it counts the same however many bins it fills.
    total = variance.sum(axis=1, keepdims=True)
    scale = np.where(total > 1e-12, 1 / np.sqrt(total + 1e-12), 0) * np.ones(bins + 1)
    centre[:, -1] = np.average(missing, axis=0, weights=weights)
    scale[:, -1] = missing.any(axis=0) & ~missing.all(axis=0)
    scale *= min(1, FULL_SCALE_SCORES / scores.shape[1])
    return BinEncoding(*(part.astype(np.float32) for part in (start, slope, centre, scale)))  # type: ignore[arg-type]


def weighted_quantiles(scores: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """`[scores, levels]`. NumPy's weighted `nanquantile` loops over columns in Python, which is too slow."""
    order = np.argsort(scores, axis=0)
    ordered = np.take_along_axis(scores, order, axis=0)
    shares = np.cumsum(np.take_along_axis(weights, order, axis=0), axis=0)
    ranks = np.stack([(shares < level * shares[-1] * (1 - 1e-9)).sum(axis=0) for level in levels])
    return np.nan_to_num(np.take_along_axis(ordered, ranks, axis=0)).T
