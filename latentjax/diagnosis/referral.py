"""Which subjects a model should not be trusted on. Thresholds are conformal quantiles of held-out subjects."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentjax.checks.score_profile import SCORE_TOLERANCE
from latentjax.data.examples import Examples
from latentjax.data.feature_scaling import feature_moments
from latentjax.data.splits import Labels
from latentjax.models.autoencoders import SCORES

# The share of ordinary subjects that may be called far or unfamiliar.
FALSE_ALARMS = 0.01
# A second class this probable is always worth a look, however well the held-out subjects went.
CLOSE_CALL = 0.4
# Scans get no answer past either pair: their novelty over the most met in training, and their features' distance
# from the mean over its length. On glioma_slabs, noise gives 1.6 and 0.58, and degraded scans up to 1.1 and 0.36.
FAR_SCANS = ((1.25, 0.5), (4.5, 0.0))

log = logging.getLogger(__name__)


class Span(NamedTuple):
    """Where an input's features lay in training: mean and spread for images, midpoint and range for scores."""

    centre: np.ndarray
    width: np.ndarray


@dataclass(frozen=True)
class Referral:
    """A case is referred when it passes one of these, or when the network and the prototype disagree.

    Attributes:
        runner_up: The probability of its second likeliest class.
        distance: Its distance from its prototype, in units of `Prototypes.radius`.
        novelty: For each input, what `novelty` gives. Latents saturate, so distance alone misses noise.
    """

    runner_up: float
    distance: float
    novelty: dict[str, float]


def fit_spans(examples: Examples, labels: Labels, cases: np.ndarray) -> dict[str, Span]:
    spans = {}
    for name, bank in examples.banks.items():
        if name == SCORES:
            scores = bank[examples.index[name][examples.rows(cases), 0]]
            low, high = np.fmin.reduce(scores), np.fmax.reduce(scores)
            spans[name] = Span((low + high) / 2, np.where(high > low, high - low, np.maximum(abs(high), 1)))
        else:
            spans[name] = Span(*feature_moments(examples, labels, cases, name))
    return spans


def novelty(spans: Mapping[str, Span], examples: Examples, cases: np.ndarray) -> dict[str, np.ndarray]:
    """For each input and case, how unlike the training data it is; 0 where the case lacks it.

    For images that is the root mean square z-score of their features. For scores it is how far the worst one lies
    outside its training range, in widths of that range.
    """
    rows = examples.rows(cases)
    result = {}
    for name, (centre, width) in spans.items():
        index = examples.index[name][rows]
        items, place = np.unique(index.clip(0), return_inverse=True)
        blocks = np.array_split(items, len(items) // 2048 + 1)
        scaled = ((examples.banks[name][block] - centre) / width for block in blocks)
        if name == SCORES:
            each = np.concatenate([np.fmax.reduce(abs(z) - 0.5, axis=1, initial=0) for z in scaled])
        else:
            each = np.concatenate([np.sqrt(np.mean(z**2, axis=1)) for z in scaled])
        result[name] = examples.pool((each[place] * (index >= 0)).mean(axis=1), cases)
    return result


def widen_reach(
    reach: Mapping[str, float], spans: Mapping[str, Span], examples: Examples, cases: np.ndarray
) -> dict[str, float]:
    """For each modality, the greatest novelty that a model has met, once it has also learnt from `cases`."""
    met = novelty({name: span for name, span in spans.items() if name != SCORES}, examples, cases)
    return {name: max(float(values.max()), reach.get(name, 1.0)) for name, values in met.items()}


def far_scans(
    span: Span, reach: float, novelties: np.ndarray, examples: Examples, name: str, cases: np.ndarray
) -> np.ndarray:
    """Which of `cases`, with these `novelties`, have scans of the modality `name` that are like none in training."""
    far, length = np.zeros(len(cases), bool), np.linalg.norm(span.centre)
    if len(novel := np.flatnonzero(novelties > reach)):
        # The features of some stages vary so much that every scan lies far from their mean.
        apart = np.linalg.norm(examples.means(name, cases[novel]) - span.centre, axis=1)
        apart /= max(length, 3 * np.linalg.norm(span.width))
        far[novel] = np.any(
            [(novelties[novel] > times * reach) & (apart > share) for times, share in FAR_SCANS], axis=0
        )
    return far


def fit_referral(
    true_probability: np.ndarray,
    distance: np.ndarray,
    novelties: Mapping[str, np.ndarray],
    weights: np.ndarray,
    risk: float,
) -> Referral:
    """From out-of-fold values for each case.

    For all but a share `risk` of subjects, the true class is at least as probable as `runner_up`. So at most that
    share is misdiagnosed and not referred. With too few subjects to show that, everyone is referred.
    """
    limits = {name: _conformal(values, weights, FALSE_ALARMS) for name, values in novelties.items()}
    if SCORES in limits:
        limits[SCORES] = float(np.clip(limits[SCORES], *SCORE_TOLERANCE))
    subjects = round(weights.sum())
    enough = risk * (subjects + 1) >= 1 - 1e-9
    if not enough:
        _warn_of_risk(risk, subjects)
    return Referral(
        runner_up=min(-_conformal(-true_probability, weights, risk), CLOSE_CALL) if enough else 0.0,
        distance=_conformal(distance, weights, FALSE_ALARMS),
        novelty=limits,
    )


def _warn_of_risk(risk: float, subjects: int) -> None:
    log.warning(
        "%d subjects cannot show a risk as low as --referral_risk=%g, so everyone is referred. Raise it to %.3f, "
        "or train on %d subjects.",
        *(subjects, risk, np.ceil(1000 / (subjects + 1)) / 1000, np.ceil(1 / risk - 1)),
    )


def _conformal(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    """What a new subject exceeds with probability `share` at most; the largest seen, if there are too few."""
    level = min(1.0, (1 - share) * (1 + 1 / weights.sum()))
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))
