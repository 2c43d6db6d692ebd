"""How often the 95% intervals cover, in simulations of the whole cross-validation, refitting included.

Subjects are Gaussian and the learner is ridge discriminant analysis, so each model's true performance is
known exactly. Run it as `python -m experiments.coverage`.
"""

import sys
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr
from threadpoolctl import threadpool_limits

from latentjax.cli.flags import Command
from latentjax.config.options import option
from latentjax.evaluation.estimates import Answers, estimate_all
from latentjax.evaluation.intervals import Figure, difference, interval, predictive_value

SIZES, FOLDS = (30, 100, 300), (5, 10)
STATED_PREVALENCE = 0.05
COMPARED = ("auc", "balanced_accuracy", "brier")
NODES, MASSES = np.polynomial.hermite_e.hermegauss(41)


class Scenario(NamedTuple):
    """`gap` is the distance between the class means. A subject's visits correlate at 0.5."""

    name: str
    gap: float
    features: int
    prevalence: float = 0.5
    repeats: int = 3
    most_visits: int = 1


SCENARIOS = (
    Scenario("no signal", 0.0, 10),
    Scenario("no signal, one repeat", 0.0, 10, repeats=1),
    Scenario("weak, 40 features", 0.8, 40),
    Scenario("moderate", 1.5, 10),
    Scenario("moderate, a quarter ill", 1.5, 10, prevalence=0.25),
    Scenario("moderate, 1 to 4 visits", 1.5, 10, most_visits=4),
    Scenario("nearly separable", 4.0, 10),
)


def simulate(
    rng: np.random.Generator, scenario: Scenario, subjects: int, folds: int
) -> dict[str, tuple[Figure | None, float]]:
    """One cohort's intervals, each with the true value for the models fitted in its folds."""
    ill = np.arange(subjects) < rng.binomial(subjects, scenario.prevalence)
    ill[:folds], ill[-folds:] = True, False
    subject = np.repeat(np.arange(subjects), rng.integers(scenario.most_visits, size=subjects) + 1)
    shift = np.full(scenario.features, scenario.gap / np.sqrt(scenario.features))
    own, visit = rng.normal(size=(subjects, len(shift))), rng.normal(size=(len(subject), len(shift)))
    x, y = (own[subject] + visit) / np.sqrt(2) + np.outer(ill[subject], shift), ill[subject]
    fold = np.argsort(np.argsort(ill + rng.random((scenario.repeats, subjects))))[:, subject] % folds

    estimates, truths = [], []
    # The baseline is the same learner on half of the features.
    for used in (len(shift), len(shift) // 2):
        slopes, biases = _discriminants(x[:, :used], y, fold[:, None] != np.arange(folds)[:, None])
        odds = np.take_along_axis(slopes @ x[:, :used].T + biases[..., None], fold[:, None], axis=1)[:, 0]
        answers = Answers(
            y.astype(int), subject, (odds > 0).astype(int), expit(odds[..., None] * [-1, 1]), 0 * subject, fold
        )
        estimates.append(estimate_all(answers, 2, 1))
        truths.append(_truth(slopes.reshape(-1, used), biases.ravel(), shift[:used], scenario.prevalence))
    figures = {name: one and interval(one, True) for name, one in estimates[0].items()}
    hits, rejections = figures["sensitivity"], figures["specificity"]
    figures["ppv_at_prevalence"] = hits and rejections and predictive_value(hits, rejections, STATED_PREVALENCE)
    results = {name: (figure, truths[0][name]) for name, figure in figures.items()}
    results["auc, uncorrected"] = estimates[0]["auc"] and interval(estimates[0]["auc"]), truths[0]["auc"]
    for name in COMPARED:
        first, second = (each[name] for each in estimates)
        gap = first and second and difference(first, second, True)
        results[f"{name} difference"] = gap, truths[0][name] - truths[1][name]
    return results


def _discriminants(x: np.ndarray, y: np.ndarray, training: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slopes and biases of the log odds, for all the masks `training` `[repeats, folds, cases]` at once."""
    masks = np.stack([training & ~y, training & y]).astype(float)
    counts = masks.sum(axis=-1)
    means = masks @ x / counts[..., None]
    scatter = (training[..., None, :] * x.T) @ x - np.einsum("krf,krfi,krfj->rfij", counts, means, means)
    ridge = x.shape[1] * np.eye(x.shape[1])
    covariance = (scatter + ridge) / counts.sum(axis=0)[..., None, None]
    slopes = np.linalg.solve(covariance, (means[1] - means[0])[..., None])[..., 0]
    return slopes, np.log(counts[1] / counts[0]) - (slopes * means.mean(axis=0)).sum(axis=-1)


def _truth(slopes: np.ndarray, biases: np.ndarray, shift: np.ndarray, prevalence: float) -> dict[str, float]:
    """The population's figures, as a mean over linear models. In each class their log odds are Gaussian."""
    spread, centres = np.linalg.norm(slopes, axis=1), np.stack([biases, biases + slopes @ shift])
    false, hits = ndtr(centres / spread).mean(axis=1)
    odds = centres[..., None] + spread[:, None] * NODES
    label, shares = np.array([0, 1])[:, None, None], np.array([1 - prevalence, prevalence])
    mass = shares[:, None, None] * MASSES / MASSES.sum() / len(biases)
    accuracy = shares @ [1 - false, hits]
    design, theta = np.stack([np.ones(odds.size), odds.ravel()]), np.zeros(2)
    for _ in range(12):
        fitted = expit(theta[0] + theta[1] * odds)
        information = (design * (mass * fitted * (1 - fitted)).ravel()) @ design.T
        theta += np.linalg.solve(information, design @ (mass * (label - fitted)).ravel())
    return {
        "auc": ndtr((centres[1] - centres[0]) / spread / np.sqrt(2)).mean(),
        "accuracy": accuracy,
        "balanced_accuracy": (hits + 1 - false) / 2,
        "sensitivity": hits,
        "specificity": 1 - false,
        "ppv": prevalence * hits / (shares @ [false, hits]),
        "npv": (1 - prevalence) * (1 - false) / (shares @ [1 - false, 1 - hits]),
        "ppv_at_prevalence": hits / (hits + false * (1 / STATED_PREVALENCE - 1)),
        "brier": (mass * (expit(odds) - label) ** 2).sum(),
        "overconfidence": (mass * expit(abs(odds))).sum() - accuracy,
        "calibration_bias": (mass * (expit(odds) - label)).sum(),
        "calibration_slope": theta[1],
    }


def measure(scenario: Scenario, subjects: int, runs: int, folds: int = 5) -> pd.DataFrame:
    """For each metric, over the runs that define it.

    `covers` is for the models fitted in a cohort's folds, `covers_method` for their mean over all cohorts.
    """
    rng, records = np.random.default_rng([subjects, SCENARIOS.index(scenario)]), defaultdict(list)
    for _ in range(runs):
        for name, (figure, truth) in simulate(rng, scenario, subjects, folds).items():
            if figure:
                records[name].append((figure["low"], figure["high"], truth))
    rows = {}
    for name, record in records.items():
        low, high, truth = np.array(record).T
        covers = [np.mean((low <= target) & (target <= high)) for target in (truth, truth.mean())]
        rows[name] = [*covers, np.median(high - low)]
    return pd.DataFrame.from_dict(rows, orient="index", columns=["covers", "covers_method", "width"])


@dataclass
class Flags:
    runs: int = option(400, "Simulated cohorts for each scenario and size.")


def run(runs: int = Flags.runs) -> None:
    """Measure the coverage of the intervals, in percent, on synthetic cohorts."""
    with threadpool_limits(1):
        designs = [(one, subjects, folds) for one in SCENARIOS for subjects in SIZES for folds in FOLDS]
        tables = {(one.name, subjects, folds): measure(one, subjects, runs, folds) for one, subjects, folds in designs}
    covers = 100 * pd.concat(tables)["covers"].unstack(sort=False)
    print(covers[["auc", "auc, uncorrected", "auc difference", "balanced_accuracy", "brier"]].round(1).to_string())
    summary = covers.agg(["min", "mean", "max"]).T.assign(within_90_to_98=((covers >= 90) & (covers <= 98)).sum())
    print(f"\nOver {len(designs)} designs, with {runs} synthetic cohorts in each\n{summary.round(1).to_string()}")


COMMAND = Command(run, (Flags,))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.coverage", sys.argv[1:]))
