"""Learning from real subjects together with generated ones, which stand for those whose data is not at hand."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from latentjax.data.splits import Labels, stratified_folds
from latentjax.diagnosis.model import Model
from latentjax.features.examples import Examples, as_examples, case_weights, join_examples
from latentjax.features.population import Population, generate
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.models.batches import Input
from latentjax.models.network import Network
from latentjax.training.inference import run_on_cases
from latentjax.training.learner import TrainingSet, out_of_fold
from latentjax.training.solving import solve_nested
from latentjax.transforms.calibration import Calibration, fit_calibration, log_prior

FOLDS = 3
# Once this many of the subjects that matter have been held out, further folds add little.
ENOUGH_HELD_OUT = 100
# Several generated cases may stand for one subject, which averages out their noise. Wide inputs get fewer.
MOST_COPIES, FEWEST_CASES, MOST_CASES, MOST_NUMBERS = 8, 200, 3000, 100_000


class Lesson(NamedTuple):
    """Cases to learn from.

    Attributes:
        names: What keeps cases in one fold. Two data sets may use one name for two people, so it is not the subject.
        honest: Whether holding a case out shows how a stranger would fare. It does not for a generated one.
        trial: Whether it is generated to be like a stranger. Such a case is only ever held out.
    """

    examples: Examples
    labels: Labels
    names: np.ndarray
    honest: np.ndarray
    trial: np.ndarray

    @property
    def cases(self) -> np.ndarray:
        return np.arange(len(self.names))

    @property
    def taught(self) -> np.ndarray:
        """The labelled cases that are trained on."""
        return self.labels.labelled(self.cases[~self.trial])

    @property
    def prior(self) -> np.ndarray:
        return log_prior(self.labels.codes[self.taught], case_weights(self.labels.subjects[self.taught]))

    @classmethod
    def of(cls, examples: Examples, labels: Labels, cases: np.ndarray, honest: bool = True) -> "Lesson":
        own = labels._replace(codes=labels.codes[cases], subjects=labels.subjects[cases])
        return cls(examples.select(cases), own, own.subjects, np.full(len(cases), honest), np.zeros(len(cases), bool))

    @classmethod
    def join(cls, parts: Sequence["Lesson"]) -> "Lesson":
        parts = [part for part in parts if len(part.names)]
        subjects = np.array([f"{at} {name}" for at, part in enumerate(parts) for name in part.labels.subjects], object)
        labels = parts[0].labels._replace(
            codes=np.concatenate([part.labels.codes for part in parts]), subjects=subjects
        )
        names, honest, trial = (np.concatenate([part[at] for part in parts]) for at in (2, 3, 4))
        return cls(join_examples([part.examples for part in parts]), labels, names, honest, trial)


class Solved(NamedTuple):
    """A network, and for each case its calibrated log probabilities when held out, or NaN if it never was."""

    network: Network
    calibration: Calibration
    held_out: np.ndarray


def rehearse(model: Model, population: Population, subjects: float, aim: int, rng: np.random.Generator) -> Lesson:
    """About `aim` generated cases that together weigh as `subjects`, and as many for trial. The model labels them."""
    classes, width = len(model.classes), sum(len(one.spread) for one in population.inputs.values())
    subjects = int(np.clip(subjects, FOLDS * classes, MOST_CASES))
    copies = int(np.clip(min(aim, max(MOST_NUMBERS // width, FEWEST_CASES)) // subjects, 1, MOST_COPIES))
    return Lesson.join(
        [
            _labelled(model, generate(population, subjects * copies, rng, trial), copies, trial)
            for trial in (False, True)
        ]
    )


def _labelled(model: Model, examples: Examples, copies: int, trial: bool) -> Lesson:
    logits = model.calibration.log_probabilities(run_on_cases(model.network, examples, examples.case).logits)
    codes, free = deal_labels(np.exp(logits)), np.ones(len(logits), bool)
    # Every fold needs every class, however rare.
    for code, lead in enumerate(logits.T):
        chosen = np.lexsort((-lead, codes != code, ~free))[: FOLDS * copies]
        codes[chosen], free[chosen] = code, False
    places = (np.cumsum(np.eye(len(model.classes), dtype=int)[codes], axis=0)[examples.case, codes] - 1) // copies
    names = np.array([f"generated {trial} {code} {place}" for code, place in zip(codes, places, strict=True)], object)
    return Lesson(
        examples, Labels(codes, names, model.classes), names, np.zeros(len(codes), bool), np.full(len(codes), trial)
    )


def deal_labels(probabilities: np.ndarray) -> np.ndarray:
    """Labels that occur as often as the `probabilities` say. Dealt along like cases, they are less noisy than draws."""
    codes, owed = np.zeros(len(probabilities), int), np.zeros(probabilities.shape[1])
    for case in np.lexsort((probabilities.max(axis=1), probabilities.argmax(axis=1))):
        owed += probabilities[case]
        codes[case] = owed.argmax()
        owed[codes[case]] -= 1
    return codes


def solve(preprocessor: Preprocessor, lesson: Lesson, matter: np.ndarray, seed: int) -> Solved:
    """A calibrated network for `lesson`. Folds are held out until enough of the cases that `matter` have been."""
    labels, cases = lesson.labels, lesson.cases
    sets = [TrainingSet(cases[~lesson.trial], cases[:0], (seed, 0, 0, 0))]
    for at, (train, test) in enumerate(
        stratified_folds(labels._replace(subjects=lesson.names), cases, FOLDS, (seed, 0, 0))
    ):
        if at * len(set(labels.subjects[matter])) < FOLDS * ENOUGH_HELD_OUT:
            sets.append(
                TrainingSet(
                    train[~lesson.trial[train]], test[(lesson.honest | lesson.trial)[test]], (seed, 0, 0, at + 1)
                )
            )
    inputs = lesson.examples.case_inputs(cases)
    items = as_examples(
        {name: Input(one.values.mean(axis=1, keepdims=True), one.present) for name, one in inputs.items()}
    )
    nested = solve_nested(preprocessor, items, labels, sets)

    tested, logits = np.concatenate([one.held_out for one in sets]), out_of_fold(nested)
    codes, weights = labels.codes[tested], case_weights(labels.subjects[tested])
    # Not all who are trained on are held out, so each class is given its share of the lesson.
    weights *= (np.exp(lesson.prior) * weights.sum() / np.bincount(codes, weights))[codes]
    calibration = fit_calibration(logits, codes, weights)
    held_out = np.full((len(cases), len(labels.classes)), np.nan)
    held_out[tested] = calibration.log_probabilities(logits)
    return Solved(nested[0].network, calibration, held_out)
