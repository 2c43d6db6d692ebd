"""A student on fewer inputs that answers with its teacher's prototypes (Kollia et al. 2019, III.C)."""

import dataclasses
import logging
from collections.abc import Collection, Mapping
from typing import Any, cast

import numpy as np
from threadpoolctl import threadpool_limits

from latentjax.adaptation.distillation import distil
from latentjax.adaptation.students import train_student
from latentjax.adaptation.teacher import TeacherOutputs, run_teacher
from latentjax.checks.fingerprints import take_fingerprints
from latentjax.config.adaptation import AdaptSettings
from latentjax.config.decision import check_operating_point, overridden
from latentjax.config.training import with_solver
from latentjax.data.cohort import Cohort
from latentjax.diagnosis.history import TrainingRecord
from latentjax.diagnosis.model import Model
from latentjax.errors import InputError, name_some
from latentjax.features.backbones import Pretrained, pretrained
from latentjax.storage.folders import identity
from latentjax.training.learner import Learner
from latentjax.training.learners import learn
from latentjax.training.study import Study, check_training_set, choose_positive, find_class, label_cases

log = logging.getLogger(__name__)


def adapt_model(
    teacher: Model, cohort: Cohort, study: Study, settings: AdaptSettings, cases: np.ndarray | None = None
) -> Model:
    """A student of `teacher` on the inputs of `study`. `cohort` may hold more of the teacher's inputs than those.

    It depends on no case outside `cases`, which by default are all.
    """
    cases, inherit = study.cases if cases is None else cases, _may_inherit(teacher, study, settings.inherit)
    outputs, nested = run_teacher(teacher, cohort, study.preprocessor.names), None
    if _can_train(study, cases, needed=not inherit or study.learner is not None):
        (nested,) = learn(study, [cases], (study.settings.seed, 0))
    if inherit:
        with threadpool_limits(1, "blas"):
            student = distil(teacher, study, cases, nested, _with_suspects(outputs, study, settings.inherit))
    else:
        assert nested is not None
        student = train_student(teacher, study, nested, outputs, settings)
    record: TrainingRecord = {
        **cast(TrainingRecord, student.history[0]),
        "step": "adapt",
        "parent": identity(teacher),
        "inherited": inherit,
        "teacher_columns": {name: list(some) if some else None for name, some in teacher.preprocessor.columns.items()},
        "teacher_had_all_inputs": outputs.complete,
        "settings": dataclasses.asdict(settings),
    }
    examples = nested[0].examples if nested else study.examples
    return dataclasses.replace(
        student,
        fingerprints=(*teacher.fingerprints, take_fingerprints(study.cohort, examples, cases)),
        history=(*teacher.history, record),
        synthetic=teacher.synthetic or student.synthetic,
        parent=record["parent"],
    )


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
    settings = overridden(teacher.settings, {**with_solver(options), **head})
    cohort = cohort.with_inputs(preprocessor.names)
    labels = label_cases(cohort, teacher.classes)
    reading = dataclasses.replace(teacher.reading, inputs=tuple(inputs), ignore=())
    positive = choose_positive(teacher.classes, settings.positive, reading.label)
    check_operating_point(settings, teacher.classes, positive, bool(settings.inner_folds))
    preprocessor = preprocessor.with_sites_of(cohort, labels, np.arange(len(cohort.cases)))
    return Study(cohort, reading, settings, preprocessor, preprocessor(cohort), labels, positive, learner)


def _may_inherit(teacher: Model, study: Study, asked: bool | None) -> bool:
    tuned = bool(study.preprocessor.modalities and (teacher.settings.fine_tune or study.settings.fine_tune))
    if asked and tuned:
        raise InputError(
            "--inherit cannot be met, as --fine_tune gives teacher and student different features. Leave it out."
        )
    return not tuned if asked is None else asked


def _can_train(study: Study, cases: np.ndarray, needed: bool) -> bool:
    """Whether the clinic has enough labels for a network of its own."""
    try:
        check_training_set(study.cohort, study.labels, cases, study.settings)
    except InputError as error:
        if needed:
            why = "The paper's method, --fine_tune and a learner of your own all train on the clinic's labels."
            raise InputError(f"{why} {error}") from None
        return False
    return True


def _with_suspects(outputs: TeacherOutputs, study: Study, vouched_for: bool | None) -> TeacherOutputs:
    suspects = [] if vouched_for else [name for name in outputs.suspects if name not in outputs.seen]
    if suspects and study.cohort.classes:
        log.warning(
            "Without all of the teacher's columns, it cannot be ruled out that it was trained on %s. So they are not "
            "used to test what it taught. If these are other people, pass --inherit.",
            name_some(suspects),
        )
    return outputs._replace(suspects=suspects)


def _check_classes(teacher: Model, cohort: Cohort) -> None:
    known = ", ".join(teacher.classes)
    found = {label: find_class(label, teacher.classes) for label in cohort.classes}
    if strange := [label for label, name in found.items() if name is None]:
        raise InputError(
            f"The teacher never saw the class '{strange[0]}', so it has no prototype for it. Its classes "
            f"are: {known}. Rename that label or remove its subjects, or train a new model."
        )
    if bare := sorted(set(teacher.classes) - {card.label for card in teacher.prototypes.cards}):
        raise InputError(f"The teacher has no prototype of the class '{bare[0]}'. Train it with --clustering=by_class.")
