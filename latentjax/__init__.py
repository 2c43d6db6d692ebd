"""Diagnosis of neurodegenerative disease from small clinical cohorts, in JAX.

Names are imported on first use, so that `latentjax --help` does not wait for JAX.
"""

import importlib
from typing import Any

_HOMES = {
    "demo": "api.demo",
    "inspect": "api.inspection",
    "train": "api.training",
    "save_model": "api.training",
    "load_model": "diagnosis.storage",
    "load_checkpoint": "api.checkpoints",
    "predict": "api.prediction",
    "evaluate": "api.evaluation",
    "cross_validate": "api.evaluation",
    "annotate": "api.annotation",
    "update": "api.updating",
    "adapt": "api.adaptation",
    "subtypes": "api.subtyping",
    "kmeans": "transforms.kmeans",
    "nearest_centroid": "transforms.kmeans",
    "project_gradients": "transforms.projection",
    "centroid_loss": "transforms.centroid_loss",
    "StackedAutoencoderClassifier": "api.estimators",
    "StackedAutoencoderFeatures": "api.estimators",
    "Model": "diagnosis.model",
    "InputError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'latentjax' has no attribute '{name}'")
    return getattr(importlib.import_module(f"latentjax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
