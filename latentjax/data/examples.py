"""Examples: what a network sees of a cohort. They pair inputs within a case, never across people."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from latentjax.data.cohort import Cohort, Series
from latentjax.data.features import Backbone, encode_series, image_at, image_count
from latentjax.data.head_mask import head_alone
from latentjax.data.slice_prints import SLICE_PRINT
from latentjax.errors import InputError
from latentjax.models.autoencoders import SCORES
from latentjax.models.layers import Input

# Up to this many, a case's examples are all the combinations of its inputs. Beyond it, each input is cycled.
ALL_COMBINATIONS = 64
# Encodings clip it to "none of the known categories", and the range check then refers the case.
UNKNOWN_CATEGORY = -1000.0


@dataclass(frozen=True, eq=False)
class Examples:
    """The examples of a cohort, in the order of its cases. Every case has at least one.

    Attributes:
        banks: For each input, `[items, features]`: the features of images, or each case's mean scores.
        index: For each input, `[examples, window]` positions in its bank, or -1 where the case lacks it.
        case: The position in the cohort of each example's case.
        sources: For each modality, the series and the slice at which each item starts.
        slice_prints: For each case, a `SLICE_PRINT` of each of its slices.
    """

    banks: Mapping[str, np.ndarray]
    index: Mapping[str, np.ndarray]
    case: np.ndarray
    sources: Mapping[str, Sequence[tuple[Series, int]]] = field(default_factory=dict)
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
        return np.stack([self.banks[name][np.unique(self.index[name][a:b])].mean(axis=0) for a, b in bounds])

    def inputs(self, rows: np.ndarray) -> dict[str, Input]:
        """A batch for a network."""
        return {name: gather(self.banks[name], index[rows]) for name, index in self.index.items()}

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


def gather(bank: np.ndarray, index: np.ndarray) -> Input:
    """Works on NumPy arrays and under `jit`."""
    present = (index[..., 0] >= 0).astype(np.float32)
    return Input(bank[index * (index >= 0)] * present[..., None, None], present)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Encoder:
    """The preprocessing that a model remembers.

    Attributes:
        triplets: The modalities that are read as triplets of slices.
        window: Consecutive triplets in one example.
        columns: Each score's name, with its categories if it is text.
    """

    modalities: tuple[str, ...] = ()
    triplets: tuple[str, ...] = ()
    window: int = 1
    backbone: Backbone | None = None
    columns: Mapping[str, tuple[str, ...] | None] = field(default_factory=dict)

    def __call__(self, cohort: Cohort) -> Examples:
        if self.columns and SCORES in self.modalities:
            raise InputError(f"A column of scans cannot be called '{SCORES}'. Rename it.")
        banks: dict[str, np.ndarray] = {}
        windows: dict[str, list[np.ndarray]] = {}
        sources: dict[str, list[tuple[Series, int]]] = {}
        digests = [[np.empty(0, SLICE_PRINT)] for _ in cohort.cases]
        for modality in self.modalities:
            assert self.backbone is not None
            triplets = modality in self.triplets
            owned = [(at, one) for at, case in enumerate(cohort.cases) for one in case.scans.get(modality, ())]
            encoded = encode_series(self.backbone, [one for _, one in owned], triplets, modality)
            # A modality that nobody has still needs a row to look up.
            banks[modality] = encoded.features if owned else np.zeros((1, encoded.features.shape[1]), "f4")
            sources[modality] = [(one, at) for _, one in owned for at in range(image_count(one, triplets))]
            windows[modality] = _windows(cohort, modality, triplets, self.window if triplets else 1)
            for (at, _), some in zip(owned, encoded.slice_prints, strict=True):
                digests[at].append(some)
        if self.columns:
            banks[SCORES] = self.scores(cohort)
            windows[SCORES] = list(np.arange(len(cohort.cases)).reshape(-1, 1, 1))
        index, case = _combine(windows)
        return Examples(banks, index, case, sources, [np.concatenate(some) for some in digests])

    def scores(self, cohort: Cohort) -> np.ndarray:
        """The bank of scores: each case's mean, with a column for each category."""
        return _case_means(self._numbers(cohort.scores), cohort)

    @property
    def score_names(self) -> list[str]:
        """A name for each column of the bank of scores."""
        return [
            name if category is None else f"{name}: {category}"
            for name, categories in self.columns.items()
            for category in categories or [None]  # type: ignore[list-item]
        ]

    def images(self, examples: Examples, row: int) -> dict[str, np.ndarray]:
        """The head in the image at the middle of an example's window, for each modality that it has."""
        images = {}
        for modality in self.modalities:
            window = examples.index[modality][row]
            if window[0] >= 0:
                series, position = examples.sources[modality][window[len(window) // 2]]
                images[modality] = head_alone(image_at(series.load(), position, modality in self.triplets))
        return images

    def _numbers(self, scores: pd.DataFrame) -> np.ndarray:
        blocks = []
        for name, categories in self.columns.items():
            if categories is None:
                blocks.append(scores[name].to_numpy(np.float32)[:, None])
                continue
            codes = pd.Index([text.casefold() for text in categories]).get_indexer(_folded(scores[name]))
            block = np.eye(len(categories), dtype=np.float32)[codes]
            block[codes < 0] = UNKNOWN_CATEGORY
            block[scores[name].isna().to_numpy()] = np.nan
            blocks.append(block)
        return np.hstack(blocks)


def columns_of(scores: pd.DataFrame) -> dict[str, tuple[str, ...] | None]:
    """The columns for an `Encoder`, sorted by name so that their order in the file changes nothing."""
    texts = scores.select_dtypes(exclude="floating")
    # A text column that is empty here still needs a category, to keep its place.
    categories = {name: tuple(sorted(set(_folded(column).dropna()))) or ("",) for name, column in texts.items()}
    return {name: categories.get(name) for name in sorted(scores.columns)}


def _case_means(scores: np.ndarray, cohort: Cohort) -> np.ndarray:
    """Networks do better on the mean of a person's rows than on each row with their answers pooled."""
    rows = [row for case in cohort.cases for row in case.rows]
    owners = np.repeat(np.arange(len(cohort.cases)), [len(case.rows) for case in cohort.cases])
    means = pd.DataFrame(scores[rows], dtype=np.float64).groupby(owners).mean()
    return means.reindex(range(len(cohort.cases))).to_numpy(np.float32, copy=True)


def _folded(column: pd.Series) -> pd.Series:
    return column.map(str.casefold, na_action="ignore")


def _windows(cohort: Cohort, modality: str, triplets: bool, width: int) -> list[np.ndarray]:
    """For each case, `[windows, width]` bank positions. A short series repeats its last image."""
    windows, first = [], 0
    for case in cohort.cases:
        runs = []
        for series in case.scans.get(modality, ()):
            count = image_count(series, triplets)
            starts = np.arange(max(count - width + 1, 1))
            runs.append(first + np.minimum(starts[:, None] + np.arange(width), count - 1))
            first += count
        windows.append(np.concatenate(runs) if runs else np.full((1, width), -1))
    return windows


def _combine(windows: Mapping[str, list[np.ndarray]]) -> tuple[dict[str, np.ndarray], np.ndarray]:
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
