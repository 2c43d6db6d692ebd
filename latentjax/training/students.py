"""Training a student on Eq. 25 of Kollia et al. (2019), whatever its inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from latentjax.adapt_settings import AdaptSettings
from latentjax.data.examples import Examples, gather
from latentjax.data.pairing import draw_rows
from latentjax.data.splits import Labels
from latentjax.models.bridge import Bridged
from latentjax.models.network import Network
from latentjax.training.inference import run_network
from latentjax.training.loop import Batch, Schedule, train
from latentjax.transforms.centroid_loss import centroid_loss

BATCH = 64
RIDGE = 0.03
# The log odds by which a usual training example chooses the map of its class.
DECISIVE = 8.0


class Lesson(NamedTuple):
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
        constants, banks, codes, lesson, eta = data
        index, case, weight = batch.rows
        inputs = {name: gather(banks[name], index[name]) for name in banks}
        logits, latents = Network(self.module, params, constants)(inputs)
        output = jnp.sum(weight * optax.softmax_cross_entropy(logits, lesson.targets[case]))
        pull = weight.sum() * centroid_loss(
            latents, codes[case], *lesson[:2], form=self.form, guides=lesson.guides[case], weights=weight
        )
        return eta * output + (1 - eta) * pull


def train_student(
    network: Network,
    examples: Examples,
    labels: Labels,
    cases: np.ndarray,
    lesson: Lesson,
    settings: AdaptSettings,
    seed: tuple[int, ...],
    on_steps: Callable[[int], object] = lambda steps: None,
) -> Network:
    """`network`, which was trained alone, with a bridge, after training on the labelled ones of `cases`."""
    cases = labels.labelled(cases)
    rows, balance = examples.rows(cases), 1 / labels.subject_counts(cases)
    codes, guides = labels.codes[examples.case[rows]], lesson.guides[examples.case[rows]]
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
        "lean": np.zeros(len(classes), np.float32),
    }

    def draw(rng: np.random.Generator, steps: int) -> Batch:
        drawn = draw_rows(rng, examples, labels, cases, steps * BATCH).reshape(steps, BATCH)
        case = examples.case[drawn].astype(np.int32)
        weight = balance[labels.codes[case]].astype(np.float32)
        index = {name: each[drawn] for name, each in examples.index.items()}
        return Batch((index, case, weight / weight.sum(axis=1, keepdims=True)))

    params = train(
        StudentLoss(module, settings.loss),
        Schedule(settings.adapt_steps, settings.adapt_learning_rate, 0.0),
        {"student": network.params, "bridge": jax.tree.map(lambda *each: np.stack(each), *maps)},
        (constants, dict(examples.banks), labels.codes, lesson, np.float32(settings.eta)),
        draw,
        (*seed, 2),
        on_steps,
        flag="--adapt_learning_rate",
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
