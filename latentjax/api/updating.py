"""`update`."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from latentjax.api.inputs import open_data, open_model
from latentjax.api.training import write_model_folder
from latentjax.config.options import split_options
from latentjax.config.reading import Reading
from latentjax.config.update import UpdateSettings, make_update_settings
from latentjax.data.sources import Data, Source, as_data
from latentjax.diagnosis.model import Model
from latentjax.errors import InputError
from latentjax.inputs.kind import EncodedCases
from latentjax.runtime.outputs import PathLike, check_apart, staged, write_csv
from latentjax.updates.update import Update, update_model

RECORD = "update.json"


def update(
    model: Model | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    old_data: Data | None = None,
    old_labels: Any = None,
    changes: PathLike | None = None,
    weights: str | None = None,
    **options: Any,
) -> Update:
    """Teaches `model` the labelled subjects of `data`, and stores the result in the new folder `out`.

    `old_data` is what the model was trained on, if it was kept, and `old_labels` its table if that is not `labels`.
    `changes` is a new CSV file for each
    subject's diagnosis and prototype, before and after. `options` are fields of `UpdateSettings`, and of
    `Reading` for where both sets of data differ from the training data. If the result is clearly worse or
    fails verification, `InputError` says why and nothing is written.
    """
    check_apart(out=out, changes=changes)
    shared: dict[str, Any] = {
        name: options[name]
        for name in ("labels", "layout")
        if name in options and isinstance(old_data, str | os.PathLike) and os.path.isdir(old_data)
    }
    if old_labels is not None:
        shared["labels"] = old_labels
    if old_data is None and old_labels is not None:
        raise InputError("--old_labels is the table of --old_data. Give that folder, or leave it out.")
    data, old_data = as_data(data, options), None if old_data is None else as_data(old_data, shared)
    reading_options, update_options = split_options(options, Reading, UpdateSettings)
    settings = make_update_settings(update_options)
    model = open_model(model, weights)
    new = _read(model, data, reading_options)
    old = None if old_data is None else _read(model, old_data, reading_options)
    result = update_model(model, new, old, settings)
    if out is not None:
        with staged(out) as folder:
            write_model_folder(result.model, folder)
            (folder / RECORD).write_text(json.dumps(result.record, indent=1), encoding="utf-8")
    if changes is not None:
        with staged(changes) as file:
            write_csv(result.subjects, file)
    return result


def _read(model: Model, data: Source, options: Mapping[str, Any]) -> EncodedCases:
    cohort, examples = open_data(model, data, options, "learn")
    return EncodedCases(cohort, examples, np.arange(len(cohort.cases)))
