"""What the public functions share: turning their arguments into a study, a model or a model's cohort."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any, Literal

from latentjax import runtime
from latentjax.checks import screening
from latentjax.data.cohort import Cohort
from latentjax.data.examples import Examples
from latentjax.data.sources import Data, read_cohort, warn_of_left_out
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.study import Study, prepare
from latentjax.errors import InputError
from latentjax.models.autoencoders import SCORES
from latentjax.options import FIXED_BY_MODEL, split_options
from latentjax.outputs import PathLike
from latentjax.reading import SUBJECTS, Reading
from latentjax.settings import Settings, make_settings
from latentjax.training.checkpoints import current_run

# These describe one file, and say nothing of the next.
OWN_TO_FILE = ("sheet", "decimal", "encoding")


def open_study(data: Data, options: Mapping[str, Any]) -> Study:
    """Reads and encodes labelled data. `options` are fields of `Reading` and `Settings`."""
    runtime.keep_compiled_code()
    reading_options, training_options = split_options(options, Reading, Settings)
    reading = Reading(**reading_options)
    cohort = screening.screen_study(read_cohort(data, reading), reading)
    warn_of_left_out(cohort)
    study = prepare(cohort, reading, make_settings(training_options, bool(cohort.modalities)))
    screening.refuse_duplicate_scans(cohort, study.examples, reading)
    current_run().begin(lambda: describe_study(study), study.labels)
    return study


def describe_study(study: Study) -> dict[str, Any]:
    """What decides the result of training: options, and digests of the backbone's weights and of the data.

    Features are left out, as they differ by rounding between machines, and so are paths.
    """
    cohort, examples, backbone = study.cohort, study.examples, study.encoder.backbone
    cases = [(case.subject, case.label, case.visit, case.site) for case in cohort.cases]
    data = hashlib.sha256(repr((cases, cohort.modalities, study.encoder.columns)).encode())
    scores = [examples.banks[SCORES]] if study.encoder.columns else []
    digests = [some["digest"] for some in examples.slice_prints]
    for array in (examples.case, *examples.index.values(), *digests, *scores):
        data.update(array.tobytes())
    options = dataclasses.asdict(study.reading) | dataclasses.asdict(study.settings)
    del options["weights"]
    return {"options": options, "weights": backbone and backbone.digest, "data": data.hexdigest()}


def open_model(model: Model | PathLike, weights: str | None = None) -> Model:
    from latentjax.diagnosis.storage import load_model

    runtime.keep_compiled_code()
    return model if isinstance(model, Model) else load_model(model, weights and str(weights))


def open_data(
    model: Model, data: Data, options: Mapping[str, Any], use: Literal["predict", "test", "learn"]
) -> tuple[Cohort, Examples]:
    """New data for `model`, screened for that `use` and encoded. `options` are fields of `Reading`."""
    cohort, reading = read_for_model(model, data, options)
    if use != "predict":
        cohort = screening.without_blank_cases(cohort)
    if use == "test":
        screening.refuse_same_people(cohort, reading, model.encoder.columns)
    elif cohort.classes:
        screening.refuse_repeated_people(cohort, reading, model.encoder.columns)
    refuse_other_units(model, cohort, options, learning=use == "learn")
    warn_of_left_out(cohort)
    examples = model.encoder(cohort)
    if use == "test":
        screening.refuse_duplicate_scans(cohort, examples, reading)
    return cohort, examples


def refuse_other_units(model: Model, cohort: Cohort, options: Mapping[str, Any], learning: bool) -> None:
    """What was trusted in training says nothing of the units of new data, so only `options` overrule this."""
    if model.profile is not None and not cohort.scores.empty:
        reading = dataclasses.replace(model.reading, **{"trust": (), **split_options(options, Reading)[0]})
        cohort = dataclasses.replace(cohort, scores=cohort.scores.reindex(columns=list(model.encoder.columns)))
        screening.refuse_other_units(cohort, reading, model.profile, model.encoder.columns, learning)


def read_for_model(model: Model, data: Data, options: Mapping[str, Any]) -> tuple[Cohort, Reading]:
    """Reads new data as the model's own was read. `options` are fields of `Reading`, for what differs."""
    (changes,) = split_options(options, Reading)
    if fixed := [name for name in changes if name in FIXED_BY_MODEL]:
        raise InputError(f"--{fixed[0]} is fixed by the model. Leave it out.")
    encoder, trained = model.encoder, model.reading
    own = {name: getattr(Reading(), name) for name in OWN_TO_FILE}
    inputs = (*encoder.modalities, *encoder.columns)
    # That the training subjects were different people says nothing of these.
    trust = (*(name for name in trained.trust if name != SUBJECTS), *changes.pop("trust", ()))
    reading = dataclasses.replace(trained, **{**own, "inputs": inputs, "trust": trust, **changes})
    columns = {name: categories is not None for name, categories in encoder.columns.items()}
    return read_cohort(data, reading, columns), reading
