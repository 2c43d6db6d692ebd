"""What a teacher makes of a clinic's cases."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from latentjax.adaptation.inheritance import narrow_network
from latentjax.checks.fingerprints import possibly_seen, seen_subjects
from latentjax.data.cohort import Cohort
from latentjax.data.splits import Labels
from latentjax.diagnosis.model import Model
from latentjax.features.examples import case_weights
from latentjax.training.inference import run_on_cases


class TeacherOutputs(NamedTuple):
    """For each case, from as many of the teacher's inputs as the cohort has.

    Attributes:
        complete: Whether that is all of them.
        informed: For each case, whether it has most of those that the student lacks.
        seen: The subjects that the teacher was trained on, as far as their scans and scores show.
        suspects: Where those cannot show it, the subjects that it may have been trained on.
    """

    log_probabilities: np.ndarray
    latents: np.ndarray
    complete: bool
    informed: np.ndarray
    seen: list[str]
    suspects: list[str]


def run_teacher(teacher: Model, cohort: Cohort, student_inputs: Collection[str]) -> TeacherOutputs:
    inputs = {*cohort.modalities, *cohort.scores.dropna(axis=1, how="all").columns}
    preprocessor = teacher.preprocessor.narrowed(inputs)
    examples, cases = preprocessor(cohort), np.arange(len(cohort.cases))
    logits, latents = run_on_cases(narrow_network(teacher, preprocessor), examples, cases)
    lacks = {name: each for kind in preprocessor.kinds for name, each in kind.missing(examples, cases).items()}
    others = [lacks.get(name, cases >= 0) for name in teacher.preprocessor.names if name not in student_inputs]
    complete = inputs >= set(teacher.preprocessor.names)
    return TeacherOutputs(
        teacher.calibration.log_probabilities(logits),
        latents,
        complete,
        complete & (np.mean(others or [cases < 0], axis=0) < 0.5),
        seen_subjects(teacher.fingerprints, cohort, examples),
        possibly_seen(teacher.fingerprints, cohort, examples),
    )


def guessed_latents(teacher: Model, outputs: TeacherOutputs, labels: Labels, cases: np.ndarray) -> np.ndarray:
    """The teacher's latents of the cohort, with each class of `cases` centred on its prototypes if inputs are lacking.

    Short of inputs, the teacher puts everyone near the boundary, by its mildest prototypes.
    """
    latents, prototypes = outputs.latents.copy(), teacher.prototypes
    shares = np.array([card.share for card in prototypes.cards]) + 1e-9
    for code in () if outputs.complete else np.unique(labels.codes[labels.labelled(cases)]):
        members, own = cases[labels.codes[cases] == code], teacher.prototype_codes == code
        latents[members] -= np.average(latents[members], axis=0, weights=case_weights(labels.subjects[members]))
        latents[members] += np.average(prototypes.centroids[own], axis=0, weights=shares[own])
    return latents
