"""What made a result: the settings, the inputs and the versions. None of it is a path."""

import dataclasses
import hashlib
import platform
from importlib.metadata import version
from typing import Any

import pandas as pd

from latentjax.config.decision import OperatingPoint
from latentjax.config.training import (
    RESNET,
    AutoencoderOptions,
    BackboneOptions,
    FineTuningOptions,
    HeadOptions,
    ModelOptions,
)
from latentjax.data.cohort import Cohort
from latentjax.diagnosis.model import Model
from latentjax.features.backbones import Pretrained
from latentjax.features.examples import Examples

LIBRARIES = ("latentjax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy", "pandas", "scikit-learn")


def provenance(model: Model, cohort: Cohort, examples: Examples, identity: str | None) -> dict[str, Any]:
    """`identity` is that of a stored model."""
    preprocessor = model.preprocessor
    digest = hashlib.sha256(repr([(case.subject, case.visit, case.label, case.site) for case in cohort.cases]).encode())
    for array in (
        pd.util.hash_pandas_object(cohort.scores.assign(_=0)).to_numpy(),
        *(one["digest"] for one in examples.slice_prints),
    ):
        digest.update(array.tobytes())
    return {
        "settings": _plain(model_settings(model)),
        "inputs": {
            "modalities": list(preprocessor.modalities),
            "aligned": list(preprocessor.aligned),
            "scores": list(preprocessor.columns),
            "reading": _plain(dataclasses.asdict(model.reading)),
            "data_sha256": digest.hexdigest(),
            "backbone": preprocessor.backbone and preprocessor.backbone.identity,
            "model": identity,
        },
        "versions": {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
    }


def _plain(options: dict[str, Any]) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in options.items()}


def model_settings(model: Model) -> dict[str, Any]:
    """Those that bear on the model, and the name of its `learner` if that is a user's own."""
    scans, scores = model.preprocessor.modalities, model.preprocessor.columns
    learner = [record.get("learner") for record in model.history if "subjects" in record][-1]
    used = {
        ModelOptions: True,
        OperatingPoint: True,
        BackboneOptions: scans,
        HeadOptions: scans and not learner,
        FineTuningOptions: model.settings.fine_tune and not learner,
        AutoencoderOptions: scores and not learner,
    }
    names = [field.name for group, applies in used.items() if applies for field in dataclasses.fields(group)]
    settings = {name: getattr(model.settings, name) for name in names} | {"learner": learner}
    backbone = model.preprocessor.backbone
    if isinstance(backbone, Pretrained):
        # Any other source may be a path.
        settings["weights"] = backbone.source if backbone.source == backbone.default_source else "supplied by the user"
    elif backbone is not None:
        settings["backbone"] = backbone.identity
    unused = ["head"] * bool(learner) + ["stage", "pooling"] * (model.settings.backbone != RESNET)
    if model.settings.solver != "gradient":
        unused += [field.name for field in dataclasses.fields(AutoencoderOptions) if field.name != "solver"]
    return {name: value for name, value in settings.items() if name not in unused}
