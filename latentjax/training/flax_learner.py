"""Any Flax module and any optax optimiser as a learner."""

import functools
import hashlib
import numbers
import re
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

from latentjax.errors import InputError
from latentjax.features.examples import gather
from latentjax.features.sampling import draw_balanced
from latentjax.features.scaling import item_weights, known_moments
from latentjax.models.flat import Flat
from latentjax.models.network import OWN_COLLECTIONS, Network, all_variables
from latentjax.training.learner import Learner, TrainingSet
from latentjax.training.loop import Batch, TrainState, train, train_step
from latentjax.training.study import Study

# Batches for a running average, such as batch norm's. At Flax's momentum of 0.99, under 1e-4 of its start remains.
AVERAGING_STEPS = 1000


@dataclass(frozen=True, eq=False)
class FlaxLearner(Learner):
    """Trains `module` with `optimizer` on the cross-entropy of balanced classes.

    `module` takes one `[batch, features]` array, imputed and scaled, and returns `(logits, latent)`. If it has
    an argument `train`, `training` or `deterministic`, that is set, and in training it has a `dropout` key.
    """

    module: nn.Module
    optimizer: optax.GradientTransformation
    steps: int = 200
    batch: int = 64

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise InputError(f"FlaxLearner needs an instance of a flax.linen module, not {self.module!r:.100}.")
        if not isinstance(self.optimizer, optax.GradientTransformation):
            raise InputError(f"FlaxLearner needs an optimiser such as optax.adam(1e-3), not {self.optimizer!r:.100}.")
        for name in ("steps", "batch"):
            if not isinstance(value := getattr(self, name), numbers.Integral) or not 1 <= int(value) <= 10**6:
                raise InputError(f"FlaxLearner's {name} must be a whole number from 1 to 1,000,000, but is {value!r}.")

    def fit(self, study: Study, training_set: TrainingSet) -> Network:
        examples, labels, cases = study.examples, study.labels, study.labels.labelled(training_set.cases)
        rng = np.random.default_rng((*training_set.seed, 1, 1))
        module, constants, variables = self._start(study, cases, int(rng.integers(2**31)))
        params = variables.pop("params")

        def draw(rng: np.random.Generator, steps: int) -> Batch:
            index, case, weight = draw_balanced(rng, examples, labels, cases, (steps, int(self.batch)))
            return Batch((index, labels.codes[case], weight), rng.integers(2**31, size=steps))

        data = (constants | {OWN_COLLECTIONS: variables}, dict(examples.features))
        track, flag = study.run.track(training_set.name, "own", training_set.cases), "the optimiser's learning rate"
        params = train(
            _Loss(module), self.optimizer, int(self.steps), params, data, draw, training_set.seed, track, flag
        )
        if variables:
            constants[OWN_COLLECTIONS] = jax.device_get(
                _settle(_Loss(module), params, data, draw(rng, AVERAGING_STEPS))
            )
        return Network(module, params, constants)

    def describe(self, study: Study) -> str:
        """An optimiser is only a pair of functions, so it is known by the program of one step."""

        def step() -> Any:
            params = self._start(study, study.labels.labelled(study.cases), 0)[2]["params"]
            state = TrainState(params, self.optimizer.init(params))
            return train_step(lambda params, _: optax.tree.sum(params), self.optimizer, state, None)

        program = jax.make_jaxpr(step)()
        text = re.sub(r"0x[0-9a-f]+", "", f"{self.module!r} {self.steps} {self.batch} {program}")
        return f"FlaxLearner {hashlib.sha256(text.encode()).hexdigest()[:16]}"

    def _start(self, study: Study, cases: np.ndarray, seed: int) -> tuple[Flat, dict[str, Any], dict[str, Any]]:
        """The wrapped module, its scaling, and its first variables."""
        module, classes = Flat(self.module, tuple(study.examples.features)), len(study.labels.classes)
        constants = {"scaling": {name: _scaling(study, cases, name) for name in module.names}}
        (logits, _), variables = _initialise(module, seed, constants, study.examples.inputs(np.zeros(2, int)))
        if logits.shape[1] != classes:
            raise InputError(f"The module gives {logits.shape[1]} logits, and the data has {classes} classes.")
        if "params" not in variables:
            raise InputError("The module has no parameters to train.")
        return module, constants, variables


@dataclass(frozen=True)
class _Loss:
    module: Flat

    def __call__(self, params: Any, data: Any, batch: Batch) -> jax.Array:
        (logits, _), _ = self.forward(params, data, batch)
        _, codes, weight = batch.rows
        return weight @ optax.softmax_cross_entropy_with_integer_labels(logits, codes)

    def forward(self, params: Any, data: Any, batch: Batch) -> Any:
        constants, features = data
        inputs = {name: gather(features[name], index) for name, index in batch.rows[0].items()}
        keys, mutable = {"dropout": jax.random.key(batch.shared)}, list(constants[OWN_COLLECTIONS])
        return self.module.apply(all_variables(params, constants), inputs, True, rngs=keys, mutable=mutable)


def _scaling(study: Study, cases: np.ndarray, name: str) -> np.ndarray:
    """The least, greatest and mean value of each feature, and the reciprocal of its spread."""
    weights = item_weights(study.examples, study.labels, cases, name)
    used = study.examples.features[name][weights > 0]
    (centre, spread), values = known_moments(used.astype(float), weights[weights > 0]), np.ma.masked_invalid(used)
    low, high = values.min(axis=0), values.max(axis=0)
    return np.ma.stack([low, high, centre, (high > low) / spread]).filled(0).astype(np.float32)


@functools.partial(jax.jit, static_argnums=0)
def _initialise(module: Flat, seed: Any, constants: Any, inputs: Any) -> Any:
    mutable = nn.DenyList(("constants", "intermediates"))
    return nn.meta.unbox(module.apply({"constants": constants}, inputs, rngs=jax.random.key(seed), mutable=mutable))


@functools.partial(jax.jit, static_argnums=0)
def _settle(loss: _Loss, params: Any, data: Any, batches: Batch) -> Any:
    """The module's running averages under its final weights. Training itself uses each batch's own statistics."""
    constants, features = data

    def step(collections: Any, batch: Batch) -> Any:
        return loss.forward(params, (constants | {OWN_COLLECTIONS: collections}, features), batch)[1], None

    return jax.lax.scan(step, constants[OWN_COLLECTIONS], batches)[0]
