"""From a case's pooled logits to probabilities that mean what they say."""

from dataclasses import dataclass

import numpy as np

# Prior spreads. They keep the fit finite when every held-out subject is right, and steady when there are few.
LOG_SLOPE_SPREAD = 1.0
BIAS_SPREAD = 0.25
SHARE_STRENGTH, SHARE_DRAWS = 6.0, 256


@dataclass(frozen=True)
class Calibration:
    """`softmax(slope * logits + bias)`. The slope is positive, so the order of subjects is kept."""

    slope: float
    bias: tuple[float, ...]

    def log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return log_softmax(self.slope * logits + np.array(self.bias))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(self.log_probabilities(logits))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def log_prior(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Networks train on balanced classes. Adding this restores the cohort's own proportions."""
    return np.log(np.bincount(codes, weights) / weights.sum())


def fit_slopes(evidence: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A positive factor for each source of held-out logits `[sources, cases, classes]`, and a bias."""
    from scipy.optimize import minimize  # Slow to import, and prediction does not need it.

    sources, _, classes = evidence.shape
    prior, truth = log_prior(codes, weights), np.eye(classes)[codes]
    spread = np.array([LOG_SLOPE_SPREAD] * sources + [BIAS_SPREAD] * classes)

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(theta[:sources])[:, None, None] * evidence
        log_p = log_softmax(scaled.sum(axis=0) + prior + theta[sources:])
        error = weights[:, None] * (np.exp(log_p) - truth)
        gradient = np.concatenate([(error * scaled).sum(axis=(1, 2)), error.sum(axis=0)])
        misfit = -(weights[:, None] * truth * log_p).sum()
        return misfit + ((theta / spread) ** 2).sum() / 2, gradient + theta / spread**2

    theta = minimize(loss, np.zeros(len(spread)), jac=True, method="L-BFGS-B").x
    return np.exp(theta[:sources]), prior + theta[sources:]


def fit_calibration(logits: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> Calibration:
    """Fits out-of-fold `logits` `[cases, classes]`."""
    (slope,), bias = fit_slopes(logits[None], codes, weights)
    return Calibration(float(slope), tuple(bias.tolist()))


def fit_shares(evidence: np.ndarray, codes: np.ndarray, weights: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The share of each source of calibrated, held-out logits `[sources, cases, classes]` in their mean.

    It is the posterior mean under a Dirichlet prior, so with few cases it stays near the `expected` shares.
    """
    if not len(codes):
        return expected
    draws = np.random.default_rng(0).dirichlet(SHARE_STRENGTH * expected, SHARE_DRAWS)
    fits = [weights @ log_softmax(np.tensordot(one, evidence, 1))[np.arange(len(codes)), codes] for one in draws]
    return np.exp(log_softmax(np.array(fits))) @ draws
