"""The weight change of an update (Kollia et al. 2019, III.B), found by gradient projection."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.linalg  # noqa: F401  JAX's LAPACK, which must be loaded before its threads can be limited.
from threadpoolctl import threadpool_limits

from latentjax import runtime
from latentjax.data.pairing import draw_rows
from latentjax.data.splits import Labels
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.requirements import NEW, OLD, Requirements, Scorer
from latentjax.models.gram import ByLayer, apply_change, dense_gram, held_directions, no_change
from latentjax.models.layers import Input, Output
from latentjax.transforms.projection import ProjectionState, project_gradients
from latentjax.update_settings import UpdateSettings

# Examples of new data, and as many of old, in the loss of one step.
BATCH = 64
# Steps between passes over all the data, each of which chooses anew which inequalities to watch.
ROUND = 5
# Passes after the last step, which only restore what is still unmet.
REPAIRS = 10
# The part of the margin by which a lead may fall short of its floor.
TOLERANCE = 0.25
# The most examples in one chunk of a case.
MOST_SLOTS = 32
# Watched examples times weights, which bounds a step's time and memory. Of many alike, few inequalities bind.
MOST_WORK = 3.4e9


class Start(NamedTuple):
    """What stays fixed during an update."""

    params: Any
    constants: Any
    held: ByLayer
    scorer: Scorer


class Watched(NamedTuple):
    """The inequalities nearest to being broken. Each has its case's examples, in chunks of equal size.

    Attributes:
        factors: `[chunks, slots, scores]`. Weighted by these, an inequality's scores sum to its lead.
        owners: `[inequalities, chunks]`, 1 where the chunk is the inequality's.
    """

    inputs: Mapping[str, Input]
    factors: np.ndarray
    owners: np.ndarray


class Sample(NamedTuple):
    """The examples in one step's loss, each with a weight for its cross-entropy and for its drift."""

    inputs: Mapping[str, Input]
    codes: np.ndarray
    latents: np.ndarray
    fit: np.ndarray
    drift: np.ndarray


def retrain(model: Model, required: Requirements, settings: UpdateSettings) -> Model:
    """`model` with weights that meet `required`, or else come as near as they could. The caller verifies."""
    network = model.network
    held = held_directions(network, model.prototypes.exemplars) if settings.hold == "latents" else {}
    start = jax.device_put(Start(network.params, network.constants, held, Scorer.of(model)))
    change = no_change(network.params)
    moments = optax.scale_by_adam().init(change)
    rng = np.random.default_rng(settings.seed)
    leads = first = required.leads(model)
    # For scores, compiling a second shape would cost more than all the steps.
    shape = (16, 16) if model.encoder.modalities else (128, 128)

    def goals(step: int) -> np.ndarray:
        """Floors rise to their full height over half of the steps, so that each step back is a short one."""
        shortfall = np.maximum(required.floor - first, 0)
        return required.floor - shortfall * max(0, 1 - 2 * (step + 1) / settings.steps)

    rounds = [range(at, min(at + ROUND, settings.steps)) for at in range(0, settings.steps, ROUND)]
    rounds += [range(settings.steps, settings.steps + 1)] * REPAIRS
    # On busy cores, LAPACK's threads wait for each other a hundred times longer than a factorisation takes.
    with threadpool_limits(1, "blas"), runtime.progress("Updating", settings.steps, "step") as bar:
        for steps in rounds:
            repairing = steps[0] == settings.steps
            if repairing and np.all(leads >= required.floor - TOLERANCE * settings.margin):
                break
            chosen, watched = _watch(model, required, leads - goals(steps[-1]), shape, repairing)
            shape, watched = watched.owners.shape, jax.device_put(watched)
            blank = [np.zeros(shape[0], np.float32), np.zeros(shape[0], bool), np.float32(0), np.float32(0)]
            state = ProjectionState(moments, *jax.device_put(blank))
            for step in steps:
                floors = np.pad(goals(step)[chosen], (0, shape[0] - len(chosen)), constant_values=-1)
                rate = settings.learning_rate * (1 + np.cos(np.pi * step / settings.steps)) / 2
                sample = draw_sample(rng, required, settings)
                change, state = _step(
                    network.module,
                    start,
                    change,
                    state,
                    watched,
                    floors,
                    sample,
                    rate,
                    settings.change_penalty,
                    settings.margin,
                )
                bar.update(step < settings.steps)
            moments = state.inner
            leads = required.leads(changed(model, start, change))
    return changed(model, start, change)


def changed(model: Model, start: Start, change: ByLayer) -> Model:
    with jax.default_matmul_precision("highest"):
        params = jax.device_get(jax.jit(apply_change)(start.params, change, start.held))
    return dataclasses.replace(model, network=dataclasses.replace(model.network, params=params))


def draw_sample(rng: np.random.Generator, required: Requirements, settings: UpdateSettings) -> Sample:
    """New examples, and old ones if there are any. Within each, every subject is drawn equally often."""
    labels = Labels(required.codes, required.subjects, ())
    roles = [cases for role in (NEW, OLD) if len(cases := np.flatnonzero(required.role == role))]
    rows = np.concatenate([draw_rows(rng, required.examples, labels, cases, BATCH) for cases in roles])
    codes, old = required.codes[required.examples.case[rows]], np.arange(len(rows)) >= BATCH
    fit = np.where(old, settings.old_weight, 1) * (codes >= 0) / BATCH
    drift = old * settings.drift_penalty / BATCH
    return Sample(required.examples.inputs(rows), codes.clip(0), required.latents[rows], fit, drift)


def forward(module: nn.Module, start: Start, change: ByLayer, inputs: Mapping[str, Input]) -> Output:
    params = apply_change(start.params, change, start.held)
    return cast(Output, module.apply({"params": params, "constants": start.constants}, inputs))


def sample_loss(change: ByLayer, module: nn.Module, start: Start, sample: Sample) -> jax.Array:
    """Eq. 7, and the squared drift of old latents in units of the smallest gap between centroids."""
    output = forward(module, start, change, sample.inputs)
    misfit = optax.softmax_cross_entropy_with_integer_labels(start.scorer.logits(output), sample.codes)
    drift = jnp.sum(((output.latent - sample.latents) / start.scorer.gap) ** 2, axis=1)
    return jnp.sum(sample.fit * misfit + sample.drift * drift)


def layerwise_adam(rate: jax.Array | float) -> optax.GradientTransformation:
    """Adam moves each weight about equally, so a layer's rate must fall as its inputs grow in number."""
    adam = optax.scale_by_adam()

    def update(gradient: Any, state: optax.OptState, params: Any = None) -> tuple[Any, optax.OptState]:
        directions, state = adam.update(gradient, state)
        return jax.tree.map(lambda layer: -rate / layer.shape[1] * layer, directions), state

    return optax.GradientTransformation(adam.init, update)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=(2, 3))
def _step(
    module: nn.Module,
    start: Start,
    change: ByLayer,
    state: ProjectionState,
    watched: Watched,
    floors: jax.Array,
    sample: Sample,
    rate: jax.Array,
    change_penalty: jax.Array,
    margin: jax.Array,
) -> tuple[ByLayer, ProjectionState]:
    def chunk_sums(change: ByLayer) -> jax.Array:
        scores = start.scorer(forward(module, start, change, watched.inputs))
        return jnp.sum(watched.factors * scores.reshape(watched.factors.shape), axis=(1, 2))

    def gram(change: ByLayer) -> jax.Array:
        return watched.owners @ dense_gram(lambda: chunk_sums(change), start.held) @ watched.owners.T

    optimiser = project_gradients(
        None,
        layerwise_adam(rate),
        inequality_fn=lambda change: watched.owners @ chunk_sums(change) - floors,
        gram_fn=gram,
        same_units=True,
        tolerance=TOLERANCE * margin / 2,
        max_corrections=4,
    )
    gradient = optax.tree.add_scale(jax.grad(sample_loss)(change, module, start, sample), change_penalty, change)
    step, after = optimiser.update(gradient, state, change)
    return optax.tree.add(change, step), cast(ProjectionState, after)


def _watch(
    model: Model, required: Requirements, slack: np.ndarray, shape: tuple[int, ...], repairing: bool
) -> tuple[np.ndarray, Watched]:
    """The inequalities with least slack. `shape` grows only when it must, as each is compiled anew.

    A repair watches every broken inequality, whatever that costs.
    """
    order, urgent = np.argsort(slack, kind="stable"), int(np.sum(slack < required.floor))
    sizes = np.bincount(required.examples.case)[required.case[order]]
    slots = int(min(np.median(np.bincount(required.examples.case)[required.role == NEW]), MOST_SLOTS))
    chunks = -(-sizes // slots)
    affordable = max(MOST_WORK / optax.tree.size(model.network.params), 512) / slots
    broken = int(np.sum(slack < 0)) if repairing else 0
    urgent = max(broken, min(urgent, int(np.sum(np.cumsum(chunks) <= affordable))))
    count = max(shape[0], _padded(urgent + min(urgent // 2, 16)))
    total = max(shape[1], _padded(chunks[: max(urgent, 1)].sum()), min(count, _padded(int(affordable))))
    count = min(count, total)
    fitting = min(count, int(np.sum(np.cumsum(chunks) <= total)))
    chosen, sizes, chunks = order[:fitting], sizes[:fitting], chunks[:fitting]

    owner = np.repeat(np.arange(len(chosen)), sizes)
    spare = chunks * slots - sizes
    places = np.arange(len(owner)) + (np.cumsum(spare) - spare)[owner]
    rows = np.zeros(total * slots, int)
    rows[places] = required.examples.rows(required.case[chosen])
    factors = np.zeros((len(rows), len(model.classes) + len(model.prototypes.cards)), np.float32)
    for scores, sign in ((required.winner, 1), (required.rival, -1)):
        factors[places, scores[chosen][owner]] = sign / sizes[owner]
    owners = np.zeros((count, total), np.float32)
    owners[owner, places // slots] = 1
    return chosen, Watched(required.examples.inputs(rows), factors.reshape(total, slots, -1), owners)


def _padded(size: int) -> int:
    """The next power of two, or for large sizes the next multiple of 256."""
    return min(1 << int(size - 1).bit_length(), int(size + -size % 256))
