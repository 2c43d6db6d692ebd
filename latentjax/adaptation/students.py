"""Training a student on Eq. 25 of Kollia et al. (2019), whatever its inputs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from latentjax.config.adaptation import AdaptSettings
from latentjax.data.splits import Labels
from latentjax.features.examples import Examples, gather
from latentjax.features.sampling import draw_balanced
from latentjax.models.bridge import Bridged
from latentjax.models.network import Network
from latentjax.training.checkpoints import Track
from latentjax.training.inference import run_network
from latentjax.training.loop import Batch, shared_adamw, train
from latentjax.transforms.centroid_loss import centroid_loss

BATCH = 64
RIDGE = 0.03
# The log odds by which a usual training example chooses the map of its class.
DECISIVE = 8.0


class DistillationTargets(NamedTuple):
    """The teacher's centroids with their classes, and for each case of the cohort what it should come out as.

    Attributes:
        guides: The centroid, of its own class, that the teacher puts it nearest to.
        targets: Probabilities for the student's output.
    """

    centroids: np.ndarray
    codes: np.ndarray
    guides: np.ndarray
    targets: np.ndarray


@dataclass(frozen=True)
class StudentLoss:
    module: Bridged
    form: str

    def __call__(self, params: Any, data: Any, batch: Batch) -> jax.Array:
        constants, features, codes, distillation, eta = data
        index, case, weight = batch.rows
        inputs = {name: gather(features[name], index[name]) for name in features}
        logits, latents = Network(self.module, params, constants)(inputs)
        output = jnp.sum(weight * optax.softmax_cross_entropy(logits, distillation.targets[case]))
        pull = weight.sum() * centroid_loss(
            latents, codes[case], *distillation[:2], form=self.form, guides=distillation.guides[case], weights=weight
        )
        return eta * output + (1 - eta) * pull


def train_student(
    network: Network,
    examples: Examples,
    labels: Labels,
    cases: np.ndarray,
    distillation: DistillationTargets,
    settings: AdaptSettings,
    seed: tuple[int, ...],
) -> Network:
    """`network`, which was trained alone, with a bridge, after training on the labelled ones of `cases`."""
    cases = labels.labelled(cases)
    rows, balance = examples.rows(cases), 1 / labels.subject_counts(cases)
    codes, guides = labels.codes[examples.case[rows]], distillation.guides[examples.case[rows]]
    weights = examples.weights(cases, labels.subjects) * balance[codes]
    logits, latents = run_network(network, examples, rows)
    classes = np.arange(len(labels.classes))
    parts = codes == classes[:, None] if settings.bridge == "by_class" else np.ones((1, len(rows)), bool)
    maps = [least_squares(latents[part], guides[part], weights[part]) for part in parts]
    lead = np.average(np.diff(np.sort(logits))[:, -1], weights=weights)
    module = Bridged(network.module, guides.shape[1], len(maps))
    constants = {
        "student": network.constants,
        "sharpness": np.array(DECISIVE / (lead + 1e-3), np.float32),
        "class_bias": np.zeros(len(classes), np.float32),
    }

    def draw(rng: np.random.Generator, steps: int) -> Batch:
        return Batch(draw_balanced(rng, examples, labels, cases, (steps, BATCH)))

    params = train(
        StudentLoss(module, settings.loss),
        shared_adamw(settings.adapt_steps, settings.adapt_learning_rate),
        settings.adapt_steps,
        {"student": network.params, "bridge": jax.tree.map(lambda *each: np.stack(each), *maps)},
        (constants, dict(examples.features), labels.codes, distillation, np.float32(settings.eta)),
        draw,
        (*seed, 2),
        Track(),
        "--adapt_learning_rate",
    )
    return Network(module, params, constants)


def least_squares(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """The weights of a `Dense` from `x` to `y`, by ridge regression."""
    weights = weights / weights.sum()
    centred = x - weights @ x
    weighted = centred.T * weights
    covariance = weighted @ centred
    ridge = (RIDGE * (np.trace(covariance) + 1e-3)) * np.eye(len(covariance))
    kernel = np.linalg.solve(covariance + ridge, weighted @ y)
    return {"kernel": kernel.astype(np.float32), "bias": (weights @ y - weights @ x @ kernel).astype(np.float32)}
