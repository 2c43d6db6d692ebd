"""A student on fewer inputs that answers with its teacher's prototypes (Kollia et al. 2019, III.C)."""

import dataclasses
import logging
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from latentjax import runtime
from latentjax.adapt_settings import AdaptSettings
from latentjax.checks.fingerprints import possibly_seen, seen_subjects, take_fingerprints
from latentjax.data.cohort import Cohort
from latentjax.data.examples import case_weights
from latentjax.data.splits import Labels
from latentjax.diagnosis.fitting import assemble, calibration_of
from latentjax.diagnosis.inheritance import inherit_network, inherit_prototypes, narrow_encoder, narrow_network
from latentjax.diagnosis.learning import Family, Trained, learn
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import Clusters, distances
from latentjax.diagnosis.storage import identity
from latentjax.diagnosis.study import Study, check_training_set, choose_positive, find_class, label_cases
from latentjax.errors import InputError, name_some
from latentjax.training.inference import run_network
from latentjax.training.students import Lesson, train_student

log = logging.getLogger(__name__)


class Opinion(NamedTuple):
    """What the teacher makes of each case, from as many of its inputs as the cohort has.

    Attributes:
        complete: Whether that is all of them.
        seen: The subjects that the teacher was trained on, as far as their scans and scores show.
        suspects: Where those cannot show it, the subjects that it may have been trained on.
    """

    probabilities: np.ndarray
    latents: np.ndarray
    complete: bool
    seen: list[str]
    suspects: list[str]


def adapt_model(teacher: Model, cohort: Cohort, study: Study, settings: AdaptSettings) -> Model:
    """A student of `teacher` on the inputs of `study`. `cohort` may hold more of the teacher's inputs than those."""
    opinion = consult(teacher, cohort)
    settings = dataclasses.replace(settings, inherit=_may_inherit(teacher, study, opinion, settings.inherit))
    (family,) = learn(study, [study.cases], (study.settings.seed, 0))
    return teach(teacher, study, family, opinion, settings)


def student_study(teacher: Model, cohort: Cohort, inputs: Collection[str], options: Mapping[str, Any]) -> Study:
    """`cohort` cut down to `inputs`, with the teacher's classes, and its settings except for `options`."""
    _check_classes(teacher, cohort)
    encoder = narrow_encoder(teacher.encoder, inputs)
    head = {} if encoder.modalities else {"head": "sae", "recurrent": (), "fine_tune": 0}
    settings = dataclasses.replace(teacher.settings, **{**options, **head})
    cases = tuple(
        dataclasses.replace(case, scans={name: some for name, some in case.scans.items() if name in inputs})
        for case in cohort.cases
    )
    cohort = dataclasses.replace(cohort, cases=cases, scores=cohort.scores[list(encoder.columns)])
    labels = label_cases(cohort, teacher.classes)
    check_training_set(cohort, labels, np.arange(len(cases)), settings)
    reading = dataclasses.replace(teacher.reading, inputs=tuple(inputs), ignore=())
    positive = choose_positive(teacher.classes, settings.positive, reading.label)
    return Study(cohort, reading, settings, encoder, encoder(cohort), labels, positive)


def consult(teacher: Model, cohort: Cohort) -> Opinion:
    inputs = {*cohort.modalities, *cohort.scores.dropna(axis=1, how="all").columns}
    encoder = narrow_encoder(teacher.encoder, inputs)
    examples, cases = encoder(cohort), np.arange(len(cohort.cases))
    logits, latents = run_network(narrow_network(teacher, encoder), examples, examples.rows(cases))
    return Opinion(
        teacher.calibration.probabilities(examples.pool(logits, cases)),
        examples.pool(latents, cases),
        inputs >= {*teacher.encoder.modalities, *teacher.encoder.columns},
        seen_subjects(teacher.fingerprints, cohort, examples),
        possibly_seen(teacher.fingerprints, cohort, examples),
    )


def teach(teacher: Model, study: Study, family: Family, opinion: Opinion, settings: AdaptSettings) -> Model:
    """The student that a family trained alone becomes. It depends on no case outside the family's own."""
    labels = study.labels
    lesson = _lesson(teacher, labels, labels.labelled(family[0].plan.split.train), opinion, settings.distil)
    if settings.inherit:
        family = inherit_network(teacher, family, labels)
    with runtime.progress("Adapting", len(family) * settings.adapt_steps, "step") as bar:

        def train(alone: Trained) -> Trained:
            (cases, _), seed = alone.plan
            network = train_student(alone.network, alone.examples, labels, cases, lesson, settings, seed, bar.update)
            return dataclasses.replace(alone, network=network)

        threads = runtime.concurrent_programs()
        family = list(runtime.ahead(train, family, threads) if threads > 1 else map(train, family))
    calibration = calibration_of(family, labels)
    lean = (np.array(calibration.bias) / calibration.slope).astype(np.float32)
    for trained in family:  # The logits, and so the calibration, do not depend on it.
        trained.network.constants["lean"] = lean
    clusterings = [Clusters(lesson.centroids, lesson.codes)] * len(family)
    student = assemble(study, family, clusterings, inherit_prototypes(teacher, family[0]), "adapt")
    record = {
        **student.history[0],
        "parent": identity(teacher),
        "inherited": bool(settings.inherit),
        "teacher_columns": {name: some and list(some) for name, some in teacher.encoder.columns.items()},
        "teacher_had_all_inputs": opinion.complete,
        "settings": dataclasses.asdict(settings),
    }
    return dataclasses.replace(
        student,
        fingerprints=(
            *teacher.fingerprints,
            take_fingerprints(study.cohort, family[0].examples, family[0].plan.split.train),
        ),
        history=(*teacher.history, record),
        synthetic=teacher.synthetic or student.synthetic,
        parent=record["parent"],
    )


def _lesson(teacher: Model, labels: Labels, cases: np.ndarray, opinion: Opinion, distil: float) -> Lesson:
    cards, centroids = teacher.prototypes.cards, teacher.prototypes.centroids
    codes = np.array([teacher.classes.index(card.label) for card in cards])
    shares = np.array([card.share for card in cards]) + 1e-9
    guides = np.zeros(opinion.latents.shape, np.float32)
    for code in range(len(teacher.classes)):
        members, own = cases[labels.codes[cases] == code], codes == code
        latents = opinion.latents[members]
        if not opinion.complete:
            # Short of inputs, the teacher puts everyone near the boundary, by its mildest prototypes.
            latents = latents - np.average(latents, axis=0, weights=case_weights(labels.subjects[members]))
            latents += np.average(centroids[own], axis=0, weights=shares[own])
        guides[members] = centroids[own][distances(latents, centroids[own]).argmin(axis=1)]
    targets = (1 - distil) * np.eye(len(teacher.classes))[labels.codes] + distil * opinion.probabilities
    return Lesson(centroids, codes, guides, targets.astype(np.float32))


def _may_inherit(teacher: Model, study: Study, opinion: Opinion, asked: bool | None) -> bool:
    """A teacher remembers its own subjects, so a student built on it would be calibrated on memories."""
    obstacle = None
    if opinion.seen:
        obstacle = f"the teacher was trained on {len(opinion.seen)} of these subjects ({name_some(opinion.seen)})"
    elif study.encoder.modalities and (teacher.settings.fine_tune or study.settings.fine_tune):
        obstacle = "--fine_tune gives the teacher and the student different features"
    if asked and obstacle:
        raise InputError(f"--inherit cannot be met, as {obstacle}. Leave it out.")
    if asked is None and not obstacle and opinion.suspects:
        log.warning(
            "Without all of the teacher's columns, it cannot be ruled out that it was trained on %s. So the "
            "student does not build on its network. If these are other people, pass --inherit.",
            name_some(opinion.suspects),
        )
    return not (obstacle or opinion.suspects) if asked is None else asked


def _check_classes(teacher: Model, cohort: Cohort) -> None:
    known = ", ".join(teacher.classes)
    if not cohort.classes:
        raise InputError(
            "The data has no labels, and a student learns from them. For a table or BIDS, name their "
            "column with --label. For scans, lay the folders out as <label>/<subject>/<modality>."
        )
    found = {label: find_class(label, teacher.classes) for label in cohort.classes}
    if strange := [label for label, name in found.items() if name is None]:
        raise InputError(
            f"The teacher never saw the class '{strange[0]}', so it has no prototype for it. Its classes "
            f"are: {known}. Rename that label or remove its subjects, or train a new model."
        )
    if absent := [name for name in teacher.classes if name not in found.values()]:
        raise InputError(
            f"The data has no subject of the class '{absent[0]}', so a student could never give that "
            f"diagnosis. It needs each of the teacher's classes: {known}. Add such subjects, or train a "
            "teacher without that class."
        )
    if bare := sorted(set(teacher.classes) - {card.label for card in teacher.prototypes.cards}):
        raise InputError(f"The teacher has no prototype of the class '{bare[0]}'. Train it with --clustering=by_class.")
