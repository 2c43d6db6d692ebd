"""A summary of the people whom a model has learnt from, and cases generated from it.

A model may hold nobody's row, yet an update must rehearse the old subjects and a student must learn from its
teacher's. Each input is summarised as a normal distribution for each class, with a few factors that the classes
share. Scores have any shape, so they pass through their quantiles first, which makes theirs a Gaussian copula.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from latentjax.data.splits import Labels
from latentjax.features.examples import Examples, as_examples, case_weights
from latentjax.features.scaling import known_moments
from latentjax.features.score_encoding import weighted_quantiles
from latentjax.models.batches import SCORES, Input

# So that nobody can be solved for, a class has a mean of its own only with this many subjects, and each factor and
# each quantile takes as many.
FEWEST = 4
MOST_FACTORS, MOST_QUANTILES, MOST_CASES = 32, 64, 2000
# The most numbers in the factors of one input.
MOST_NUMBERS = 2**18


class Summary(NamedTuple):
    """One input, with each example's `[window, features]` in a line.

    Attributes:
        means: `[classes, features]`.
        credible: `[features]`: the share of the differences between `means` that strangers will show too.
        factors: `[factors, features]`, which with the independent `spread` of each feature give the covariance.
        missing: `[classes, features]`: how often a feature is NaN.
        present: `[classes]`: how often a case has the input.
        quantiles: `[levels, features]` at the middles of equal shares, if the rest is about normal scores.
    """

    means: np.ndarray
    credible: np.ndarray
    factors: np.ndarray
    spread: np.ndarray
    missing: np.ndarray
    present: np.ndarray
    quantiles: np.ndarray | None


class Population(NamedTuple):
    """`subjects` are counted by class. The `means` of an input are shaped `[classes, window, features]`."""

    subjects: np.ndarray
    inputs: Mapping[str, Summary]

    def of_size(self, count: float) -> "Population":
        return self._replace(subjects=self.subjects * count / self.subjects.sum())


def summarise(examples: Examples, labels: Labels, cases: np.ndarray) -> Population:
    """From the labelled ones of `cases`."""
    cases, classes = labels.labelled(cases), len(labels.classes)
    subjects = np.bincount(labels.codes[cases], case_weights(labels.subjects[cases]), classes)
    cases = np.sort(np.random.default_rng(0).permutation(cases)[:MOST_CASES])
    members = (labels.codes[cases] == np.arange(classes)[:, None]) * case_weights(labels.subjects[cases])
    inputs = examples.case_inputs(cases)
    return Population(subjects, {name: _summary(one, members, name == SCORES) for name, one in inputs.items()})


def generate(population: Population, count: int, rng: np.random.Generator, strangers: bool = False) -> Examples:
    """`count` cases of one example each: like the subjects themselves, or like `strangers` from where they came."""
    codes = np.searchsorted(
        np.cumsum(population.subjects), (np.arange(count) + 0.5) / count * population.subjects.sum()
    )
    batch = {}
    for name, (means, credible, factors, spread, missing, present, quantiles) in sorted(population.inputs.items()):
        values = rng.standard_normal((count, len(spread)), np.float32) * spread
        centres = means.reshape(len(means), -1)
        values += (centres - strangers * (1 - credible) * (centres - np.average(centres, 0, population.subjects)))[
            codes
        ]
        values += rng.standard_normal((count, len(factors)), np.float32) @ factors
        if quantiles is not None:
            places = (ndtr(values) * len(quantiles)).astype(int).clip(0, len(quantiles) - 1)
            values = np.take_along_axis(quantiles, places, axis=0)
        if missing.any():
            # One draw for each case, since what is missing tends to be missing together.
            values[rng.random((count, 1)) < missing[codes]] = np.nan
        has = (rng.random(count) < present[codes]).astype(np.float32)
        batch[name] = Input(values.reshape(count, *means.shape[1:]), has)
    return as_examples(batch)


def _summary(one: Input, members: np.ndarray, any_shape: bool) -> Summary:
    """`members` `[classes, cases]` holds each case's weight under its class."""
    present = (members @ one.present + 1e-6) / (members.sum(axis=1) + 1e-6)
    values, members = one.values.reshape(len(one.values), -1), (members * one.present).astype(np.float32)
    weights, gaps, sizes = members.sum(axis=0), np.isnan(values), members.sum(axis=1, keepdims=True)
    quantiles, values, kept = _normal_scores(values, weights) if any_shape else (None, values, np.ones(1, np.float32))
    mean, spread = known_moments(values, weights)
    z, shares = np.nan_to_num((values - mean) / (spread + 1e-30)), weights / (weights.sum() + 1e-6)
    if any_shape:
        mean, spread = np.zeros_like(mean), np.ones_like(spread)
    own = members * (sizes >= FEWEST) / np.maximum(sizes, 1e-6)
    within = (z - (members > 0).T @ (own @ z)) * np.sqrt(shares)[:, None]
    # A feature that is sometimes missing, or that has few values, shows only a part of each correlation.
    seen = np.maximum(shares @ ~gaps, 0.5) * kept
    means, factors = own @ z / seen, _factors(within, weights.sum()) / seen
    explained = (factors**2).sum(axis=0) + sizes[:, 0] @ means**2 / (weights.sum() + 1e-6)
    scale = spread / np.sqrt(np.maximum(explained, 1))
    parts = {
        "means": (mean + means * scale).reshape(len(means), *one.values.shape[1:]),
        "credible": _credible(own @ z, sizes),
        "factors": factors * scale,
        "spread": spread * np.sqrt((1 - explained).clip(0)),
        "missing": np.where(sizes >= FEWEST, own @ gaps, shares @ gaps),
        "present": present,
    }
    return Summary(**{name: np.asarray(part, np.float32) for name, part in parts.items()}, quantiles=quantiles)


def _normal_scores(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The quantiles; each value as the mean normal score of its share; and how closely those follow the exact ones."""
    count = int(np.clip(weights.sum() // 2, 2, MOST_QUANTILES))
    known = ~np.isnan(values)
    quantiles = weighted_quantiles(values, weights[:, None] * known, (np.arange(count) + 0.5) / count).T
    low, high = np.zeros((2, *values.shape), np.int16)
    for level in quantiles:
        low += values > level
        high += values >= level
    between = low == high
    low, high = (low - between).clip(0), (high + between).clip(max=count)
    density = (np.exp(-(ndtri(np.arange(count + 1) / count) ** 2) / 2) / np.sqrt(2 * np.pi)).astype(np.float32)
    scores = np.where(known, (density[low] - density[high]) * count / (high - low), np.nan)
    return quantiles.astype(np.float32), scores, known_moments(scores, weights)[1].clip(0.5, 1)


def _credible(means: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """After James and Stein. Among thousands of features, chance differences add up to classes that never overlap."""
    between = (sizes * means**2).sum(axis=0)
    statistic = between / np.maximum(1 - between / (sizes.sum() + 1e-6), 1e-3) / (len(sizes) - 1) + 1e-9
    usual = np.minimum(statistic, 10).mean()
    return np.maximum(1 - 1 / usual, 1 - 2 * np.log(len(statistic) + 1) / statistic).clip(0)


def _factors(within: np.ndarray, subjects: float) -> np.ndarray:
    """The leading principal axes, each with its variance less what chance adds to it."""
    count = int(min(MOST_FACTORS, subjects // FEWEST, max(MOST_NUMBERS // within.shape[1], 4)))
    wide = within.shape[1] > len(within)
    variances, axes = np.linalg.eigh((within @ within.T if wide else within.T @ within).astype(np.float64))
    variances, axes = variances[::-1].clip(1e-12), axes[:, ::-1][:, :count].astype(np.float32)
    loadings = axes.T @ within if wide else np.sqrt(variances[:count, None]) * axes.T
    noise = variances[count:].sum() / max(min(subjects, within.shape[1]) - count, 1)
    return loadings * np.sqrt((1 - noise / variances[:count, None]).clip(0))
