"""The rule that turns calibrated probabilities into a diagnosis."""

import logging
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from latentjax.config.decision import OperatingPoint
from latentjax.diagnosis.referral import HeldOut, conformal
from latentjax.transforms.calibration import log_softmax

# A case on the threshold itself must fall on the side that it was set to include.
TIE = 1e-6

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Decision:
    """The diagnosis is the class with the highest log probability plus its entry in `offsets`.

    Attributes:
        prior: The classes' shares, for which the probabilities hold.
        balanced: Whether the prototypes were labelled with every class weighing the same.
    """

    prior: tuple[float, ...]
    offsets: tuple[float, ...]
    balanced: bool

    @property
    def of_prototypes(self) -> "Decision":
        """The rule that has the prototypes' priors, whatever the operating point."""
        return Decision(self.prior, tuple(-np.log(self.prior) * self.balanced), self.balanced)

    def weighed(self, probabilities: np.ndarray) -> np.ndarray:
        """Probabilities of which the highest is the diagnosis."""
        return np.exp(log_softmax(np.log(probabilities + 1e-300) + self.offsets))

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        return self.weighed(probabilities).argmax(axis=-1)

    def threshold(self, positive: int) -> float:
        """Of two classes, the probability from which `positive` is named."""
        return float(expit(self.offsets[1 - positive] - self.offsets[positive]))


def fit_decision(point: OperatingPoint, positive: int | None, prior: np.ndarray, held_out: HeldOut | None) -> Decision:
    balanced = point.decision == "balanced"
    offsets = -np.log(prior) * balanced
    if point.threshold is not None:
        offsets = np.eye(2)[positive] * (TIE - logit(point.threshold))
    elif point.target:
        assert held_out is not None and positive is not None
        scores = np.log(held_out.probabilities.astype(float) + 1e-300) + offsets
        lead = scores[:, positive] - np.delete(scores, positive, axis=1).max(axis=1)
        sign, aim = (-1 if point.sensitivity else 1), getattr(point, point.target)
        among = (held_out.codes == positive) == bool(point.sensitivity)
        if (count := held_out.weights[among].sum()) < aim / (1 - aim) - 1e-6:
            text = "%.0f subjects can vouch for a %s of %.2f at most, so the threshold is set to get them all right."
            log.warning(text, count, point.target, count / (count + 1))
        offsets[positive] -= sign * (conformal(sign * lead[among], held_out.weights[among], 1 - aim) + TIE)
    return Decision(tuple(prior.tolist()), tuple(offsets.tolist()), balanced)


def prevalence_shift(decision: Decision, positive: int, prevalence: float) -> np.ndarray:
    """What to add to log probabilities, for a population in which `positive` has this `prevalence`."""
    return np.eye(len(decision.prior))[positive] * (logit(prevalence) - logit(decision.prior[positive]))
