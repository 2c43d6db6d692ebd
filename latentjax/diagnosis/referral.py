"""Which subjects a model should not be trusted on. Thresholds are conformal quantiles of held-out subjects."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentjax.inputs.kind import InputKind

# The share of ordinary subjects that may be called far or unfamiliar.
FALSE_ALARMS = 0.01
# A second class this probable is always worth a look, however well the held-out subjects went.
CLOSE_CALL = 0.4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Referral:
    """A case is referred when it passes one of these, or when the network and the prototype disagree.

    Attributes:
        runner_up: The probability of its second likeliest class.
        distance: Its distance from its prototype, in units of `Prototypes.radius`.
        novelty: For each input, how unlike the training data it is. Latents saturate, so distance alone misses noise.
    """

    runner_up: float
    distance: float
    novelty: dict[str, float]


def fit_referral(
    true_probability: np.ndarray,
    distance: np.ndarray,
    novelties: Sequence[tuple[InputKind, np.ndarray]],
    weights: np.ndarray,
    risk: float,
) -> Referral:
    """From out-of-fold values for each case.

    For all but a share `risk` of subjects, the true class is at least as probable as `runner_up`. So at most that
    share is misdiagnosed and not referred. With too few subjects to show that, everyone is referred.
    """
    subjects = round(weights.sum())
    enough = risk * (subjects + 1) >= 1 - 1e-9
    if not enough:
        _warn_of_risk(risk, subjects)
    return Referral(
        runner_up=min(-_conformal(-true_probability, weights, risk), CLOSE_CALL) if enough else 0.0,
        distance=_conformal(distance, weights, FALSE_ALARMS),
        novelty={kind.name: kind.limit(_conformal(values, weights, FALSE_ALARMS)) for kind, values in novelties},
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
