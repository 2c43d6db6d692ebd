"""The protocol that scans and scores share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from latentjax.checks.score_profile import ScoreProfile
from latentjax.data.cohort import Cohort
from latentjax.data.splits import Labels
from latentjax.features.examples import Examples, Parts
from latentjax.models.batches import Input


class EncodedInput(NamedTuple):
    """One input's part of `Examples`. `windows` has, for each case, `[windows, width]` rows of `features`."""

    features: np.ndarray
    windows: list[np.ndarray]
    sources: Sequence[Parts] = ()
    slice_prints: Sequence[tuple[int, np.ndarray]] = ()


class TrainingRange(NamedTuple):
    """Where an input lay in training.

    Attributes:
        centre: With `width`: each feature's mean and spread for scans, and its midpoint and range for scores.
        reach: For scans, the greatest novelty among those that the model has learnt from.
        profile: For scores, unless the model was stored in format 1.
    """

    centre: np.ndarray
    width: np.ndarray
    reach: float | None = None
    profile: ScoreProfile | None = None


class EncodedCases(NamedTuple):
    """Some cases of a cohort, and what a model's preprocessor made of that cohort."""

    cohort: Cohort
    examples: Examples
    cases: np.ndarray


class InputKind(Protocol):
    """One input of a network: a modality's images, what is measured on them, or the scores."""

    @property
    def name(self) -> str:
        """Its key in `Examples` and in a network's inputs."""

    @property
    def modality(self) -> str:
        """What users know it as. The slices, voxels and ratios of one scan share this."""

    @property
    def unusual(self) -> str:
        """The reason to refer a case whose novelty is too high."""

    def encode(self, cohort: Cohort) -> EncodedInput: ...

    def fit_range(self, examples: Examples, labels: Labels, cases: np.ndarray) -> TrainingRange:
        """The centre and width alone, which is all that `novelty` needs."""

    def learn_from(self, known: TrainingRange, data: EncodedCases, codes: np.ndarray | None) -> TrainingRange:
        """`known` once it covers `data` too. `codes` are the classes in first training, and None in an update."""

    def novelty(self, scaled: np.ndarray) -> np.ndarray:
        """How unlike the training data each row of features is, given as `(features - centre) / width`."""

    def limit(self, quantile: float) -> float:
        """The novelty past which a case is referred, from a high quantile of held-out subjects."""

    def doubts(
        self, known: TrainingRange, data: EncodedCases, novelties: np.ndarray, own_cohort: bool
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """For each case: further reasons to refer it, and whether it is too far out to be answered at all."""

    def missing(self, examples: Examples, cases: np.ndarray) -> dict[str, np.ndarray]:
        """For each of its parts, by the name that users know, which cases lack it."""

    def hidden(self, examples: Examples) -> Examples:
        """As if nobody had this input."""

    def stand_in(self, exemplars: Input, shares: Sequence[float]) -> Input:
        """One example, which a teacher is given where a clinic does not have this input."""


def novelty_of(kind: InputKind, known: TrainingRange, examples: Examples, cases: np.ndarray) -> np.ndarray:
    """Each case's mean novelty, or 0 where it lacks the input."""
    index = examples.index[kind.name][examples.rows(cases)]
    items, place = np.unique(index.clip(0), return_inverse=True)
    features, blocks = examples.features[kind.name], np.array_split(items, len(items) // 2048 + 1)
    each = np.concatenate([kind.novelty((features[block] - known.centre) / known.width) for block in blocks])
    return examples.pool((each[place] * (index >= 0)).mean(axis=1), cases)
