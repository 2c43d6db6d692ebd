"""One modality of scans as an `InputKind`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from latentjax.alignment.pictures import HEIGHTS_MM, mosaics
from latentjax.data.cohort import Cohort, Series
from latentjax.data.splits import Labels
from latentjax.features.backbones import Backbone
from latentjax.features.examples import Examples, Parts, Source
from latentjax.features.extraction import encode_series, extract, image_count
from latentjax.features.scaling import feature_moments
from latentjax.inputs.kind import EncodedCases, EncodedInput, InputKind, TrainingRange, novelty_of
from latentjax.models.batches import Input

# Scans get no answer past either pair: their novelty over the most met in training, and their features' distance
# from the mean over its length. On glioma_slabs, noise gives 1.6 and 0.58, and degraded scans up to 1.1 and 0.36.
FAR_SCANS = ((1.25, 0.5), (4.5, 0.0))


@dataclass(frozen=True)
class FromScans:
    """What all inputs that come from one modality of scans have in common."""

    modality: str

    @property
    def name(self) -> str:
        return self.modality

    @property
    def unusual(self) -> str:
        return f"{self.modality} is unlike the training scans"

    def learn_from(self, known: TrainingRange, data: EncodedCases, codes: np.ndarray | None) -> TrainingRange:
        most = novelty_of(cast(InputKind, self), known, *data[1:]).max()
        return known._replace(reach=max(float(most), known.reach or 1.0))

    def novelty(self, scaled: np.ndarray) -> np.ndarray:
        """The root mean square z-score of the features that are known."""
        return np.sqrt(
            np.nansum(scaled**2, axis=1) / np.maximum((scaled == scaled).sum(axis=1), 1).astype(scaled.dtype)
        )

    def limit(self, quantile: float) -> float:
        return quantile

    def missing(self, examples: Examples, cases: np.ndarray) -> dict[str, np.ndarray]:
        return {self.modality: ~examples.has(self.name)[cases]}

    def hidden(self, examples: Examples) -> Examples:
        return replace(examples, index={**examples.index, self.name: np.full_like(examples.index[self.name], -1)})

    def stand_in(self, exemplars: Input, shares: Sequence[float]) -> Input:
        """An absent scan, as the teacher met them in training."""
        return Input(*(np.zeros_like(part[:1]) for part in exemplars))


@dataclass(frozen=True)
class Scans(FromScans):
    """A backbone's features of images. With `triplets`, an image is three consecutive slices.

    If `pooled`, a case is one example: the means over `window` stretches of its stacks. Otherwise any `window`
    consecutive images are one. An `aligned` stack that has one item keeps its images' features side by side, as each
    shows the same place in everyone.
    """

    triplets: bool
    window: int
    backbone: Backbone
    pooled: bool = False
    aligned: bool = False

    @property
    def parts(self) -> int:
        return len(HEIGHTS_MM) if self.aligned and self.pooled and self.window == 1 else 1

    def encode(self, cohort: Cohort) -> EncodedInput:
        owners = [at for at, case in enumerate(cohort.cases) for _ in case.scans.get(self.name, ())]
        series = [one for case in cohort.cases for one in case.scans.get(self.name, ())]
        features, prints = encode_series(self.backbone, series, self.triplets, self.name)
        rows, stacks = iter(features), list[list[list[Source]]]([] for _ in cohort.cases)
        for owner, one in zip(owners, series, strict=True):
            stacks[owner].append([Source(one, at, next(rows)) for at in range(image_count(one, self.triplets))])
        items: list[Parts] = []
        windows = []
        for own in stacks:
            if not own:
                windows.append(np.full((1, self.window), -1))
                continue
            some, index = self.arranged(own)
            windows.append(len(items) + index)
            items += some
        if self.pooled or not items:
            # A modality that nobody has still needs a row to look up.
            features = np.array(
                [features_of(item) for item in items] or [np.zeros(self.parts * self.backbone.width)], "f4"
            )
        return EncodedInput(features, windows, items, list(zip(owners, prints, strict=True)))

    def encode_shown(self, image: np.ndarray) -> np.ndarray:
        """An example `[window, features]` from what a model keeps of it. One unaligned image stands for its stack."""
        images = mosaics(image) if self.aligned else image[None]
        series = Series(self.name, len(images), images.shape[1:3], lambda: images)
        items, windows = self.arranged(
            [[Source(series, at, row) for at, row in enumerate(extract(self.backbone, list(images)))]]
        )
        return np.stack([features_of(items[at]) for at in windows[0]])

    def arranged(self, stacks: list[list[Source]]) -> tuple[list[Parts], np.ndarray]:
        """One case's items, and its examples `[examples, window]` as positions among them."""
        if self.pooled:
            count = self.window * self.parts
            means = [[image for stack in stacks for image in _stretch(stack, at, count)] for at in range(count)]
            return [means[at : at + self.parts] for at in range(0, count, self.parts)], np.arange(self.window)[None]
        items: list[Parts] = []
        windows = []
        for stack in stacks:
            # A series shorter than a window repeats its last image.
            starts = np.arange(max(len(stack) - self.window + 1, 1))
            windows.append(len(items) + np.minimum(starts[:, None] + np.arange(self.window), len(stack) - 1))
            items += [[[image]] for image in stack]
        return items, np.concatenate(windows)

    def fit_range(self, examples: Examples, labels: Labels, cases: np.ndarray) -> TrainingRange:
        return TrainingRange(*feature_moments(examples, labels, cases, self.name))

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


def features_of(item: Parts) -> np.ndarray:
    return np.concatenate([np.mean([image.features for image in part], axis=0) for part in item])


def _stretch(stack: list[Source], at: int, count: int) -> list[Source]:
    """One of `count` equal stretches. In a short stack, neighbouring ones share an image."""
    start = at * len(stack) // count
    return stack[start : max((at + 1) * len(stack) // count, start + 1)]
