"""`load_checkpoint`: a model from any checkpoint of a run."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from latentjax.api.inputs import describe_study, open_study
from latentjax.data.sources import Data
from latentjax.diagnosis.fitting import Fitted, fit
from latentjax.diagnosis.model import Model
from latentjax.errors import InputError
from latentjax.runtime.outputs import PathLike, as_path
from latentjax.training.checkpoints import RECORD, Run, Track, read_checkpoint, read_record
from latentjax.training.study import Study


class _Pinned(Run):
    """Takes the weights in a checkpoint for the finished ones of that part of the network."""

    def __init__(self, path: Path) -> None:
        self.part, self.checkpoint = path.parent.name.rpartition("-")[2], read_checkpoint(path)._replace(optimizer=None)

    def track(self, name: str, part: str, cases: np.ndarray) -> Track:
        return Track(self.checkpoint if part == self.part else None)


def load_checkpoint(checkpoint: PathLike, data: Data, weights: str | None = None, **own: Any) -> Model:
    """The model whose network is as it was in `checkpoint`, a folder `OUT.checkpoints/NETWORK/step_N`.

    `data`, `weights`, and a `learner` or `backbone` of your `own` are as in the run. Prototypes are fitted to the
    network's training subjects. There is no inner loop, so the model is not calibrated and refers nobody.
    """
    return open_checkpoint(checkpoint, data, weights, **own)[1].model


def open_checkpoint(checkpoint: PathLike, data: Data, weights: str | None = None, **own: Any) -> tuple[Study, Fitted]:
    """As `load_checkpoint`, with the study, so that the subjects outside the network's fold can be tested."""
    path = as_path(checkpoint).resolve()
    folder = path.parent.parent
    if not path.is_dir() or not (folder / RECORD).is_file():
        raise InputError(f"{checkpoint} is not a checkpoint. Give a folder OUT.checkpoints/NETWORK/step_N.")
    record, run = read_record(folder), _Pinned(path)
    study = open_study(data, {**record.get("given", {}), "weights": weights, **own}, run)
    given = describe_study(study)
    for name in ("weights", "learner", "data"):
        if given[name] != record.get(name):
            raise InputError(f"The run in {folder} was trained on other {name}. Give the same {name}.")
    changes: dict[str, Any] = {"inner_folds": 0} | ({} if run.part == "tuned" else {"fine_tune": 0})
    study = dataclasses.replace(study, settings=dataclasses.replace(study.settings, **changes))
    (fitted,) = fit(study, [run.checkpoint.cases])
    return study, dataclasses.replace(fitted, model=fitted.finished(study.cohort))
