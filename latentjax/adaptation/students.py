"""The paper's student, which is trained on the clinic's labels alone by Eq. 25 of Kollia et al. (2019)."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from latentjax.adaptation.bridges import bridged, class_bias
from latentjax.adaptation.inheritance import inherit_prototypes
from latentjax.adaptation.teacher import TeacherOutputs, guessed_latents
from latentjax.config.adaptation import AdaptSettings
from latentjax.data.splits import Labels
from latentjax.diagnosis.fitting import assemble, calibration_of
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import Clusters, distances
from latentjax.features.examples import gather
from latentjax.features.population import summarise
from latentjax.features.sampling import draw_balanced
from latentjax.models.network import Network
from latentjax.runtime import machine
from latentjax.training.checkpoints import Track
from latentjax.training.learner import NestedNetworks, Trained
from latentjax.training.loop import Batch, shared_adamw, train
from latentjax.training.study import Study
from latentjax.transforms.centroid_loss import centroid_loss

BATCH = 64


class Guides(NamedTuple):
    """The teacher's centroids with their classes, and for each case the nearest of them that has its class."""

    centroids: np.ndarray
    codes: np.ndarray
    chosen: np.ndarray


@dataclass(frozen=True)
class StudentLoss:
    module: nn.Module
    form: str

    def __call__(self, params: Any, data: Any, batch: Batch) -> jax.Array:
        constants, features, codes, guides, eta = data
        index, case, weight = batch.rows
        inputs = {name: gather(features[name], index[name]) for name in features}
        logits, latents = Network(self.module, params, constants)(inputs)
        output = jnp.sum(weight * optax.softmax_cross_entropy_with_integer_labels(logits, codes[case]))
        pull = weight.sum() * centroid_loss(
            latents, codes[case], *guides[:2], form=self.form, guides=guides.chosen[case], weights=weight
        )
        return eta * output + (1 - eta) * pull


def train_student(
    teacher: Model, study: Study, nested: NestedNetworks, outputs: TeacherOutputs, settings: AdaptSettings
) -> Model:
    """The student that these networks, trained alone, become. It depends on no case outside their own."""
    labels, cases, (centroids, codes) = (
        study.labels,
        nested[0].training_set.cases,
        (teacher.prototypes.centroids, teacher.prototype_codes),
    )
    apart = distances(guessed_latents(teacher, outputs, labels, cases), centroids)
    guides = Guides(centroids, codes, centroids[np.where(codes == labels.codes[:, None], apart, np.inf).argmin(axis=1)])
    nested = list(
        machine.side_by_side("Adapting", lambda alone: _train(teacher, alone, labels, guides, settings), nested)
    )
    bias = class_bias(calibration_of(nested, labels), np.log(labels.subject_counts(cases)), study.settings)
    nested = [trained.with_constants(class_bias=bias) for trained in nested]
    prototypes = inherit_prototypes(teacher, nested[0].preprocessor, nested[0].network)
    student = assemble(study, nested, [Clusters(centroids, codes)] * len(nested), prototypes)
    return dataclasses.replace(student, population=summarise(nested[0].examples, labels, cases))


def _train(teacher: Model, alone: Trained, labels: Labels, guides: Guides, settings: AdaptSettings) -> Trained:
    examples, cases = alone.examples, labels.labelled(alone.training_set.cases)
    owners = examples.case[examples.rows(cases)]
    weights = examples.weights(cases, labels.subjects)
    network = bridged(
        teacher, alone.network, alone.outputs(cases), guides.chosen[owners], labels.codes[owners], weights
    )

    def draw(rng: np.random.Generator, steps: int) -> Batch:
        return Batch(draw_balanced(rng, examples, labels, cases, (steps, BATCH)))

    params = train(
        StudentLoss(network.module, settings.loss),
        shared_adamw(settings.adapt_steps, settings.adapt_learning_rate),
        settings.adapt_steps,
        network.params,
        (network.constants, dict(examples.features), labels.codes, guides, np.float32(settings.eta)),
        draw,
        (*alone.training_set.seed, 2),
        Track(),
        "--adapt_learning_rate",
    )
    return dataclasses.replace(alone, network=dataclasses.replace(network, params=params))
