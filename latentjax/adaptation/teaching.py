"""A student on fewer inputs that answers with its teacher's prototypes (Kollia et al. 2019, III.C)."""

import dataclasses
import logging
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from latentjax.adaptation.inheritance import inherit_network, inherit_prototypes, narrow_network
from latentjax.adaptation.students import DistillationTargets, train_student
from latentjax.checks.fingerprints import possibly_seen, seen_subjects, take_fingerprints
from latentjax.config.adaptation import AdaptSettings
from latentjax.config.training import with_solver
from latentjax.data.cohort import Cohort
from latentjax.data.splits import Labels
from latentjax.diagnosis.fitting import assemble, calibration_of
from latentjax.diagnosis.history import TrainingRecord
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import Clusters
from latentjax.errors import InputError, name_some
from latentjax.features.backbones import Pretrained, pretrained
from latentjax.features.examples import case_weights
from latentjax.runtime import machine
from latentjax.storage.folders import identity
from latentjax.training.inference import run_network
from latentjax.training.learner import Learner, NestedNetworks, Trained
from latentjax.training.learners import learn
from latentjax.training.study import Study, check_training_set, choose_positive, find_class, label_cases
from latentjax.transforms.kmeans import nearest_centroid

log = logging.getLogger(__name__)


class TeacherOutputs(NamedTuple):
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
    outputs = run_teacher(teacher, cohort)
    settings = dataclasses.replace(settings, inherit=_may_inherit(teacher, study, outputs, settings.inherit))
    (nested,) = learn(study, [study.cases], (study.settings.seed, 0))
    return teach(teacher, study, nested, outputs, settings)


def student_study(
    teacher: Model, cohort: Cohort, inputs: Collection[str], options: Mapping[str, Any], learner: Learner | None = None
) -> Study:
    """`cohort` cut down to `inputs`, with the teacher's classes, and its settings except for `options`."""
    _check_classes(teacher, cohort)
    preprocessor = teacher.preprocessor.narrowed(inputs)
    # A fine-tuned backbone may have memorised the subjects that the student's inner folds test.
    if isinstance(backbone := preprocessor.backbone, Pretrained) and backbone.tuned is not None:
        preprocessor = dataclasses.replace(preprocessor, backbone=pretrained(backbone.options))
    head = {} if preprocessor.modalities else {"head": "sae", "recurrent": (), "fine_tune": 0}
    settings = dataclasses.replace(teacher.settings, **{**with_solver(options), **head})
    cohort = cohort.with_inputs(preprocessor.names)
    labels = label_cases(cohort, teacher.classes)
    check_training_set(cohort, labels, np.arange(len(cohort.cases)), settings)
    reading = dataclasses.replace(teacher.reading, inputs=tuple(inputs), ignore=())
    positive = choose_positive(teacher.classes, settings.positive, reading.label)
    return Study(cohort, reading, settings, preprocessor, preprocessor(cohort), labels, positive, learner)


def run_teacher(teacher: Model, cohort: Cohort) -> TeacherOutputs:
    inputs = {*cohort.modalities, *cohort.scores.dropna(axis=1, how="all").columns}
    preprocessor = teacher.preprocessor.narrowed(inputs)
    examples, cases = preprocessor(cohort), np.arange(len(cohort.cases))
    logits, latents = run_network(narrow_network(teacher, preprocessor), examples, examples.rows(cases))
    return TeacherOutputs(
        teacher.calibration.probabilities(examples.pool(logits, cases)),
        examples.pool(latents, cases),
        inputs >= set(teacher.preprocessor.names),
        seen_subjects(teacher.fingerprints, cohort, examples),
        possibly_seen(teacher.fingerprints, cohort, examples),
    )


def teach(
    teacher: Model, study: Study, nested: NestedNetworks, outputs: TeacherOutputs, settings: AdaptSettings
) -> Model:
    """The student that these networks, trained alone, become. It depends on no case outside their own."""
    labels = study.labels
    distillation = _distillation_targets(
        teacher, labels, labels.labelled(nested[0].training_set.cases), outputs, settings.distil
    )
    if settings.inherit:
        nested = inherit_network(teacher, nested, labels)

    def train(alone: Trained) -> Trained:
        cases, _, seed = alone.training_set
        network = train_student(alone.network, alone.examples, labels, cases, distillation, settings, seed)
        return dataclasses.replace(alone, network=network)

    nested = list(machine.side_by_side("Adapting", train, nested))
    calibration = calibration_of(nested, labels)
    class_bias = (np.array(calibration.bias) / calibration.slope).astype(np.float32)
    # The logits, and so the calibration, do not depend on it.
    nested = [trained.with_constants(class_bias=class_bias) for trained in nested]
    clusterings = [Clusters(distillation.centroids, distillation.codes)] * len(nested)
    student = assemble(study, nested, clusterings, inherit_prototypes(teacher, nested[0]))
    record: TrainingRecord = {
        **cast(TrainingRecord, student.history[0]),
        "step": "adapt",
        "parent": identity(teacher),
        "inherited": bool(settings.inherit),
        "teacher_columns": {name: list(some) if some else None for name, some in teacher.preprocessor.columns.items()},
        "teacher_had_all_inputs": outputs.complete,
        "settings": dataclasses.asdict(settings),
    }
    return dataclasses.replace(
        student,
        fingerprints=(
            *teacher.fingerprints,
            take_fingerprints(study.cohort, nested[0].examples, nested[0].training_set.cases),
        ),
        history=(*teacher.history, record),
        synthetic=teacher.synthetic or student.synthetic,
        parent=record["parent"],
    )


def _distillation_targets(
    teacher: Model, labels: Labels, cases: np.ndarray, outputs: TeacherOutputs, distil: float
) -> DistillationTargets:
    cards, centroids = teacher.prototypes.cards, teacher.prototypes.centroids
    codes = np.array([teacher.classes.index(card.label) for card in cards])
    shares = np.array([card.share for card in cards]) + 1e-9
    guides = np.zeros(outputs.latents.shape, np.float32)
    for code in range(len(teacher.classes)):
        members, own = cases[labels.codes[cases] == code], codes == code
        latents = outputs.latents[members]
        if not outputs.complete:
            # Short of inputs, the teacher puts everyone near the boundary, by its mildest prototypes.
            latents = latents - np.average(latents, axis=0, weights=case_weights(labels.subjects[members]))
            latents += np.average(centroids[own], axis=0, weights=shares[own])
        guides[members] = centroids[own][nearest_centroid(latents, centroids[own])[0]]
    targets = (1 - distil) * np.eye(len(teacher.classes))[labels.codes] + distil * outputs.probabilities
    return DistillationTargets(centroids, codes, guides, targets.astype(np.float32))


def _may_inherit(teacher: Model, study: Study, outputs: TeacherOutputs, asked: bool | None) -> bool:
    """A teacher remembers its own subjects, so a student built on it would be calibrated on memories."""
    obstacle = None
    if outputs.seen:
        obstacle = f"the teacher was trained on {len(outputs.seen)} of these subjects ({name_some(outputs.seen)})"
    elif study.preprocessor.modalities and (teacher.settings.fine_tune or study.settings.fine_tune):
        obstacle = "--fine_tune gives the teacher and the student different features"
    if asked and obstacle:
        raise InputError(f"--inherit cannot be met, as {obstacle}. Leave it out.")
    if asked is None and not obstacle and outputs.suspects:
        log.warning(
            "Without all of the teacher's columns, it cannot be ruled out that it was trained on %s. So the "
            "student does not build on its network. If these are other people, pass --inherit.",
            name_some(outputs.suspects),
        )
    return not (obstacle or outputs.suspects) if asked is None else asked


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
