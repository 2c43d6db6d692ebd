"""The weight change of an update (Kollia et al. 2019, III.B), found by gradient projection."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.linalg  # Also JAX's LAPACK, which must be loaded before its threads can be limited.
from threadpoolctl import threadpool_limits

from latentjax.config.update import UpdateSettings
from latentjax.data.splits import Labels
from latentjax.diagnosis.model import Model
from latentjax.errors import InputError
from latentjax.features.sampling import draw_rows
from latentjax.models.batches import Input, Output
from latentjax.models.gram import ByLayer, Change, apply_change, change_gram, held_directions, no_change, visible_layers
from latentjax.models.network import Network
from latentjax.runtime import machine
from latentjax.training.checkpoints import Track
from latentjax.training.inference import run_on_batch
from latentjax.training.loop import Phase, TrainState, drive, train_step
from latentjax.transforms.projection import ProjectionState, project_gradients
from latentjax.updates.constraints import EXEMPLAR, NEW, OLD, Constraints, OutputScores

# Examples of new data, and as many of old, in the loss of one step.
BATCH = 64
# Steps between passes over all the data, each of which chooses the active inequalities anew.
ROUND = 5
# Passes after the last step, which only restore what is still unmet.
REPAIRS = 10
# The part of the margin by which a lead may fall short of its floor.
TOLERANCE = 0.25
# The most examples in one chunk of a case. An equality pads its one example to a chunk, so with those it is less.
MOST_SLOTS, MOST_SLOTS_WITH_EQUALITIES = 32, 4
# The most active examples times weights, which keeps an update of the paper's heads under 2 GB. Similar
# subjects give nearly the same inequality, so only the tightest are kept.
MOST_WORK = 3.4e9
# Each step factorises a matrix with a row for every equality.
MOST_EQUALITIES = 4096


class Fixed(NamedTuple):
    """What stays fixed during an update."""

    params: Any
    constants: Any
    held: ByLayer
    scorer: OutputScores


class ActiveSet(NamedTuple):
    """Any equalities, then the inequalities nearest to being broken. Each has its case's examples, in equal chunks.

    Attributes:
        factors: `[chunks, slots, scores]`. Weighted by these, a constraint's scores sum to its value.
        owners: `[constraints, chunks]`, 1 where the chunk is the constraint's.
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


def retrain(model: Model, constraints: Constraints, settings: UpdateSettings) -> Model:
    """`model` with weights that meet `constraints`, or else come as near as they could. The caller verifies.

    If all weights are in dense layers, the exemplars are held exactly, by changing no layer along what it receives
    from them. Otherwise each of their logits and each coordinate of their latents is an equality.
    """
    network, prototypes, scorer = model.network, model.prototypes, OutputScores.of(model)
    change = no_change(network.params, visible_layers(network, prototypes.exemplars))
    held, positions = {}, np.empty(0, np.float32)
    if settings.hold == "latents" and change.others:
        logits = run_on_batch(network, prototypes.exemplars).logits
        positions = np.ravel(scorer.position(Output(logits, prototypes.latents)))
    elif settings.hold == "latents":
        held = held_directions(network, prototypes.exemplars)
    if len(positions) > MOST_EQUALITIES:
        raise InputError(
            f"Holding the exemplars of this network takes {len(positions):,} equalities, and the limit is "
            f"{MOST_EQUALITIES:,}. Train with a narrower latent or fewer --prototypes, or pass --hold=outputs."
        )
    fixed = jax.device_put(Fixed(network.params, network.constants, held, scorer))
    rng, first, violation, met = np.random.default_rng(settings.seed), constraints.leads(model), 0.0, False
    # For scores, compiling a second shape would cost more than all the steps.
    shape: tuple[int, ...] = (16, 16) if model.preprocessor.modalities else (128, 128)

    def goals(step: int) -> np.ndarray:
        """Floors rise to their full height over half of the steps, so that each step back is a short one."""
        shortfall = np.maximum(constraints.floor - first, 0)
        return constraints.floor - shortfall * max(0, 1 - 2 * (step + 1) / settings.steps)

    def advance(state: TrainState, steps: range) -> tuple[TrainState, list]:
        nonlocal shape, violation, met
        if met:
            return state, []
        leads = constraints.leads(changed(model, fixed, state.params)) if steps[0] else first
        repairing, losses = steps[0] == settings.steps, []
        if met := repairing and max(violation, (constraints.floor - leads).max()) <= TOLERANCE * settings.margin:
            return state, []
        chosen, active = _choose_active(model, constraints, leads - goals(steps[-1]), shape, repairing, len(positions))
        count, shape = len(active.owners), tuple(size - len(positions) for size in active.owners.shape)
        active = jax.device_put(active)
        blank = [np.zeros(count, np.float32), np.zeros(count, bool), np.float32(0), np.float32(0)]
        state = state._replace(optimizer=ProjectionState(state.optimizer, *jax.device_put(blank)))
        for step in steps:
            floors = np.pad(goals(step)[chosen], (0, shape[0] - len(chosen)), constant_values=-1)
            rate = settings.learning_rate * (1 + np.cos(np.pi * step / settings.steps)) / 2
            numbers = (rate, settings.change_penalty, settings.margin)
            sample = draw_sample(rng, constraints, settings)
            state, loss = _step(network.module, state, fixed, active, positions, floors, sample, *numbers)
            losses.append(loss)
        violation = float(state.optimizer.violation) if len(positions) else 0.0
        bar.update(len(steps) * (not repairing))
        return state._replace(optimizer=state.optimizer.inner), losses

    def start(change: Change) -> TrainState:
        return TrainState(change, optax.scale_by_adam().init(change))

    phases = [
        Phase(settings.steps, ROUND, start, lambda step: range(step, min(step + ROUND, settings.steps)), advance),
        Phase(REPAIRS, 1, start, lambda _: range(settings.steps, settings.steps + 1), advance),
    ]
    # On busy cores, LAPACK's threads wait for each other a hundred times longer than a factorisation takes.
    with threadpool_limits(1, "blas"), machine.progress("Updating", settings.steps, "step") as bar:
        return changed(model, fixed, drive(phases, change, Track(), "--learning_rate"))


def changed(model: Model, fixed: Fixed, change: Change) -> Model:
    with jax.default_matmul_precision("highest"):
        params = jax.device_get(jax.jit(apply_change)(fixed.params, change, fixed.held))
    return dataclasses.replace(model, network=dataclasses.replace(model.network, params=params))


def draw_sample(rng: np.random.Generator, constraints: Constraints, settings: UpdateSettings) -> Sample:
    """New examples, and old ones if there are any. Within each, every subject is drawn equally often."""
    labels = Labels(constraints.codes, constraints.subjects, ())
    roles = [cases for role in (NEW, OLD) if len(cases := np.flatnonzero(constraints.role == role))]
    rows = np.concatenate([draw_rows(rng, constraints.examples, labels, cases, BATCH) for cases in roles])
    codes, old = constraints.codes[constraints.examples.case[rows]], np.arange(len(rows)) >= BATCH
    fit = np.where(old, settings.old_weight, 1) * (codes >= 0) / BATCH
    drift = old * settings.drift_penalty / BATCH
    return Sample(constraints.examples.inputs(rows), codes.clip(0), constraints.latents[rows], fit, drift)


def forward(module: nn.Module, fixed: Fixed, change: Change, inputs: Mapping[str, Input]) -> Output:
    return Network(module, apply_change(fixed.params, change, fixed.held), fixed.constants)(inputs)


def sample_loss(change: Change, module: nn.Module, fixed: Fixed, sample: Sample) -> jax.Array:
    """Eq. 7, and the squared drift of old latents in units of the smallest gap between centroids."""
    output = forward(module, fixed, change, sample.inputs)
    misfit = optax.softmax_cross_entropy_with_integer_labels(fixed.scorer.logits(output), sample.codes)
    drift = jnp.sum(((output.latent - sample.latents) / fixed.scorer.gap) ** 2, axis=1)
    return jnp.sum(sample.fit * misfit + sample.drift * drift)


def layerwise_adam(rate: jax.Array | float) -> optax.GradientTransformation:
    """Adam moves each weight about equally, so a layer's rate must fall as its inputs grow in number."""
    adam = optax.scale_by_adam()

    def update(gradient: Any, state: optax.OptState, params: Any = None) -> tuple[Any, optax.OptState]:
        directions: Any
        directions, state = adam.update(gradient, state)
        layers = {path: -rate / each.shape[1] * each for path, each in directions.layers.items()}
        # A vector, such as a layer norm's scale, is taken to have as many inputs as it has entries.
        inputs = {
            path: each.size // each.shape[-1] if each.ndim > 1 else each.size
            for path, each in directions.others.items()
        }
        return Change(layers, {path: -rate / inputs[path] * each for path, each in directions.others.items()}), state

    return optax.GradientTransformation(adam.init, update)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _step(
    module: nn.Module,
    state: TrainState,
    fixed: Fixed,
    active: ActiveSet,
    positions: jax.Array,
    floors: jax.Array,
    sample: Sample,
    rate: jax.Array,
    change_penalty: jax.Array,
    margin: jax.Array,
) -> tuple[TrainState, jax.Array]:
    equalities = len(positions)

    def chunk_sums(change: Change) -> jax.Array:
        output = forward(module, fixed, change, active.inputs)
        scores = jnp.hstack([fixed.scorer(output), *[fixed.scorer.position(output)] * bool(equalities)])
        return jnp.sum(active.factors * scores.reshape(active.factors.shape), axis=(1, 2))

    def loss(change: Change, sample: Sample) -> jax.Array:
        return sample_loss(change, module, fixed, sample) + change_penalty / 2 * optax.tree.vdot(change, change)

    optimiser = project_gradients(
        (lambda change: chunk_sums(change)[:equalities] - positions) if equalities else None,
        layerwise_adam(rate),
        inequality_fn=lambda change: active.owners[equalities:] @ chunk_sums(change) - floors,
        gram_fn=lambda change: active.owners @ change_gram(chunk_sums, change, fixed.held) @ active.owners.T,
        same_units=True,
        tolerance=TOLERANCE * margin / 2,
        max_corrections=4,
    )
    return train_step(loss, optimiser, state, sample)


def _choose_active(
    model: Model, constraints: Constraints, slack: np.ndarray, shape: tuple[int, ...], repairing: bool, equalities: int
) -> tuple[np.ndarray, ActiveSet]:
    """The inequalities with least slack. `shape` grows only when it must, as each is compiled anew.

    A repair takes every broken inequality, whatever that costs.
    """
    order, urgent = np.argsort(slack, kind="stable"), int(np.sum(slack < constraints.floor))
    sizes = np.bincount(constraints.examples.case)[constraints.case[order]]
    usual = np.median(np.bincount(constraints.examples.case)[constraints.role == NEW])
    slots = int(min(usual, MOST_SLOTS_WITH_EQUALITIES if equalities else MOST_SLOTS))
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
    rows[places] = constraints.examples.rows(constraints.case[chosen])
    factors = np.zeros((len(rows), len(model.classes) + len(model.prototypes.cards)), np.float32)
    for scores, sign in ((constraints.winner, 1), (constraints.rival, -1)):
        factors[places, scores[chosen][owner]] = sign / sizes[owner]
    owners = np.zeros((count, total), np.float32)
    owners[owner, places // slots] = 1
    if equalities:
        # A chunk for each coordinate of each exemplar, in which only the first slot counts.
        exemplars = constraints.examples.rows(np.flatnonzero(constraints.role == EXEMPLAR))
        width = equalities // len(exemplars)
        own = np.kron(np.tile(np.eye(width, dtype="f4"), (len(exemplars), 1)), np.eye(slots, 1, dtype="f4"))
        factors = np.block(
            [[np.zeros((len(own), factors.shape[1]), "f4"), own], [factors, np.zeros((len(rows), width), "f4")]]
        )
        rows, owners = (
            np.r_[exemplars.repeat(width * slots), rows],
            scipy.linalg.block_diag(np.eye(equalities, dtype="f4"), owners),
        )
    return chosen, ActiveSet(constraints.examples.inputs(rows), factors.reshape(len(owners.T), slots, -1), owners)


def _padded(size: int) -> int:
    """The next power of two, or for large sizes the next multiple of 256."""
    return min(1 << int(size - 1).bit_length(), int(size + -size % 256))
