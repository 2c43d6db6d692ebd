"""Test scores, or any other table of features, as an `InputKind`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from latentjax.checks import score_profile
from latentjax.data.cohort import Cohort
from latentjax.data.splits import Labels
from latentjax.features.examples import Examples
from latentjax.features.trends import trends_so_far
from latentjax.inputs.kind import EncodedCases, EncodedInput, TrainingRange
from latentjax.models.batches import SCORES, Input

# Networks clip it to "none of the known categories", and the range check then refers the case.
UNKNOWN_CATEGORY = -1000.0
# Each score's name, with its categories if it is text.
Columns = Mapping[str, tuple[str, ...] | None]


@dataclass(frozen=True)
class Scores:
    """A case has one example, the mean of its rows. Networks do better on that than on each row, pooled.

    After the `columns` come the rates of change of those named in `trends`, over the person's visits so far.
    """

    columns: Columns
    trends: tuple[str, ...] = ()
    name = modality = SCORES
    unusual = score_profile.OUT_OF_RANGE

    @property
    def feature_names(self) -> list[str]:
        """A column of text has a feature for each category."""
        each = ([f"{name}: {one}" for one in categories or ()] or [name] for name, categories in self.columns.items())
        return [name for names in each for name in names] + [f"{name}: trend" for name in self.trends]

    @property
    def starts(self) -> np.ndarray:
        """Where each column's features begin."""
        return np.cumsum([0, *(len(categories or "1") for categories in self.columns.values())])[:-1]

    @property
    def feature_columns(self) -> np.ndarray:
        """For each feature, the position of its column."""
        places = {name: at for at, name in enumerate(self.columns)}
        own = [places[name] for name, categories in self.columns.items() for _ in categories or "1"]
        return np.array(own + [places[name] for name in self.trends], int)

    def decode(self, features: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
        """The columns `names` of rows of features, as a user would write them. What is no column stays empty."""
        starts, table = dict(zip(self.columns, self.starts, strict=True)), {}
        for name in filter(starts.__contains__, names):
            if (categories := self.columns[name]) is None:
                # The shortest digits that give this float32, so 0.1 does not become 0.10000000149.
                table[name] = features[:, starts[name]].astype(str).astype(float)
                continue
            block = features[:, starts[name] : starts[name] + len(categories)]
            texts = np.where(block[:, 0] < 0, "(a new category)", np.array(categories, object)[block.argmax(axis=1)])
            table[name] = np.where(np.isnan(block[:, 0]), np.nan, texts)
        return pd.DataFrame(table, index=range(len(features))).reindex(columns=names)

    def encode(self, cohort: Cohort) -> EncodedInput:
        means = pd.DataFrame(as_numbers(cohort.scores, self.columns), dtype=np.float64).groupby(cohort.row_cases).mean()
        cases = np.arange(len(cohort.cases))
        means = means.reindex(cases).to_numpy()
        places = {name: at for at, name in enumerate(self.feature_names[: means.shape[1]])}
        trends = trends_so_far(cohort, means[:, [places[name] for name in self.trends]])
        return EncodedInput(np.hstack([means, trends], dtype=np.float32), list(cases.reshape(-1, 1, 1)))

    def fit_range(self, examples: Examples, labels: Labels, cases: np.ndarray) -> TrainingRange:
        return _span(examples.features[SCORES][cases])

    def learn_from(self, known: TrainingRange, data: EncodedCases, codes: np.ndarray | None) -> TrainingRange:
        cohort = data.cohort.select(data.cases)
        if codes is not None:
            return TrainingRange(
                known.centre, known.width, None, score_profile.fit_profile(cohort, self.columns, codes)
            )
        ends = [known.centre - known.width / 2, known.centre + known.width / 2]
        scores = data.examples.features[SCORES][data.cases]
        # A category that the model does not know must stay out of range.
        wider = _span(np.vstack([*ends, np.where(scores == UNKNOWN_CATEGORY, np.nan, scores)]))
        return wider._replace(
            profile=known.profile and score_profile.widen_profile(known.profile, cohort, self.columns)
        )

    def novelty(self, scaled: np.ndarray) -> np.ndarray:
        """How far the worst score lies outside its training range, in widths of that range."""
        return np.fmax.reduce(abs(scaled) - 0.5, axis=1, initial=0)

    def limit(self, quantile: float) -> float:
        """Among thousands of columns, an honest subject nearly always has one that lies far out."""
        least, most = score_profile.SCORE_TOLERANCE
        return float(np.clip(quantile, least, most * max(1, len(self.columns) / 100)))

    def doubts(
        self, known: TrainingRange, data: EncodedCases, novelties: np.ndarray, own_cohort: bool
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """In the model's `own_cohort` an extreme score is part of what is being measured, so it is still answered."""
        cohort, places = data.cohort.select(data.cases), np.unique(data.cases, return_inverse=True)[1]
        if known.profile is None:
            lacking = score_profile.lacking_share(cohort, self.columns, np.zeros(len(self.columns)))[places]
            return {score_profile.LACKING: lacking > score_profile.LEAST_LACKING}, np.zeros(len(places), bool)
        doubts, far = score_profile.score_doubts(known.profile, cohort, self.columns)
        return {reason: applies[places] for reason, applies in doubts.items()}, far[places] & (not own_cohort)

    def missing(self, examples: Examples, cases: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.columns, np.isnan(examples.features[SCORES][cases][:, self.starts]).T, strict=True))

    def hidden(self, examples: Examples) -> Examples:
        blank = np.full_like(examples.features[SCORES], np.nan)
        return replace(examples, features={**examples.features, SCORES: blank})

    def stand_in(self, exemplars: Input, shares: Sequence[float]) -> Input:
        """The exemplars' mean, since a teacher may have learnt that a missing score tells of disease."""
        usual = np.ma.average(np.ma.masked_invalid(exemplars.values), axis=0, weights=shares, keepdims=True)
        return Input(np.ma.filled(usual, np.nan).astype(np.float32), np.ones(1, np.float32))


def columns_of(scores: pd.DataFrame) -> Columns:
    """Sorted by name, so that their order in the file changes nothing."""
    texts = scores.select_dtypes(exclude="floating")
    # A text column that is empty here still needs a category, to keep its place.
    categories = {name: tuple(sorted(set(_folded(column).dropna()))) or ("",) for name, column in texts.items()}
    return {name: categories.get(name) for name in sorted(scores.columns)}


def columns_with_trends(cohort: Cohort) -> tuple[str, ...]:
    """The numbers that change between the visits of some person whose visits have a known order."""
    numbers = cohort.scores.select_dtypes("floating")
    if numbers.empty or len(set(cohort.subjects)) == len(cohort.cases):
        return ()
    means = numbers.groupby(cohort.row_cases).mean().reindex(range(len(cohort.cases))).to_numpy()
    return tuple(sorted(numbers.columns[(abs(trends_so_far(cohort, means)) > 1e-9).any(axis=0)]))


def as_numbers(table: pd.DataFrame, columns: Columns) -> np.ndarray:
    """`[rows, features]`, with a feature for each category of a column of text."""
    return np.hstack([_numbers(table[name], categories) for name, categories in columns.items()])


def _span(scores: np.ndarray) -> TrainingRange:
    low, high = np.fmin.reduce(scores), np.fmax.reduce(scores)
    return TrainingRange((low + high) / 2, np.where(high > low, high - low, np.maximum(abs(high), 1)))


def _numbers(column: pd.Series, categories: tuple[str, ...] | None) -> np.ndarray:
    if categories is None:
        return column.to_numpy(np.float32)[:, None]
    codes = pd.Index([text.casefold() for text in categories]).get_indexer(_folded(column))
    block = np.eye(len(categories), dtype=np.float32)[codes]
    block[codes < 0] = UNKNOWN_CATEGORY
    block[column.isna().to_numpy()] = np.nan
    return block


def _folded(column: pd.Series) -> pd.Series:
    return column.map(str.casefold, na_action="ignore")
