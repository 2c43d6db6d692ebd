"""Simpler methods, whose predictions come in tables that pair with the network's."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd

from latentjax.alignment.cohorts import case_means
from latentjax.config.decision import OperatingPoint
from latentjax.data.cohort import Case, Cohort
from latentjax.data.splits import Labels, Split
from latentjax.diagnosis.decision import Decision, fit_decision
from latentjax.diagnosis.model import Model
from latentjax.evaluation import conventional
from latentjax.evaluation.cross_validation import Repeats, join_folds
from latentjax.features.examples import Examples, case_weights
from latentjax.inputs.kind import InputKind
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.runtime import machine
from latentjax.runtime.workers import WhenSent, elsewhere
from latentjax.training.inference import run_network
from latentjax.training.study import Study

CONVENTIONAL = ("logistic_regression", "tuned_logistic_regression", "random_forest")
# A shortcut is sought with the network's own learner for voxels, so that what it could find is found.
LEARNERS = {"aligned_voxels": "tuned_logistic_regression", "outside_brain": "discriminant"}
# From the training cases to `[cases, features]` of the whole cohort.
Features = Callable[[np.ndarray], np.ndarray]
# Waits for a baseline's predictions.
Pending = Callable[[], pd.DataFrame]


def conventional_baselines(study: Study, repeats: Repeats) -> dict[str, pd.DataFrame]:
    """Out-of-fold predictions of each conventional learner on the network's features."""
    return {name: wait() for name, wait in _conventional(study, repeats, []).items()}


def _conventional(study: Study, repeats: Repeats, jobs: list[Future]) -> dict[str, Pending]:
    features = _features_of(study, list(study.examples.features))
    return {learner: _refit(study, repeats, features, learner, jobs) for learner in CONVENTIONAL}


@contextmanager
def refitting_baselines(study: Study, repeats: Repeats) -> Iterator[dict[str, Pending]]:
    """Starts every baseline that the cohort allows, to run beside the block. All but the forest are linear."""
    jobs: list[Future] = []
    try:
        yield _start_baselines(study, repeats, jobs)
    finally:
        for job in jobs:
            job.cancel()


def _start_baselines(study: Study, repeats: Repeats, jobs: list[Future]) -> dict[str, Pending]:
    cases = study.cohort.cases
    tested = np.sort(np.concatenate([split.test for split in repeats[0]]))
    once = _majority(study.cohort, study.labels, tested)
    majority = pd.concat([once.assign(repeat=at + 1) for at in range(len(repeats))])
    baselines = {"majority": majority.copy, **_conventional(study, repeats, jobs)}
    features = {"age_and_sex": _demographics(cases), "acquisition": _acquisition(cases)}
    if len({cases[at].site for at in tested}) > 1:
        features["site"] = pd.get_dummies([case.site or "" for case in cases], dtype=float).to_numpy()
    preprocessor, pooled = study.preprocessor, case_features(study.examples)

    adjusted = {}

    def joined(name: str, kinds: Sequence[InputKind]) -> np.ndarray:
        adjusted[name] = _features_of(study, [kind.name for kind in kinds])
        return np.hstack([pooled[kind.name] for kind in kinds])

    if len(inputs := _inputs(preprocessor)) > 1:
        features |= {f"only_{name}": joined(f"only_{name}", kinds) for name, kinds in inputs.items()}
    ratios, voxels = ([kind for kind in preprocessor.measures if kind.field == field] for field in ("ratios", "voxels"))
    features["binding_ratio"] = joined("binding_ratio", ratios) if ratios else _binding_ratios(cases)[:, None]
    if voxels:
        features["aligned_voxels"] = joined("aligned_voxels", voxels)
        features["outside_brain"] = np.hstack([case_means(cases, name, "outside") for name in preprocessor.aligned])
    for name, each in features.items():
        # Scored only on those who have the input, as a guess for the others would flatter the network.
        known = ~np.isnan(each).all(axis=1)
        if known[tested].any():
            alike = (each[known] == each[known][0]).all()
            own = adjusted.get(name) or functools.partial(lambda fixed, _: fixed, each)
            wait = (
                majority.copy if alike else _refit(study, repeats, own, LEARNERS.get(name, "logistic_regression"), jobs)
            )
            baselines[name] = functools.partial(_among, wait, known)
    return baselines


def _among(wait: Pending, known: np.ndarray) -> pd.DataFrame:
    table = wait()
    return table[known[table.index]]


def fixed_baselines(
    model: Model, cohort: Cohort, examples: Examples, labels: Labels, cases: np.ndarray, positive: str | None
) -> dict[str, pd.DataFrame]:
    """Those that need no training: the majority, each site's, the model on each input alone, the binding ratio."""
    baselines = {"majority": _majority(cohort, labels, cases)}
    sites = np.array([cohort.cases[at].site or "" for at in cases])
    if len(set(sites)) > 1:
        baselines["site"] = pd.concat(_majority(cohort, labels, cases[sites == site]) for site in np.unique(sites))
    inputs = _inputs(model.preprocessor)
    for name in inputs if len(inputs) > 1 else ():
        if len(having := cases[~np.isnan(_pooled(examples, name)[cases]).all(axis=1)]):
            alone = examples
            for kind in model.preprocessor.kinds:
                alone = alone if kind.modality == name else kind.hidden(alone)
            logits = run_network(model.network, alone, examples.rows(having)).logits
            probabilities = model.calibration.probabilities(examples.pool(logits, having))
            baselines[f"only_{name}"] = table_of(cohort, labels, having, probabilities, model.decision)
    ratios = _binding_ratios([cohort.cases[at] for at in cases])
    if len(labels.classes) == 2 and positive and (known := ~np.isnan(ratios)).any():
        # No threshold is fitted, so only the order counts: low binding points to disease.
        baselines["binding_ratio"] = _cases(cohort, labels, cases[known]).assign(score=-ratios[known])
    return baselines


def case_features(examples: Examples) -> dict[str, np.ndarray]:
    """For each input, `[cases, features]`: the mean over a case's images or rows, or NaN without any."""
    return {name: _pooled(examples, name) for name in examples.features}


def _features_of(study: Study, names: Sequence[str]) -> Features:
    """The inputs `names` side by side, adjusted for sites and covariates as the network's are."""

    def joined(examples: Examples) -> np.ndarray:
        return np.hstack([_pooled(examples, name) for name in names])

    plain = functools.cache(lambda: joined(study.examples))
    return lambda train: plain() if (own := study.adjusted_on(train)) is study else joined(own.examples)


def _inputs(preprocessor: Preprocessor) -> dict[str, list[InputKind]]:
    """The network's inputs, by the modality that they come from."""
    kinds = preprocessor.kinds
    return {one.modality: [kind for kind in kinds if kind.modality == one.modality] for one in kinds}


def _pooled(examples: Examples, name: str) -> np.ndarray:
    has = examples.has(name)
    pooled = np.full((len(has), examples.features[name].shape[1]), np.nan, np.float32)
    if has.any():
        pooled[has] = examples.means(name, np.flatnonzero(has))
    return pooled


def _refit(study: Study, repeats: Repeats, features: Features, learner: str, jobs: list[Future]) -> Pending:
    """Starts a job for each fold, and adds those to `jobs`."""
    labels, learn, started = study.labels, getattr(conventional, learner), []
    for repeat, splits in enumerate(repeats):
        for fold, (train, test) in enumerate(splits):
            seed = (study.settings.seed, repeat, fold)
            jobs.append(
                elsewhere(
                    learn,
                    WhenSent(functools.partial(features, train)),
                    labels,
                    Split(labels.labelled(train), test),
                    seed,
                )
            )
            started.append((repeat, fold, train, test, jobs[-1]))

    def table(repeat: int, fold: int, train: np.ndarray, test: np.ndarray, job: Future) -> pd.DataFrame:
        # The discriminant's probabilities are for balanced classes already.
        decision = (
            None if learner == "discriminant" else plain_decision(study.settings, labels, train, study.positive_code)
        )
        return table_of(study.cohort, labels, test, job.result(), decision).assign(fold=fold + 1, repeat=repeat + 1)

    return lambda: join_folds([table(*one) for one in started])


def _cases(cohort: Cohort, labels: Labels, cases: np.ndarray) -> pd.DataFrame:
    columns = {
        "subject": labels.subjects[cases],
        "visit": [cohort.cases[at].visit for at in cases],
        "label": np.array(labels.classes)[labels.codes[cases]],
    }
    return pd.DataFrame(columns, index=cases).dropna(axis=1, how="all")


def table_of(
    cohort: Cohort, labels: Labels, cases: np.ndarray, probabilities: np.ndarray, decision: Decision | None = None
) -> pd.DataFrame:
    return _cases(cohort, labels, cases).assign(
        predicted=np.array(labels.classes)[decision(probabilities) if decision else probabilities.argmax(axis=1)],
        **{f"p_{name}": probabilities[:, at] for at, name in enumerate(labels.classes)},
    )


def plain_decision(point: OperatingPoint, labels: Labels, train: np.ndarray, positive: int | None) -> Decision:
    """The network's rule, less any sensitivity or specificity: a baseline has no inner folds to set those on."""
    counts = labels.subject_counts(train)
    return fit_decision(replace(point, sensitivity=None, specificity=None), positive, counts / counts.sum(), None)


def _majority(cohort: Cohort, labels: Labels, cases: np.ndarray) -> pd.DataFrame:
    """The best constant answer for `cases`. Each training fold's own majority can do worse than chance."""
    shares = np.bincount(labels.codes[cases], case_weights(labels.subjects[cases]), len(labels.classes))
    return table_of(cohort, labels, cases, np.tile(shares / shares.sum(), (len(cases), 1)))


def _demographics(cases: Sequence[Case]) -> np.ndarray:
    sexes = pd.Series([case.sex for case in cases], dtype=object)
    coded = pd.get_dummies(sexes, dtype=float).mask(sexes.isna(), axis=0)
    features = np.column_stack([np.array([case.age for case in cases], float), coded])
    return features[:, ~np.isnan(features).all(axis=0)]


def _acquisition(cases: Sequence[Case]) -> np.ndarray:
    """For each modality: whether there is one, its sizes, its count of slices and the words of its names."""
    details = []
    for case in cases:
        detail: dict[tuple, float] = {}
        for modality, scans in case.scans.items():
            detail[modality, "series"] = len(scans)
            detail[modality, "slices"] = sum(series.slices for series in scans)
            detail[modality, "pixels"] = float(np.mean([np.log(np.prod(series.size)) for series in scans]))
            for series in scans:
                marks = [series.size, series.name, *re.findall(r"[^\W_]+", series.name.casefold())]
                detail |= {(modality, "mark", mark): 1 for mark in marks}
        details.append(detail)
    counts = pd.Series([key for detail in details for key in detail], dtype=object).value_counts(sort=False)
    # A detail that only one case has cannot occur in both training and test, so it gets no column.
    shared = [key for key, count in counts.items() if count > 1]
    return np.array([[detail.get(key, 0) for key in shared] for detail in details], float)


def _binding_ratios(cases: Sequence[Case]) -> np.ndarray:
    def mean_ratio(case: Case) -> float:
        ratios = [one.binding_ratio() for scans in case.scans.values() for one in scans if one.binding_ratio]
        return float(np.mean(ratios)) if ratios else np.nan

    return np.array(list(machine.ahead(mean_ratio, cases, min(machine.cores(), 8))))
