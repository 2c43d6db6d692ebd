"""Diagnosis of neurodegenerative disease from small clinical cohorts, in JAX.

Names are imported on first use, so that `latentjax --help` does not wait for JAX.
"""

import importlib
from typing import Any

_MODULES = {
    "api.demo": "demo",
    "api.inspection": "inspect",
    "api.training": "train save_model",
    "api.checkpoints": "load_checkpoint",
    "api.prediction": "predict",
    "api.explanation": "explain",
    "api.evaluation": "evaluate cross_validate",
    "api.comparison": "compare",
    "api.annotation": "annotate",
    "api.updating": "update",
    "api.adaptation": "adapt",
    "api.subtyping": "subtypes",
    "api.estimators": "StackedAutoencoderClassifier StackedAutoencoderFeatures",
    "storage.folders": "load_model",
    "diagnosis.model": "Model",
    "evaluation.metrics": "Scorer",
    "training.flax_learner": "FlaxLearner",
    "training.learner": "Learner",
    "training.loop": "train_step TrainState",
    "features.backbones": "Backbone",
    "features.weights": "load_resnet",
    "features.dinov2_weights": "load_dinov2",
    "models.resnet": "ResNet50",
    "models.dinov2": "DINOv2",
    "models.scan_head": "ScanHead",
    "models.autoencoders": "Stack",
    "models.batches": "Input",
    "models.network": "Network",
    "transforms.kmeans": "kmeans nearest_centroid",
    "transforms.projection": "project_gradients",
    "transforms.centroid_loss": "centroid_loss",
    "alignment.registration": "align",
    "errors": "InputError",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'latentjax' has no attribute '{name}'")
    return getattr(importlib.import_module(f"latentjax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
