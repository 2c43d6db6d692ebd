"""What the public functions share: turning their arguments into a study, a model or a model's cohort."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

from latentjax import runtime
from latentjax.data.cohort import Cohort
from latentjax.data.sources import Data, read_cohort, warn_of_left_out
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.study import Study, prepare
from latentjax.errors import InputError
from latentjax.models.autoencoders import SCORES
from latentjax.options import FIXED_BY_MODEL, split_options
from latentjax.outputs import PathLike
from latentjax.reading import Reading
from latentjax.settings import Settings, make_settings
from latentjax.training.checkpoints import current_run

# These describe one file, and say nothing of the next.
OWN_TO_FILE = ("sheet", "decimal", "encoding")


def open_study(data: Data, options: Mapping[str, Any]) -> Study:
    """Reads and encodes labelled data. `options` are fields of `Reading` and `Settings`."""
    runtime.keep_compiled_code()
    reading_options, training_options = split_options(options, Reading, Settings)
    reading = Reading(**reading_options)
    cohort = read_cohort(data, reading)
    warn_of_left_out(cohort)
    study = prepare(cohort, reading, make_settings(training_options, bool(cohort.modalities)))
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
    for array in (examples.case, *examples.index.values(), *examples.slice_digests, *scores):
        data.update(array.tobytes())
    options = dataclasses.asdict(study.reading) | dataclasses.asdict(study.settings)
    del options["weights"]
    return {"options": options, "weights": backbone and backbone.digest, "data": data.hexdigest()}


def open_model(model: Model | PathLike, weights: str | None = None) -> Model:
    from latentjax.diagnosis.storage import load_model

    runtime.keep_compiled_code()
    return model if isinstance(model, Model) else load_model(model, weights and str(weights))


def read_for_model(model: Model, data: Data, options: Mapping[str, Any]) -> Cohort:
    """Reads new data as the model's own was read. `options` are fields of `Reading`, for what differs."""
    (changes,) = split_options(options, Reading)
    if fixed := [name for name in changes if name in FIXED_BY_MODEL]:
        raise InputError(f"--{fixed[0]} is fixed by the model. Leave it out.")
    encoder = model.encoder
    own = {name: getattr(Reading(), name) for name in OWN_TO_FILE}
    inputs = (*encoder.modalities, *encoder.columns)
    reading = dataclasses.replace(model.reading, **{**own, "inputs": inputs, "ignore": (), **changes})
    columns = {name: categories is not None for name, categories in encoder.columns.items()}
    cohort = read_cohort(data, reading, columns)
    warn_of_left_out(cohort)
    return cohort
