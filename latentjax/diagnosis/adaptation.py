"""A student on fewer inputs that answers with its teacher's prototypes (Kollia et al. 2019, III.C)."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from latentjax import runtime
from latentjax.adapt_settings import AdaptSettings
from latentjax.data.cohort import Cohort
from latentjax.data.examples import Encoder, Examples
from latentjax.diagnosis.calibration import log_softmax
from latentjax.diagnosis.fitting import assemble
from latentjax.diagnosis.learning import Family, Trained, learn
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import Clusters, Prototypes
from latentjax.diagnosis.requirements import as_examples
from latentjax.diagnosis.storage import identity
from latentjax.diagnosis.study import Study, check_training_set, choose_positive, find_class, label_cases
from latentjax.errors import InputError
from latentjax.models.autoencoders import SCORES
from latentjax.models.layers import Input
from latentjax.training.inference import run_network
from latentjax.training.students import Lesson, train_student


def adapt_model(
    teacher: Model,
    cohort: Cohort,
    inputs: Collection[str],
    options: Mapping[str, Any],
    settings: AdaptSettings,
) -> Model:
    """A student of `teacher` on `inputs`. `cohort` may hold more of the teacher's inputs than those."""
    study = student_study(teacher, cohort, inputs, options)
    (family,) = learn(study, [study.cases], (study.settings.seed, 0))
    return teach(teacher, study, family, teacher.encoder(_widen(cohort, teacher.encoder)), settings)


def narrow(encoder: Encoder, inputs: Collection[str]) -> Encoder:
    return dataclasses.replace(
        encoder,
        modalities=(modalities := tuple(name for name in encoder.modalities if name in inputs)),
        backbone=encoder.backbone if modalities else None,
        columns={name: categories for name, categories in encoder.columns.items() if name in inputs},
    )


def student_study(
    teacher: Model, cohort: Cohort, inputs: Collection[str], options: Mapping[str, Any]
) -> Study:
    """`cohort` cut down to `inputs`, with the teacher's classes, and its settings except for `options`."""
    _check_classes(teacher, cohort)
    encoder = narrow(teacher.encoder, inputs)
    head = {} if encoder.modalities else {"head": "sae", "recurrent": ()}
    settings = dataclasses.replace(teacher.settings, **{**options, **head})
    cases = tuple(
        dataclasses.replace(case, scans={name: some for name, some in case.scans.items() if name in inputs})
        for case in cohort.cases
    )
    cohort = dataclasses.replace(cohort, cases=cases, scores=cohort.scores[list(encoder.columns)])
    labels = label_cases(cohort, teacher.classes)
    check_training_set(cohort, labels, np.arange(len(cases)), settings)
    reading = dataclasses.replace(teacher.reading, inputs=tuple(inputs), ignore=())
    positive = choose_positive(teacher.classes, settings.positive)
    return Study(cohort, reading, settings, encoder, encoder(cohort), labels, positive)


def teach(teacher: Model, study: Study, family: Family, seen: Examples, settings: AdaptSettings) -> Model:
    """The student that a family trained alone becomes. `seen` is the cohort as the teacher encodes it."""
    logits, latents = (
        seen.pool(each, study.cases) for each in run_network(teacher.network, seen, seen.rows(study.cases))
    )
    codes = np.array([teacher.classes.index(card.label) for card in teacher.prototypes.cards])
    clusters = Clusters(teacher.prototypes.centroids, codes)
    truth = np.eye(len(teacher.classes))[study.labels.codes]
    targets = (1 - settings.distil) * truth + settings.distil * np.exp(log_softmax(logits))
    lesson = Lesson(*clusters, latents.astype(np.float32), targets.astype(np.float32))
    with runtime.progress("Adapting", len(family) * settings.adapt_steps, "step") as bar:

        def train(alone: Trained) -> Trained:
            (cases, _), seed = alone.plan
            network = train_student(
                alone.network, alone.examples, study.labels, cases, lesson, settings, seed, bar.update
            )
            return dataclasses.replace(alone, network=network)

        family = list(runtime.ahead(train, family, runtime.concurrent_programs()))
    student = assemble(study, family, [clusters] * len(family), _inherit(teacher, family[0]), "adapt")
    parent = identity(teacher)
    record = {**student.history[0], "parent": parent, "settings": dataclasses.asdict(settings)}
    return dataclasses.replace(
        student,
        fingerprints=(*teacher.fingerprints, *student.fingerprints),
        history=(*teacher.history, record),
        synthetic=teacher.synthetic or student.synthetic,
        parent=parent,
    )


def _check_classes(teacher: Model, cohort: Cohort) -> None:
    known = ", ".join(teacher.classes)
    if not cohort.classes:
        raise InputError(
            "The data has no labels, and a student learns from them. For a table or BIDS, name their column with "
            "--label. For scans, lay the folders out as <label>/<subject>/<modality>."
        )
    found = {label: find_class(label, teacher.classes) for label in cohort.classes}
    if strange := [label for label, name in found.items() if name is None]:
        raise InputError(
            f"The teacher never saw the class '{strange[0]}', so it has no prototype for it. Its classes are: "
            f"{known}. Rename that label or remove its subjects, or train a new model."
        )
    if absent := [name for name in teacher.classes if name not in found.values()]:
        raise InputError(
            f"The data has no subject of the class '{absent[0]}', so a student could never give that diagnosis. "
            f"It needs each of the teacher's classes: {known}. Add such subjects, or train a teacher without them."
        )
    if bare := sorted(set(teacher.classes) - {card.label for card in teacher.prototypes.cards}):
        raise InputError(
            f"The teacher has no prototype of the class '{bare[0]}'. Train it with --clustering=by_class."
        )


def _widen(cohort: Cohort, encoder: Encoder) -> Cohort:
    """`cohort` with every column of `encoder`, empty where it had none."""
    scores = cohort.scores.reindex(index=range(max(len(cohort.scores), 1)), columns=list(encoder.columns))
    cases = tuple(dataclasses.replace(case, rows=case.rows or (0,)) for case in cohort.cases)
    return dataclasses.replace(cohort, cases=cases, scores=scores)


def _inherit(teacher: Model, student: Trained) -> Prototypes:
    """The teacher's prototypes, with the exemplars as the student sees them."""
    exemplars = {name: teacher.prototypes.exemplars[name] for name in student.examples.banks}
    if SCORES in exemplars:
        kept = np.isin(teacher.encoder.score_names, student.encoder.score_names)
        exemplars[SCORES] = Input(exemplars[SCORES].values[..., kept], exemplars[SCORES].present)
    examples = as_examples(exemplars)
    latents = run_network(student.network, examples, examples.case).latent
    return dataclasses.replace(teacher.prototypes, exemplars=exemplars, latents=latents)
