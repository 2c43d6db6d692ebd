"""Backbones: images in, features out, with an identity that keys the cache."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from latentjax.config.training import DEFAULT_WEIGHTS, RESNET, BackboneOptions
from latentjax.errors import InputError
from latentjax.features.dinov2_weights import DINOV2_WEIGHTS, load_dinov2
from latentjax.features.weights import load_resnet, weights_digest
from latentjax.models.dinov2 import DINOv2
from latentjax.models.resnet import ResNet50
from latentjax.runtime import machine

# What `Settings.backbone` says of a backbone that was given as an object.
OWN = "own"


@runtime_checkable
class Backbone(Protocol):
    """Any object with these three members will do."""

    @property
    def identity(self) -> str:
        """Changes whenever the features would. It keys the cache, and is stored with a model."""

    @property
    def width(self) -> int:
        """The number of features."""

    def __call__(self, images: np.ndarray) -> Any:
        """From uint8 `[batch, 224, 224, 3]` to `[batch, width]`. It may be called from several threads."""


@dataclass(eq=False)
class Pretrained:
    """A built-in backbone: a Flax module, with weights that are read on first use.

    Attributes:
        digest: Identifies the weights, so that a model never runs on others. If empty, it is set from `source`.
        tuned: The weights themselves, if they were fine-tuned and so exist nowhere else.
    """

    names: ClassVar[tuple[str, ...]]
    default_source: ClassVar[str]
    options: BackboneOptions
    digest: str = ""
    tuned: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not self.digest:
            self.digest = weights_digest(self.params)

    @property
    def module(self) -> Any:
        raise NotImplementedError

    def load(self) -> Any:
        raise NotImplementedError

    @property
    def source(self) -> str:
        """A Hugging Face name or a folder."""
        return self.options.weights or self.default_source

    @property
    def identity(self) -> str:
        return f"{self.digest} {self.options.stage} {self.options.pooling} {self.options.precision}"

    @property
    def width(self) -> int:
        return self.module.features

    @functools.cached_property
    def params(self) -> Any:
        if self.tuned is not None:
            return self.tuned
        params = self.load()
        if self.digest and weights_digest(params) != self.digest:
            raise InputError(
                f"The model was trained on other weights than those of {self.source}. "
                "Give the folder that holds its weights with --weights."
            )
        return params

    def tuned_to(self, params: Any) -> Self:
        """With other weights, and so with another digest and its own cached features."""
        return replace(self, digest="", tuned=params)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return np.asarray(self._run(images)[0]).reshape(len(images), -1)

    def by_place(self, images: np.ndarray) -> np.ndarray:
        """`[batch, rows, columns, width]`: each feature before it is pooled."""
        return self.module.by_place(np.concatenate(np.asarray(self._run(images)[1], np.float32)))

    def _run(self, images: np.ndarray) -> Any:
        """One program gives the features and the last layer, so an explanation has nothing more to compile."""
        shares = images.reshape(jax.local_device_count(), -1, *images.shape[1:])
        return _compiled(self.module)(self._variables, shares)

    @functools.cached_property
    def _variables(self) -> Any:
        return machine.replicate(self.module.frozen_variables(self.params))


class ResNetBackbone(Pretrained):
    names = (RESNET, "resnet-50", DEFAULT_WEIGHTS)
    default_source = DEFAULT_WEIGHTS

    @property
    def module(self) -> ResNet50:
        return ResNet50(self.options.stage, self.options.pooling, jnp.dtype(self.options.precision))

    def load(self) -> Any:
        return load_resnet(self.source, self.options.stage)


class DINOv2Backbone(Pretrained):
    names = ("dinov2", "dinov2-small", DINOV2_WEIGHTS)
    default_source = DINOV2_WEIGHTS

    @property
    def module(self) -> DINOv2:
        return DINOv2(jnp.dtype(self.options.precision))

    def load(self) -> Any:
        return load_dinov2(self.source)


def backbone_class(name: str) -> type[Pretrained]:
    for kind in (kinds := (ResNetBackbone, DINOv2Backbone)):
        if name.lower() in kind.names:
            return kind
    raise InputError(f"--backbone must be {' or '.join(kind.names[0] for kind in kinds)}, but is {name!r}.")


def pretrained(options: BackboneOptions, digest: str = "", tuned: Any = None) -> Pretrained:
    return backbone_class(options.backbone)(options, digest, tuned)


@functools.cache
def _compiled(module: Any) -> Callable[..., jax.Array]:
    def run(variables: Any, pixels: jax.Array) -> tuple[jax.Array, jax.Array]:
        features, kept = module.apply_frozen(variables, pixels, mutable="intermediates")
        return features, kept["intermediates"]["last_layer"][0]

    return jax.pmap(run, machine.DEVICE_AXIS, in_axes=(None, 0), devices=jax.local_devices())
