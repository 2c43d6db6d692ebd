"""Examples: what a network sees of a cohort. They pair inputs within a case, never across people."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentjax.data.cohort import Series
from latentjax.models.batches import Input

# Up to this many, a case's examples are all the combinations of its inputs. Beyond it, each input is cycled.
ALL_COMBINATIONS = 64


class Source(NamedTuple):
    """One input of the backbone: the series and the slice at which it starts, and its own features."""

    series: Series
    position: int
    features: np.ndarray


# What an item of a modality is made of. Its features are those of its parts side by side, each a mean over images.
Parts = Sequence[Sequence[Source]]


@dataclass(frozen=True, eq=False)
class Examples:
    """The examples of a cohort, in the order of its cases. Every case has at least one.

    Attributes:
        features: For each input, `[items, features]`: the features of images, or each case's voxels or scores.
        index: For each input, `[examples, window]` rows of its features, or -1 where the case lacks it.
        case: The position in the cohort of each example's case.
        sources: For each modality, the images of each item.
        slice_prints: For each case, a `SLICE_PRINT` of each of its slices.
    """

    features: Mapping[str, np.ndarray]
    index: Mapping[str, np.ndarray]
    case: np.ndarray
    sources: Mapping[str, Sequence[Parts]] = field(default_factory=dict)
    slice_prints: Sequence[np.ndarray] = ()

    def rows(self, cases: np.ndarray) -> np.ndarray:
        """The examples of `cases`, case after case in the order given."""
        start, stop = np.searchsorted(self.case, cases), np.searchsorted(self.case, cases, side="right")
        counts = stop - start
        return np.repeat(start - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())

    def has(self, name: str) -> np.ndarray:
        """For each case of the cohort, whether it has the input `name`."""
        return self.index[name][np.flatnonzero(np.diff(self.case, prepend=-1)), 0] >= 0

    def means(self, name: str, cases: np.ndarray) -> np.ndarray:
        """Each case's mean item of the input `name`, which they must all have."""
        bounds = zip(np.searchsorted(self.case, cases), np.searchsorted(self.case, cases + 1), strict=True)
        return np.stack([self.features[name][np.unique(self.index[name][a:b])].mean(axis=0) for a, b in bounds])

    def select(self, cases: np.ndarray) -> "Examples":
        """The examples of `cases`, which are numbered anew."""
        rows = self.rows(cases)
        index = {name: positions[rows] for name, positions in self.index.items()}
        return Examples(self.features, index, np.repeat(np.arange(len(cases)), np.bincount(self.case)[cases]))

    def case_inputs(self, cases: np.ndarray) -> dict[str, Input]:
        """A batch with each case as one example, the mean of its own."""
        if len(rows := self.rows(cases)) == len(cases):
            return self.inputs(rows)
        each = [self.inputs(self.rows(case)) for case in cases[:, None]]
        return {
            name: Input(*(np.stack([one[name][part].mean(axis=0) for one in each]) for part in (0, 1)))
            for name in self.index
        }

    def inputs(self, rows: np.ndarray) -> dict[str, Input]:
        """A batch for a network."""
        return {name: gather(self.features[name], index[rows]) for name, index in self.index.items()}

    def pool(self, values: np.ndarray, cases: np.ndarray) -> np.ndarray:
        """The mean for each case of `values`, which has an entry for each of `rows(cases)`."""
        counts = np.bincount(self.case)[cases]
        sums = np.add.reduceat(values, np.cumsum(counts) - counts, axis=0, dtype=np.float64)
        return sums / counts.reshape(-1, *[1] * (values.ndim - 1))

    def weights(self, cases: np.ndarray, subjects: np.ndarray) -> np.ndarray:
        """A weight for each of `rows(cases)`, such that every subject weighs 1."""
        counts = np.bincount(self.case)[cases]
        return np.repeat(case_weights(subjects[cases]) / counts, counts)


def case_weights(subjects: np.ndarray) -> np.ndarray:
    """A weight for each case, such that every subject weighs 1 however many visits they have."""
    codes = pd.factorize(subjects)[0]
    return 1 / np.bincount(codes)[codes]


def gather(items: np.ndarray, index: np.ndarray) -> Input:
    """Works on NumPy arrays and under `jit`. What is absent becomes zeros, though a NaN may stay."""
    present = (index[..., 0] >= 0).astype(np.float32)
    if isinstance(index, np.ndarray) and present.all():
        return Input(items[index], present)
    return Input(items[index * (index >= 0)] * present[..., None, None], present)


def as_examples(batch: Mapping[str, Input]) -> Examples:
    """A batch as examples, each a case of its own."""
    features, index = {}, {}
    for name, (values, present) in batch.items():
        features[name] = np.reshape(values, (-1, values.shape[-1]))
        index[name] = np.where(present[:, None], np.arange(len(features[name])).reshape(len(values), -1), -1)
    return Examples(features, index, np.arange(len(present)))


def join_examples(parts: Sequence[Examples]) -> Examples:
    """The cases of each part in turn."""
    features, index = {}, {}
    for name in parts[0].features:
        features[name] = np.concatenate([part.features[name] for part in parts])
        starts = np.cumsum([0] + [len(part.features[name]) for part in parts])
        index[name] = np.concatenate(
            [np.where(part.index[name] < 0, -1, part.index[name] + starts[at]) for at, part in enumerate(parts)]
        )
    starts = np.cumsum([0] + [part.case[-1] + 1 for part in parts])
    return Examples(features, index, np.concatenate([part.case + starts[at] for at, part in enumerate(parts)]))


def combine_windows(windows: Mapping[str, list[np.ndarray]]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The `index` and `case` of the examples that pair each case's windows of its several inputs."""
    counts = np.array([[len(some) for some in each] for each in windows.values()])
    whole = counts.prod(axis=0) <= ALL_COMBINATIONS
    sizes = np.where(whole, counts.prod(axis=0), counts.max(axis=0))
    case = np.repeat(np.arange(len(sizes)), sizes)
    within = np.arange(sizes.sum()) - (np.cumsum(sizes) - sizes)[case]
    strides = np.where(whole, np.cumprod(counts, axis=0) // counts, 1)
    index = {}
    for (name, each), count, stride in zip(windows.items(), counts, strides, strict=True):
        chosen = (np.cumsum(count) - count)[case] + within // stride[case] % count[case]
        index[name] = np.concatenate(each)[chosen].astype(np.int32)
    return index, case
