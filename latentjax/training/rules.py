"""A first layer of rules, such as "this score is low and that one high", grown by gradient boosting.

A ramp is a soft threshold, so a conjunction of a few is one unit. Rules find what the smooth members blur: a sharp
limit, a rare sign, and the few scores that matter among many.
"""

from collections.abc import Iterator

import numpy as np

from latentjax.models.autoencoders import BinEncoding
from latentjax.training.hidden_units import UNITS, Units
from latentjax.transforms.calibration import log_prior, log_softmax

# Rules grown side by side in a round, each on its own reweighting of the subjects and share of the conditions.
TOGETHER, CONDITION_SHARE = 4, 0.25
# The share of a Newton step that a round takes, and the ridge penalty on a rule's weight.
RATE, PENALTY = 0.4, 2.0
STEEPNESS = 3.0


def boost_rules(
    rng: np.random.Generator,
    ramps: np.ndarray,
    encoding: BinEncoding,
    codes: np.ndarray,
    weights: np.ndarray,
    depth: int,
) -> tuple[Units, np.ndarray, np.ndarray]:
    """Units of up to `depth` conditions, and the kernel and bias from them to logits for balanced classes."""
    flat, centre, scale = ramps.reshape(len(ramps), -1), encoding.centre.ravel(), encoding.scale.ravel()
    usable = np.flatnonzero((scale > 0) & (centre > 0) & (centre < 1))
    prior = log_prior(codes, weights)
    truth, logits = np.eye(len(prior))[codes], np.tile(prior, (len(codes), 1))
    units = Units(np.zeros((len(scale), UNITS), np.float32), np.zeros(UNITS, np.float32))
    kernel, bias = np.zeros((UNITS, len(prior))), np.zeros(len(prior))
    # Each ramp from 0 to 1, and then each the other way round.
    slopes, offsets = np.r_[1 / scale[usable], -1 / scale[usable]], np.r_[centre[usable], 1 - centre[usable]]
    conditions = flat[:, np.tile(usable, 2)] * slopes + offsets
    for own in np.arange(UNITS * bool(len(usable))).reshape(-1, TOGETHER):
        probabilities = np.exp(log_softmax(logits))
        slope = weights[:, None] * (truth - probabilities)
        curvature = weights * (probabilities * (1 - probabilities)).mean(axis=1) + 1e-9
        shift = slope.sum(axis=0) / curvature.sum()
        slope -= curvature[:, None] * shift
        for chosen, kept in _grow(rng, conditions, slope, curvature, depth):
            units.kernel[usable[chosen % len(usable)], own] += STEEPNESS * kept * slopes[chosen]
            units.bias[own] += STEEPNESS * kept * (offsets[chosen] - 1)
        units.bias[own] += STEEPNESS / 2
        hidden = np.tanh(flat @ units.kernel[:, own] + units.bias[own])
        mean = curvature @ hidden / curvature.sum()
        hidden = hidden - mean
        # A unit runs from -1 to 1, so its variance is four times a rule's.
        newton = hidden.T @ slope / (curvature @ hidden**2 + 4 * PENALTY)[:, None] * (len(prior) - 1) / len(prior)
        kernel[own] = RATE / TOGETHER * newton
        bias += RATE / 2 * shift - mean @ kernel[own]
        logits += hidden @ kernel[own] + RATE / 2 * shift
    return units, kernel, bias


def _grow(
    rng: np.random.Generator, conditions: np.ndarray, slope: np.ndarray, curvature: np.ndarray, depth: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """At each depth, the best further condition of each rule, and whether it improves that rule."""
    counts = rng.exponential(size=(TOGETHER, len(conditions)))
    holds, best, total = np.ones(counts.shape), np.zeros(TOGETHER), counts @ curvature
    terms = np.vstack([slope.T, curvature])
    for _ in range(depth):
        sums = ((counts * holds)[:, None] * terms).astype(np.float32).reshape(-1, len(conditions)) @ conditions
        sums = sums.reshape(TOGETHER, len(terms), -1)
        gains = (sums[:, :-1] ** 2).sum(axis=1) * (
            1 / (sums[:, -1] + PENALTY) + 1 / (total[:, None] - sums[:, -1] + PENALTY)
        )
        gains *= rng.random(gains.shape) < CONDITION_SHARE
        chosen, kept = gains.argmax(axis=1), gains.max(axis=1) > best
        holds = np.where(kept[:, None], (holds + conditions[:, chosen].T - 1).clip(0, 1), holds)
        best = np.maximum(best, gains.max(axis=1))
        yield chosen, kept
