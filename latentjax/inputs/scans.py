"""One modality of scans as an `InputKind`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from latentjax.data.cohort import Cohort
from latentjax.data.splits import Labels
from latentjax.features.backbones import Backbone
from latentjax.features.examples import Examples
from latentjax.features.extraction import encode_series, image_count
from latentjax.features.scaling import feature_moments
from latentjax.inputs.kind import EncodedCases, EncodedInput, TrainingRange, novelty_of
from latentjax.models.layers import Input

# Scans get no answer past either pair: their novelty over the most met in training, and their features' distance
# from the mean over its length. On glioma_slabs, noise gives 1.6 and 0.58, and degraded scans up to 1.1 and 0.36.
FAR_SCANS = ((1.25, 0.5), (4.5, 0.0))


@dataclass(frozen=True)
class Scans:
    """`window` consecutive images make one example. With `triplets`, an image is three consecutive slices."""

    name: str
    triplets: bool
    window: int
    backbone: Backbone

    @property
    def unusual(self) -> str:
        return f"{self.name} is unlike the training scans"

    def encode(self, cohort: Cohort) -> EncodedInput:
        owners = [at for at, case in enumerate(cohort.cases) for _ in case.scans.get(self.name, ())]
        series = [one for case in cohort.cases for one in case.scans.get(self.name, ())]
        features, prints = encode_series(self.backbone, series, self.triplets, self.name)
        runs: list[list[np.ndarray]] = [[] for _ in cohort.cases]
        sources: list = []
        for owner, one in zip(owners, series, strict=True):
            count = image_count(one, self.triplets)
            # A series shorter than a window repeats its last image.
            starts = np.arange(max(count - self.window + 1, 1))
            runs[owner].append(len(sources) + np.minimum(starts[:, None] + np.arange(self.window), count - 1))
            sources += [(one, at) for at in range(count)]
        windows = [np.concatenate(some) if some else np.full((1, self.window), -1) for some in runs]
        # A modality that nobody has still needs a row to look up.
        features = features if series else np.zeros((1, self.backbone.width), np.float32)
        return EncodedInput(features, windows, sources, list(zip(owners, prints, strict=True)))

    def fit_range(self, examples: Examples, labels: Labels, cases: np.ndarray) -> TrainingRange:
        return TrainingRange(*feature_moments(examples, labels, cases, self.name))

    def learn_from(self, known: TrainingRange, data: EncodedCases, codes: np.ndarray | None) -> TrainingRange:
        return known._replace(reach=max(float(novelty_of(self, known, *data[1:]).max()), known.reach or 1.0))

    def novelty(self, scaled: np.ndarray) -> np.ndarray:
        """The root mean square z-score of the features."""
        return np.sqrt(np.mean(scaled**2, axis=1))

    def limit(self, quantile: float) -> float:
        return quantile

    def doubts(
        self, known: TrainingRange, data: EncodedCases, novelties: np.ndarray, own_cohort: bool
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        far, excess = np.zeros(len(data.cases), bool), novelties / (known.reach or 1.0)
        if len(novel := np.flatnonzero(excess > 1)):
            apart = np.linalg.norm(data.examples.means(self.name, data.cases[novel]) - known.centre, axis=1)
            # The features of some stages vary so much that every scan lies far from their mean.
            apart /= max(np.linalg.norm(known.centre), 3 * np.linalg.norm(known.width))
            far[novel] = np.any([(excess[novel] > times) & (apart > share) for times, share in FAR_SCANS], axis=0)
        return {}, far

    def missing(self, examples: Examples, cases: np.ndarray) -> dict[str, np.ndarray]:
        return {self.name: ~examples.has(self.name)[cases]}

    def hidden(self, examples: Examples) -> Examples:
        return replace(examples, index={**examples.index, self.name: np.full_like(examples.index[self.name], -1)})

    def stand_in(self, exemplars: Input, shares: Sequence[float]) -> Input:
        """An absent scan, as the teacher met them in training."""
        return Input(*(np.zeros_like(part[:1]) for part in exemplars))
