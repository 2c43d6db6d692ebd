"""What the public functions share: turning their arguments into a study, a model or a model's cohort."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from latentjax.alignment.cohorts import align_cohort, align_where_possible
from latentjax.checks import screening
from latentjax.config.decision import OperatingPoint, check_operating_point, overridden
from latentjax.config.options import split_options, take_options
from latentjax.config.reading import FIXED_BY_MODEL, SUBJECTS, Reading
from latentjax.config.training import (
    RESNET,
    AutoencoderOptions,
    FineTuningOptions,
    HeadOptions,
    Settings,
    make_settings,
)
from latentjax.data.cohort import Cohort
from latentjax.data.sources import Data, Source, as_data, read_cohort, warn_of_left_out
from latentjax.diagnosis.decision import fit_decision, prevalence_shift
from latentjax.diagnosis.model import Model
from latentjax.errors import DamagedScan, InputError
from latentjax.features.backbones import OWN, Backbone, backbone_class
from latentjax.features.covariates import is_graded, values_of
from latentjax.features.examples import Examples
from latentjax.models.batches import SCORES
from latentjax.runtime import machine
from latentjax.runtime.outputs import PathLike
from latentjax.training.checkpoints import Run
from latentjax.training.learner import Learner
from latentjax.training.study import Study, check_labels, choose_positive, prepare, refuse_continuous_label

# These options describe how one file was saved, so a model's values are not applied to new data.
OWN_TO_FILE = ("sheet", "decimal", "encoding")
MOST_GROUPS = 100


def open_study(data: Data, options: Mapping[str, Any], run: Run | None = None) -> Study:
    """Reads and encodes labelled data. `options` are `learner`, and fields of `Reading` and `Settings`."""
    machine.keep_compiled_code()
    data = as_data(data, options := dict(options))
    learner, backbone = take_learner(options), options.get("backbone", RESNET)
    if isinstance(backbone, Backbone) and isinstance(backbone.identity, str) and not isinstance(backbone, type):
        options["backbone"] = OWN
    elif isinstance(backbone, str):
        options["backbone"], backbone = backbone_class(backbone).names[0], None
    else:
        raise InputError("backbone must be a name, or a callable object with a width and a text for its identity.")
    reading_options, training_options = split_options(options, Reading, Settings)
    given = {name: value for name, value in (reading_options | training_options).items() if name != "weights"}
    reading = Reading(**reading_options)
    cohort = read_cohort(data, reading)
    reading = dataclasses.replace(reading, kinds=cohort.kinds or reading.kinds)
    require_facts(cohort, covariates=reading.covariates, subgroups=reading.subgroups)
    if training_options.get("remove_covariates"):
        cohort = _without_covariates(cohort, reading)
    settings = make_settings(training_options, bool(cohort.modalities))
    refuse_continuous_label(cohort, reading, settings)
    cohort = screening.screen_study(cohort, reading)
    if settings.align and cohort.modalities:
        # Bad labels are refused before the long work.
        check_labels(cohort, settings)
        cohort = align_where_possible(cohort, reading)
        settings = make_settings(training_options, True, bool(cohort.aligned))
    warn_of_left_out(cohort)
    study = prepare(cohort, reading, settings, backbone)
    study = dataclasses.replace(study, learner=learner, run=run or Run())
    screening.refuse_duplicate_scans(cohort, study.examples, reading)
    study.run.begin(lambda: describe_study(study) | {"given": given})
    return study


def require_facts(cohort: Cohort, **flags: Sequence[str]) -> None:
    for flag, name in ((flag, name) for flag, names in flags.items() for name in names):
        if (values := values_of(cohort.cases, name)).isna().all():
            raise InputError(f"Nobody in the data has a value of {name!r}, which is among --{flag}. Add that column.")
        if not is_graded(values) and values.nunique() > MOST_GROUPS:
            raise InputError(f"{name!r} has {values.nunique()} categories, and --{flag} takes at most {MOST_GROUPS}.")


def _without_covariates(cohort: Cohort, reading: Reading) -> Cohort:
    if not reading.covariates:
        raise InputError("--remove_covariates needs their names. Give them with --covariates.")
    covariates = screening.columns_among(cohort, reading.covariates)
    if not (inputs := [*cohort.modalities, *(name for name in cohort.scores if name not in covariates)]):
        raise InputError("--remove_covariates leaves nothing to diagnose from, as every input is a covariate.")
    return cohort.with_inputs(inputs)


def take_learner(options: dict[str, Any]) -> Learner | None:
    """Takes `learner` out of `options`. Beside it, an option of the built-in learners would be ignored."""
    if (learner := options.pop("learner", None)) is None:
        return None
    if not isinstance(learner, Learner):
        raise InputError(f"learner must be a FlaxLearner or another Learner, but is {learner!r:.100}.")
    groups = (HeadOptions, FineTuningOptions, AutoencoderOptions)
    if unused := [field.name for group in groups for field in dataclasses.fields(group) if field.name in options]:
        raise InputError(
            f"{unused[0]} is an option of the built-in learners. With a learner of your own, leave it out."
        )
    return learner


def describe_study(study: Study) -> dict[str, Any]:
    """What decides the result of training: options, and digests of the backbone's weights and of the data.

    Features are left out, as they differ by rounding between machines, and so are paths.
    """
    cohort, examples, backbone = study.cohort, study.examples, study.preprocessor.backbone
    cases = [(case.subject, case.label, case.visit, case.site, *case.facts.values()) for case in cohort.cases]
    data = hashlib.sha256(repr((cases, cohort.modalities, study.preprocessor.columns)).encode())
    scores = [examples.features[SCORES]] if study.preprocessor.columns else []
    digests = [some["digest"] for some in examples.slice_prints]
    for array in (examples.case, *examples.index.values(), *digests, *scores):
        data.update(array.tobytes())
    options = dataclasses.asdict(study.reading) | dataclasses.asdict(study.settings)
    del options["weights"]
    learner = study.learner and study.learner.describe(study)
    return {"options": options, "weights": backbone and backbone.identity, "learner": learner, "data": data.hexdigest()}


def open_model(model: Model | PathLike, weights: str | None = None) -> Model:
    from latentjax.storage.folders import load_model

    machine.keep_compiled_code()
    return model if isinstance(model, Model) else load_model(model, weights)


def open_data(
    model: Model, data: Source, options: Mapping[str, Any], use: Literal["predict", "test", "learn"]
) -> tuple[Cohort, Examples]:
    """New data for `model`, screened for that `use` and encoded. `options` are fields of `Reading`."""
    try:
        return _open_data(model, data, options, use, tolerant=False)
    except DamagedScan:
        if use != "predict":
            raise
    # Finding which scans are damaged means decoding each once more, so that waits until one is.
    return _open_data(model, data, options, use, tolerant=True)


def _open_data(
    model: Model, data: Source, options: Mapping[str, Any], use: str, tolerant: bool
) -> tuple[Cohort, Examples]:
    cohort, reading = read_for_model(model, data, options, tolerant)
    if use != "predict":
        cohort = screening.without_blank_cases(cohort, testing=use == "test")
    if use == "test":
        screening.refuse_same_people(cohort, reading, model.preprocessor.columns)
    elif cohort.classes:
        screening.refuse_repeated_people(cohort, reading, model.preprocessor.columns)
    refuse_other_units(model, cohort, options, learning=use == "learn")
    warn_of_left_out(cohort)
    examples = model.preprocessor(cohort)
    if use == "test":
        screening.refuse_duplicate_scans(cohort, examples, reading)
    return cohort, examples


def refuse_other_units(model: Model, cohort: Cohort, options: Mapping[str, Any], learning: bool) -> None:
    """What was trusted in training says nothing of the units of new data, so only `options` overrule this."""
    if not cohort.scores.empty and (profile := model.ranges[SCORES].profile):
        reading = dataclasses.replace(model.reading, **{"trust": (), **split_options(options, Reading)[0]})
        cohort = dataclasses.replace(cohort, scores=cohort.scores.reindex(columns=list(model.preprocessor.columns)))
        screening.refuse_other_units(cohort, reading, profile, model.preprocessor.columns, learning)


def read_for_model(
    model: Model, data: Source, options: Mapping[str, Any], tolerant: bool = False
) -> tuple[Cohort, Reading]:
    """Reads new data as the model's own was read. `options` are fields of `Reading`, for what differs."""
    (changes,) = split_options(options, Reading)
    if fixed := [name for name in changes if name in FIXED_BY_MODEL]:
        raise InputError(f"--{fixed[0]} is fixed by the model. Leave it out.")
    preprocessor, trained = model.preprocessor, model.reading
    own = {name: getattr(Reading(), name) for name in OWN_TO_FILE}
    inputs = preprocessor.names
    # Trust that the training subjects were all different people does not carry over to new subjects.
    trust = (*(name for name in trained.trust if name != SUBJECTS), *changes.pop("trust", ()))
    reading = dataclasses.replace(trained, **{**own, "inputs": inputs, "trust": trust, **changes})
    columns = {name: categories is not None for name, categories in preprocessor.columns.items()}
    needed = list(preprocessor.adjustment.coding if preprocessor.adjustment else ())
    if needed and set(reading.covariates) != set(needed):
        raise InputError("--covariates is fixed by this model, whose features are adjusted for them. Leave it out.")
    cohort = read_cohort(data, reading, columns, classes=model.classes, given=changes, tolerant=tolerant)
    require_facts(cohort, covariates=[*needed, *changes.get("covariates", ())], subgroups=changes.get("subgroups", ()))
    return align_cohort(cohort, preprocessor.aligned, reading), reading


def with_positive(model: Model, positive: str | None) -> Model:
    """Release 0.1.0 stored a class chosen by the alphabet where the names did not settle it, so it is chosen again."""
    named = model.settings.positive if positive is None else str(positive)
    return dataclasses.replace(model, positive=choose_positive(model.classes, named, model.reading.label))


def at_operating_point(model: Model, options: dict[str, Any], prevalence: float | None = None) -> Model:
    """`model` at any operating point that `options` hold, which are taken out. A threshold is one at `prevalence`."""
    if not (given := take_options(options, OperatingPoint)):
        return model
    point = overridden(model.settings, given)
    check_operating_point(point, model.classes, model.positive, model.held_out is not None)
    offsets = np.array(fit_decision(point, model.positive_code, np.array(model.decision.prior), model.held_out).offsets)
    if prevalence and point.threshold and model.positive_code is not None:
        offsets += prevalence_shift(model.decision, model.positive_code, prevalence)
    return dataclasses.replace(
        model, settings=point, decision=dataclasses.replace(model.decision, offsets=tuple(offsets))
    )
