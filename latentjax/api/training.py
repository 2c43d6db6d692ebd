"""`train`, and saving a model."""

from pathlib import Path
from typing import Any

from latentjax.api.inputs import open_study
from latentjax.api.running import open_run
from latentjax.config.evaluation import Folding
from latentjax.data.sources import Data
from latentjax.diagnosis.fitting import fit
from latentjax.diagnosis.model import Model
from latentjax.errors import InputError
from latentjax.report.pages import write_prototypes_page
from latentjax.runtime.outputs import PathLike, staged
from latentjax.storage.folders import write_model


def train(data: Data, out: PathLike | None = None, **options: Any) -> Model:
    """Trains a model with its prototypes on all of `data`, and stores it in the new folder `out`.

    `options` are `learner`, and the fields of `Reading`, `Settings` and `Running`.
    """
    with open_run("train", out, options, Folding()) as run:
        study = open_study(data, options, run)
        (fitted,) = fit(study, [study.cases])
        model = fitted.finished(study.cohort)
        if run.out is not None:
            save_model(model, run.out)
    return model


def save_model(model: Model, out: PathLike) -> None:
    """Stores `model` in the new folder `out`, whole or not at all."""
    if not isinstance(model, Model):
        raise InputError(f"save_model needs a Model, but was given {model!r:.100}.")
    with staged(out) as folder:
        write_model_folder(model, folder)


def write_model_folder(model: Model, folder: Path) -> None:
    """The model and its page of prototype cards, in a staged `folder`."""
    write_model(model, folder)
    write_prototypes_page(model, folder / "prototypes.html")
