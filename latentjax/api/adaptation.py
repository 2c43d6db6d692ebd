"""`adapt`."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import pandas as pd

from latentjax.adaptation.teaching import adapt_model, student_study
from latentjax.api.inputs import OWN_TO_FILE, open_model, read_for_model, refuse_other_units, take_learner
from latentjax.api.training import save_model
from latentjax.checks import screening
from latentjax.checks.fingerprints import check_unseen
from latentjax.config.adaptation import FIXED_BY_TEACHER, AdaptSettings, make_adapt_settings
from latentjax.config.options import split_options
from latentjax.config.reading import Folder, Reading
from latentjax.config.training import Settings
from latentjax.data.arrays import Arrays
from latentjax.data.cohort import Cohort
from latentjax.data.sources import Data, Source, as_data, warn_of_left_out
from latentjax.data.tables.files import open_table
from latentjax.data.tables.spelling import fold_name
from latentjax.diagnosis.model import Model
from latentjax.errors import InputError, name_some
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.runtime.outputs import PathLike, check_free

log = logging.getLogger(__name__)


def adapt(
    teacher: Model | PathLike, data: Data, out: PathLike | None = None, *, weights: str | None = None, **options: Any
) -> Model:
    """Trains a student that answers with the prototypes of `teacher`, and stores it in the new folder `out`.

    `inputs` names those of the teacher's modalities and columns that the student keeps, or `ignore` those
    that it does without. `data` is the clinic's own, with any labels. The other `options` are `learner`, fields
    of `AdaptSettings`, and those of `Reading` and `Settings` for where the student differs from the teacher.
    """
    check_free(out)
    (chosen,) = split_options({name: options.pop(name, ()) for name in ("inputs", "ignore")}, Reading)
    data, learner = as_data(data, options), take_learner(options)
    reading, training, adapting = split_options(options, Reading, Settings, AdaptSettings)
    if fixed := [name for name in training if name in FIXED_BY_TEACHER]:
        raise InputError(f"--{fixed[0]} is fixed by the teacher. Leave it out.")
    settings = make_adapt_settings(adapting)
    teacher = open_model(teacher, weights)
    inputs = _choose_inputs(teacher, **chosen)
    cohort, used = _read(teacher, data, inputs, reading)
    study = student_study(teacher, cohort, inputs, training, learner)
    # In training, naming a column in `--inputs` exempts it from checks. A student must name its columns, so not here.
    trusting = dataclasses.replace(used, inputs=teacher.reading.inputs)
    screening.refuse_same_people(cohort, trusting, teacher.preprocessor.columns)
    screening.refuse_leaks(study.cohort, trusting)
    screening.refuse_duplicate_scans(study.cohort, study.examples, trusting)
    refuse_other_units(teacher, cohort, reading, learning=True)
    student = adapt_model(teacher, cohort, study, settings)
    student = dataclasses.replace(student, reading=dataclasses.replace(student.reading, **reading))
    if out is not None:
        save_model(student, out)
    return student


def check_unseen_by_teachers(model: Model, data: Source, options: Mapping[str, Any]) -> None:
    """Refuses a teacher's subjects by any of its columns that `data` has, which tell more than a student's."""
    for record in model.history:
        preprocessor = Preprocessor(columns=cast(Any, record).get("teacher_columns", {}))
        if preprocessor.columns and set(held := _held(preprocessor, data, options)) - set(model.preprocessor.columns):
            preprocessor = preprocessor.narrowed(held)
            cohort, _ = read_for_model(dataclasses.replace(model, preprocessor=preprocessor), data, options)
            check_unseen(model.fingerprints, cohort, preprocessor(cohort))


def _held(preprocessor: Preprocessor, data: Source, options: Mapping[str, Any]) -> list[str]:
    """The inputs of `preprocessor` that `data` has room for."""
    if isinstance(data, Arrays):
        return list(preprocessor.columns)
    scans = list(preprocessor.modalities) if isinstance(data, Folder) else []
    if (source := data.labels if isinstance(data, Folder) else data) is None:
        return scans
    own = Reading(**{name: value for name, value in options.items() if name in OWN_TO_FILE})
    table = open_table(source if isinstance(source, pd.DataFrame) else Path(source), own)
    return [name for name in preprocessor.names if name in scans or table.find(name)]


def _choose_inputs(teacher: Model, inputs: Sequence[str], ignore: Sequence[str]) -> tuple[str, ...]:
    """The student's inputs, in the teacher's spelling and order."""
    names = {fold_name(name): name for name in teacher.preprocessor.names}
    choice = f"The teacher's inputs are: {name_some(list(names.values()))}."
    if not inputs and not ignore:
        raise InputError(f"Name the student's inputs with --inputs, or those it lacks with --ignore. {choice}")
    if strange := [name for name in (*inputs, *ignore) if fold_name(name) not in names]:
        raise InputError(f"The teacher has no input '{strange[0]}', so its student cannot. {choice}")
    kept = set(map(fold_name, inputs or names)) - set(map(fold_name, ignore))
    if not kept:
        raise InputError(f"--ignore leaves the student no input. {choice}")
    return tuple(name for key, name in names.items() if key in kept)


def _read(teacher: Model, data: Source, inputs: Sequence[str], options: Mapping[str, Any]) -> tuple[Cohort, Reading]:
    """The cases that have any of `inputs`, with whatever else of the teacher's inputs `data` holds."""
    held = _held(teacher.preprocessor, data, options)
    reader = dataclasses.replace(teacher, preprocessor=teacher.preprocessor.narrowed({*inputs, *held}))
    cohort, reading = read_for_model(reader, data, options)
    warn_of_left_out(cohort)
    measured = cohort.scores.filter(inputs).notna()
    for name in inputs:
        if name not in cohort.modalities and not (name in measured and measured[name].any()):
            raise InputError(f"No subject of the data has {name}. Add it, or correct --inputs.")
    usable = screening.has_input(cohort.with_inputs(inputs))
    for case in (case for case, kept in zip(cohort.cases, usable, strict=True) if not kept):
        visit = f", visit {case.visit}," if case.visit else ""
        log.warning("Subject %s%s is left out: no %s", case.subject, visit, " or ".join(inputs))
    return cohort.keep(usable), reading
