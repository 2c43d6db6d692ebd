"""ComBat (Johnson, Li and Rabinovic 2007): each site's shift and stretch of each feature, by empirical Bayes.

Rows are weighted, and a value may be missing.
"""

from typing import NamedTuple

import numpy as np

from latentjax.features.scaling import known_moments

MOST_ROUNDS = 200


class Effects(NamedTuple):
    """`values = centre + design @ slopes + scale * (shifts[site] + stretches[site] * noise)`, for each feature.

    `graded` marks the features that sites can shift. The rest have two values at most.
    """

    centre: np.ndarray
    scale: np.ndarray
    graded: np.ndarray
    slopes: np.ndarray
    shifts: np.ndarray
    stretches: np.ndarray


def fit_effects(
    values: np.ndarray, design: np.ndarray, sites: np.ndarray, weights: np.ndarray, graded: np.ndarray
) -> Effects:
    """The slopes, with each of `sites` given its own level. `with_sites` adds their shifts and stretches."""
    known, groups = ~np.isnan(values), [sites == site for site in np.unique(sites)]
    slopes, within, apart = np.zeros((design.shape[1], values.shape[1])), design.copy(), np.zeros_like(values)
    for rows in groups:
        within[rows] -= np.average(design[rows], axis=0, weights=weights[rows])
        apart[rows] = np.nan_to_num(values[rows] - known_moments(values[rows], weights[rows])[0])
    patterns, which = np.unique(np.packbits(known, axis=0), axis=1, return_inverse=True)
    for pattern in range(patterns.shape[1] * bool(design.size)):
        columns = np.flatnonzero(which == pattern)
        roots = np.sqrt(weights * known[:, columns[0]])[:, None]
        slopes[:, columns] = np.linalg.pinv(within * roots, rcond=1e-6) @ (apart[:, columns] * roots)
    rest, noise = values - (design @ slopes).astype(values.dtype), np.zeros_like(values)
    for rows in groups:
        noise[rows] = rest[rows] - known_moments(rest[rows], weights[rows])[0]
    (centre, _), (_, scale) = known_moments(rest, weights), known_moments(noise, weights)
    none = np.zeros((0, len(centre)), np.float32)
    usable = scale > 1e-6 * abs(centre) + 1e-30
    return Effects(centre, np.where(usable, scale, 1), graded & usable, slopes.astype(np.float32), none, none)


def with_sites(
    effects: Effects, values: np.ndarray, design: np.ndarray, members: list[np.ndarray], weights: np.ndarray
) -> Effects:
    """With a further site for each of `members`, which mark rows."""
    shifts, stretches = list(effects.shifts), list(effects.stretches)
    for rows in members:
        z = (values[rows] - effects.centre - design[rows] @ effects.slopes) / effects.scale
        counts = weights[rows] @ ~np.isnan(z)
        usable = effects.graded & (counts > 1.5)
        shift, variance = np.zeros(len(counts)), np.ones(len(counts))
        shift[usable], variance[usable] = _shrunk(*known_moments(z[:, usable], weights[rows]), counts[usable])
        shifts.append(shift)
        stretches.append(np.sqrt(variance))
    stacked = (np.array(each, np.float32).reshape(-1, len(effects.centre)) for each in (shifts, stretches))
    return effects._replace(shifts=next(stacked), stretches=next(stacked))


def _shrunk(mean: np.ndarray, spread: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Posterior means and variances, under a normal and an inverse gamma prior that are fitted across features."""
    seen = spread**2 * counts / (counts - 1)
    # Two features cannot show a prior, and a feature that is constant at a site must not be divided by zero.
    if len(mean) < 3 or not seen.var() or not mean.var():
        return mean, np.where(seen > 1e-6, seen, 1)
    shape, between = 2 + seen.mean() ** 2 / seen.var(ddof=1), counts * mean.var(ddof=1)
    rate, variance = seen.mean() * (shape - 1), seen
    for _ in range(MOST_ROUNDS):
        shift = (between * mean + variance * mean.mean()) / (between + variance)
        last, variance = variance, (rate + counts * (spread**2 + (mean - shift) ** 2) / 2) / (counts / 2 + shape - 1)
        if np.allclose(last, variance, rtol=1e-6):
            break
    return shift, variance
