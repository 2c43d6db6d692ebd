"""What a model remembers of its training scores, to refer a case whose scores are odd or mostly missing."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentjax.checks.units import HIGH, LEAST, LEAST_INFLUENCE, LOW, MOST, Ranges, fit_ranges, join_ranges
from latentjax.data.cohort import Cohort
from latentjax.features.examples import case_weights

OUT_OF_RANGE, ODD, LACKING = "a score is out of range", "scores do not go together", "key scores are missing"
# The share of ordinary subjects that each check may refer.
FALSE_ALARMS = 0.005
FOLDS = 5
# Scores are predicted from each other among this many of the most telling ones.
MOST_RELATED = 40
# Keeps a score that is the sum of others from being held to the last digit.
SHRINKAGE = 0.1
# Bounds on how far outside its training range a score may lie, in widths of that range.
SCORE_TOLERANCE = (0.5, 2.0)
# A misfit is odd only if it is this many times the worst that the column had in training.
LEAST_MISFIT = 1.5
# Past this many widths of a compact training range, the network's answer means nothing.
FAR = 3.0
# A case may always lack less than half of the scores, and of what they tell about the class.
LEAST_LACKING = 0.49


class Relations(NamedTuple):
    """A normal distribution over some `columns`, each less its `centre` and over its `scale`."""

    columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    correlation: np.ndarray


class ScoreProfile(NamedTuple):
    """`importance` has an entry for each score, and the rest is about those that are numbers.

    Attributes:
        importance: The share of what single scores tell about the class.
        worst_misfit: For each related column, the furthest that a held-out row lay from its expected value.
        limits: Of the excess over the range, of the misfit, and of the share that is lacking.
    """

    ranges: Ranges
    relations: Relations
    worst_misfit: np.ndarray
    importance: np.ndarray
    limits: np.ndarray


def fit_profile(cohort: Cohort, columns: Mapping[str, object], codes: np.ndarray) -> ScoreProfile:
    """`cohort` holds only training cases, and `codes` their classes. `columns` are None for numbers."""
    numbers, people = numbers_of(cohort, columns), pd.factorize(cohort.row_subjects, sort=True)[0]
    weights, codes = case_weights(people), codes[cohort.row_cases]
    importance = _importance(cohort.scores[list(columns)], codes, weights)
    is_number = np.array([categories is None for categories in columns.values()])
    ranges = fit_ranges(numbers, codes, weights)
    graded = np.flatnonzero(~ranges.two_valued & (ranges.highest[HIGH] > ranges.lowest[LOW]))
    related = np.sort(graded[np.argsort(-importance[is_number][graded], kind="stable")[:MOST_RELATED]])

    excess, misfits = np.zeros(len(numbers)), np.zeros((len(numbers), len(related)))
    for held in (people % FOLDS == fold for fold in range(min(FOLDS, people.max() + 1))):
        rest = numbers[~held]
        excess[held] = np.fmax.reduce(_excess(numbers[held], *_extremes(rest)), axis=1, initial=0)
        misfits[held] = _misfits(_relate(rest, weights[~held], related), numbers[held])
    excess, misfits = (pd.DataFrame(each).groupby(people).max().to_numpy() for each in (excess, misfits))
    # Each training subject is measured against the worst of the others, as a new one will be against all.
    second, worst = np.sort(misfits, axis=0)[-2:].clip(min=1)
    oddness = (misfits / np.where(misfits == worst, second, worst)).max(axis=1, initial=0)
    # Few subjects understate how extreme an honest one can be.
    slack = 1 + 20 / len(oddness)
    limits = [
        np.clip(np.quantile(excess, 1 - FALSE_ALARMS, method="higher"), *SCORE_TOLERANCE) * slack,
        max(np.quantile(oddness, 1 - FALSE_ALARMS, method="higher"), LEAST_MISFIT) * slack,
        max(np.quantile(lacking_share(cohort, columns, importance), 0.98, method="higher"), LEAST_LACKING),
    ]
    return ScoreProfile(ranges, _relate(numbers, weights, related), worst, importance, np.array(limits))


def widen_profile(profile: ScoreProfile, cohort: Cohort, columns: Mapping[str, object]) -> ScoreProfile:
    """So that the subjects of a further `cohort`, which the model has learnt from, are not unusual."""
    numbers, weights = numbers_of(cohort, columns), case_weights(cohort.row_subjects)
    ranges = join_ranges(profile.ranges, fit_ranges(numbers, np.zeros(len(weights), int), weights))
    misfit = np.maximum(profile.worst_misfit, _misfits(profile.relations, numbers).max(axis=0))
    # A site may do without some tests. One subject who lacks them shows nothing of the kind.
    lacking = np.sort(np.r_[0, 0, lacking_share(cohort, columns, profile.importance)])[-3 - len(cohort.cases) // 50]
    return profile._replace(ranges=ranges, worst_misfit=misfit, limits=np.maximum(profile.limits, [0, 0, lacking]))


def narrow_profile(profile: ScoreProfile, columns: Mapping[str, object], kept: Collection[str]) -> ScoreProfile:
    """For those of `columns` that are `kept`."""
    chosen = np.array([name in kept for name in columns])
    numbers = chosen[[categories is None for categories in columns.values()]]
    places, centre, scale, correlation = profile.relations
    related = numbers[places]
    relations = Relations(
        (np.cumsum(numbers) - 1)[places[related]],
        centre[related],
        scale[related],
        correlation[np.ix_(related, related)],
    )
    ranges, importance = Ranges(*(part[..., numbers] for part in profile.ranges)), profile.importance[chosen]
    importance = importance * profile.importance.sum() / importance.sum()
    return ScoreProfile(ranges, relations, profile.worst_misfit[related], importance, profile.limits)


def score_doubts(
    profile: ScoreProfile, cohort: Cohort, columns: Mapping[str, object]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """For each case: the reasons to refer it, and whether a score is far outside anything seen in training.

    Each of a case's rows is checked, as the mean that the network sees would hide one wild value among many.
    """
    numbers, ranges, influence = numbers_of(cohort, columns), profile.ranges, influence_of(profile, columns)
    least, most = ranges.lowest[LEAST], ranges.highest[MOST]
    excess = _excess(numbers, least, most)
    # A whole-number test that has fractions, and is unusually low or high, was rescaled.
    rescaled = ranges.whole & (numbers % 1 > 0) & ((numbers < least) | (4 * abs(numbers) < ranges.lowest[LOW]))
    odd = (_misfits(profile.relations, numbers) > profile.limits[1] * profile.worst_misfit).any(axis=1)
    # A long-tailed score, such as an enzyme level, honestly lands many widths outside the range. So does any, if
    # that range is of few subjects.
    tail = (most - least) / np.maximum(ranges.highest[HIGH] - ranges.lowest[LOW], (most - least) / 30 + 1e-30)
    far = (most > least) & (excess > FAR * np.maximum(tail / 1.5, 1) * (1 + 30 / (ranges.subjects + 1e-9)))

    def any_row(marked: np.ndarray) -> np.ndarray:
        return np.bincount(cohort.row_cases, marked, len(cohort.cases)) > 0

    doubts = {
        # The range of a case's mean is checked with the network's other inputs.
        OUT_OF_RANGE: any_row((excess > profile.limits[0]).any(axis=1)) & (np.bincount(cohort.row_cases) > 1),
        ODD: any_row(odd | (rescaled @ influence >= LEAST_INFLUENCE)),
        LACKING: lacking_share(cohort, columns, profile.importance) > profile.limits[2] + 1e-6,
    }
    return doubts, any_row(far @ influence >= LEAST_INFLUENCE)


def influence_of(profile: ScoreProfile, columns: Mapping[str, object]) -> np.ndarray:
    """For each column of numbers, its importance, or an even share if that is more."""
    return np.maximum(profile.importance, 1 / len(columns))[[categories is None for categories in columns.values()]]


def numbers_of(cohort: Cohort, columns: Mapping[str, object]) -> np.ndarray:
    return cohort.scores[[name for name, categories in columns.items() if categories is None]].to_numpy(float)


def lacking_share(cohort: Cohort, columns: Mapping[str, object], importance: np.ndarray) -> np.ndarray:
    """For each case, the share of the scores that it lacks or, if that is more, of their importance."""
    known = cohort.scores[list(columns)].notna().to_numpy()
    lacks = ~pd.DataFrame(known).groupby(cohort.row_cases).any().to_numpy()
    return np.maximum(lacks.mean(axis=1), lacks @ importance)


def _importance(table: pd.DataFrame, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The variance of each column's ranks that lies between the classes, beyond chance, as a share of all."""
    ranks = table.rank(pct=True).to_numpy(float)
    known = weights[:, None] * (~np.isnan(ranks) & (codes >= 0)[:, None])
    people = np.maximum(known.sum(axis=0), 1e-9)
    centred = np.nan_to_num(ranks - np.nansum(known * ranks, axis=0) / people)
    members = (codes == np.unique(codes)[:, None]).astype(float)
    between = ((members @ (known * centred)) ** 2 / np.maximum(members @ known, 1e-9)).sum(axis=0)
    variance = (known * centred**2).sum(axis=0) / people
    # Chance alone gives each column a statistic of 1 for each class, and that much is spread over all.
    statistic = np.maximum(between / (variance + 1e-12) - len(members), 0) + 1 / len(people)
    return statistic / (statistic.sum() + len(members))


def _extremes(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.fmin.reduce(numbers), np.fmax.reduce(numbers)


def _excess(numbers: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """How far each value lies outside its range, in widths of that range."""
    return np.maximum(least - numbers, numbers - most) / np.where(most > least, most - least, np.maximum(abs(most), 1))


def _relate(numbers: np.ndarray, weights: np.ndarray, columns: np.ndarray) -> Relations:
    values = numbers[:, columns]
    known = weights[:, None] * ~np.isnan(values)
    known /= np.maximum(known.sum(axis=0), 1e-30)
    centre = np.nansum(known * values, axis=0)
    spread = np.sqrt(np.nansum(known * (values - centre) ** 2, axis=0))
    scale = np.where(spread > 1e-9 * abs(centre), spread, np.inf)
    z = np.nan_to_num((values - centre) / scale) * np.sqrt(known)
    shrinkage = min(SHRINKAGE + len(columns) / weights.sum() / 4, 0.9)
    return Relations(columns, centre, scale, (1 - shrinkage) * z.T @ z + shrinkage * np.eye(len(columns)))


def _misfits(relations: Relations, numbers: np.ndarray) -> np.ndarray:
    """How many standard deviations each related value lies from what the row's other values predict."""
    z = (numbers[:, relations.columns] - relations.centre) / relations.scale
    misfits, (patterns, which) = np.zeros(z.shape), np.unique(~np.isnan(z), axis=0, return_inverse=True)
    for at, known in enumerate(patterns):
        precision, cells = np.linalg.inv(relations.correlation[np.ix_(known, known)]), np.ix_(which == at, known)
        misfits[cells] = abs(z[cells] @ precision) / np.sqrt(np.diag(precision))
    return misfits
