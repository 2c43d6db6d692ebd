"""Which subjects a model should not be trusted on. Thresholds are conformal quantiles of held-out subjects."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentjax.features.examples import case_weights
from latentjax.inputs.kind import InputKind

# The share of ordinary subjects that may be called far or unfamiliar.
FALSE_ALARMS = 0.01
# A second class with this weight in the decision is always worth a look, however well the held-out subjects went.
CLOSE_CALL = 0.4
# With fewer real subjects held out than this, an update or a student keeps the thresholds that it was given.
FEWEST_HELD_OUT = 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Referral:
    """A case is referred when it passes one of these, or when the network and the prototype disagree.

    Attributes:
        runner_up: For each class, its probability when it is not the diagnosis.
        distance: Its distance from its prototype, in units of `Prototypes.radius`.
        novelty: For each input, how unlike the training data it is. Latents saturate, so distance alone misses noise.
    """

    runner_up: tuple[float, ...]
    distance: float
    novelty: dict[str, float]


class HeldOut(NamedTuple):
    """The probabilities that cases got from networks which had not seen them. `subjects` are numbers."""

    probabilities: np.ndarray
    codes: np.ndarray
    subjects: np.ndarray

    @classmethod
    def of(cls, probabilities: np.ndarray, codes: np.ndarray, subjects: np.ndarray) -> "HeldOut":
        """Sorted by their answers, so that their order does not say who they are."""
        order = np.argsort(probabilities[:, 0], kind="stable")
        return cls(probabilities[order].astype(np.float32), codes[order], pd.factorize(subjects[order])[0])

    @classmethod
    def join(cls, parts: Sequence["HeldOut"]) -> "HeldOut":
        numbered = [part._replace(subjects=len(parts) * part.subjects + at) for at, part in enumerate(parts)]
        return cls.of(*map(np.concatenate, zip(*numbered, strict=True)))

    def sample(self, count: int) -> "HeldOut":
        """Of at most `count` subjects, spread evenly over the answers."""
        chosen = np.isin(self.subjects, np.linspace(0, self.size, count, endpoint=False).astype(int))
        return HeldOut(*(part[chosen] for part in self))

    @property
    def weights(self) -> np.ndarray:
        return case_weights(self.subjects)

    @property
    def size(self) -> int:
        """Of subjects."""
        return len(np.unique(self.subjects))


def fit_runner_up(held_out: HeldOut, risk: float, known: Sequence[float] | None = None) -> tuple[float, ...]:
    """For each class, a probability that all but a share `risk` of its subjects get for it (Vovk's Mondrian rule).

    So at most that share of the class is misdiagnosed and not referred. A class with too few subjects to show that
    keeps any limit that is `known`. Otherwise it can never be ruled out.
    """
    limits = []
    for code, probabilities in enumerate(held_out.probabilities.T):
        own = held_out.codes == code
        weights = case_weights(held_out.subjects[own])
        if risk * (weights.sum() + 1) >= 1 - 1e-9:
            limits.append(-conformal(-probabilities[own], weights, risk))
            continue
        limits.append(known[code] if known else 0.0)
        if not limits[-1]:
            _warn_of_risk(risk, round(weights.sum()))
    return tuple(limits)


def fit_limits(
    distance: np.ndarray, novelties: Sequence[tuple[InputKind, np.ndarray]], weights: np.ndarray
) -> tuple[float, dict[str, float]]:
    """The `distance` and `novelty` of a `Referral`, from those of held-out cases."""
    limits = {kind.name: kind.limit(conformal(values, weights, FALSE_ALARMS)) for kind, values in novelties}
    return conformal(distance, weights, FALSE_ALARMS), limits


def _warn_of_risk(risk: float, subjects: int) -> None:
    log.warning(
        "A class of %d subjects cannot show a risk as low as --referral_risk=%g, so everyone is referred who is not "
        "given that class. Raise it to %.3f, or train on %d subjects of each class.",
        *(subjects, risk, np.ceil(1000 / (subjects + 1)) / 1000, np.ceil(1 / risk - 1)),
    )


def conformal(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    """What a new subject exceeds with probability `share` at most; the largest seen, if there are too few."""
    level = min(1.0, (1 - share) * (1 + 1 / weights.sum()))
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))
