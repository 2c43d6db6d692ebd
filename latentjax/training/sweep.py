"""Training many stacked autoencoders at once: folds and grid points run together under `vmap`."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from latentjax import runtime
from latentjax.data.examples import Examples
from latentjax.data.pairing import draw_by_class, draw_rows
from latentjax.data.score_encoding import fit_encoding
from latentjax.data.splits import Labels
from latentjax.models.autoencoders import SCORES, Encoding, Ensemble, Stack, activate, encode
from latentjax.models.layers import Dense, dropout, initial_params
from latentjax.models.network import Network
from latentjax.settings import Settings
from latentjax.training.loop import Schedule, State, check_finite, run_steps

TARGET_ACTIVITY = 0.1
# Weights trained in one call on one device. A CPU is fastest while they and Adam's moments fit its cache.
WEIGHTS_PER_CALL = {"cpu": 2**16, "accelerator": 2**25}


class Recipe(NamedTuple):
    """What the members of a group share, and so what is compiled."""

    widths: tuple[int, ...]
    classes: int
    learning_rate: float
    pretrain_steps: int
    steps: int


class GridPoint(NamedTuple):
    sparsity: jax.Array
    noise: jax.Array
    decay: jax.Array


class Job(NamedTuple):
    """What one training set gives its members. Batches are rows of `scores`, each with its dropout seed.

    `members` has, for each member, its own dropout seed, starting weights and decoders.
    """

    scores: np.ndarray
    encoding: Encoding
    pretraining: tuple[np.ndarray, np.ndarray]
    fine_tuning: tuple[np.ndarray, np.ndarray]
    members: Any


def train_ensembles(
    examples: Examples,
    labels: Labels,
    training_sets: Sequence[np.ndarray],
    settings: Settings,
    seeds: Sequence[tuple[int, ...]],
) -> list[Network]:
    """For each set of cases, an ensemble of the whole grid with equal weights. With no classes, only pretrains."""
    groups = [(tuple(map(int, widths.split("-"))), bins) for widths in settings.layers for bins in settings.bins]
    points = np.array(list(itertools.product(settings.sparsity, settings.noise, settings.decay)), np.float32)
    classes = len(labels.classes)
    module = Ensemble(tuple(widths for widths, _ in groups), len(points), max(classes, 1))
    weights = np.full(len(groups) * len(points), 1 / (len(groups) * len(points)), np.float32)
    networks = [Network(module, {}, {"weights": weights, "best": np.array(0, np.int32)}) for _ in training_sets]
    grid, width = GridPoint(*points.T), examples.banks[SCORES].shape[1]
    devices = jax.local_device_count()

    def train_together(call: tuple[int, range]) -> int:
        group, sets = call
        widths = groups[group][0]
        steps = settings.sae_steps if classes else 0
        recipe = Recipe(widths, module.classes, settings.sae_learning_rate, settings.pretrain_steps, steps)
        jobs = [
            _job(examples, labels, training_sets[at], settings, groups[group], len(points), (*seeds[at], group))
            for at in sets
            if at < len(networks)
        ]
        # The last call repeats a job, to keep the compiled shape.
        padded = jobs + jobs[-1:] * (len(sets) - len(jobs))
        per_device = len(sets) // devices
        stacked = jax.tree.map(lambda *each: np.stack(each).reshape(devices, per_device, *each[0].shape), *padded)
        params, losses = jax.device_get(_compiled(recipe)(stacked, grid))
        check_finite(losses, "--sae_learning_rate")
        for place, job in enumerate(jobs):
            own = divmod(place, per_device)
            networks[sets[place]].params[f"group_{group}"] = jax.tree.map(lambda x, own=own: x[own], params)
            networks[sets[place]].constants[f"encoding_{group}"] = job.encoding._asdict()
        return len(jobs) * len(points)

    calls = []
    for group, (widths, bins) in enumerate(groups):
        size = len(points) * width * (bins + 1) * widths[0]
        together = devices * _sets_per_device(size, len(networks))
        calls += [(group, range(at, at + together)) for at in range(0, len(networks), together)]
    # Groups take turns, so that they compile side by side.
    calls.sort(key=lambda call: call[1].start)
    with runtime.progress("Training autoencoders", len(networks) * len(weights), "model") as bar:
        for done in runtime.ahead(train_together, calls, runtime.concurrent_programs()):
            bar.update(done)
    return networks


def _sets_per_device(weights_per_set: int, sets: int) -> int:
    budget = WEIGHTS_PER_CALL["cpu" if jax.default_backend() == "cpu" else "accelerator"]
    share = -(-sets // (jax.local_device_count() * runtime.concurrent_programs()))
    return max(1, min(budget // weights_per_set, share))


def _job(
    examples: Examples,
    labels: Labels,
    cases: np.ndarray,
    settings: Settings,
    group: tuple[tuple[int, ...], int],
    members: int,
    seed: tuple[int, ...],
) -> Job:
    rng = np.random.default_rng(seed)
    widths, bins = group
    index, classes = examples.index[SCORES][:, 0], len(labels.classes)
    rows = index[examples.rows(cases)]
    encoding = fit_encoding(examples.banks[SCORES][rows], examples.weights(cases, labels.subjects), bins)
    shape = (settings.pretrain_steps, settings.sae_batch)
    unsupervised = index[draw_rows(rng, examples, labels, cases, max(shape[0], 1) * shape[1])]
    each_class = -(-settings.sae_batch // max(classes, 1))
    supervised = draw_by_class(rng, examples, labels, cases, SCORES, settings.sae_steps * each_class)

    shapes = _shapes((encoding.centre.size, *widths), max(classes, 1), members)

    # Only the rows that are drawn go along, so memory is bounded however long the table is. Padding brings all
    # the training sets of a table, and tables of nearby lengths, to one compiled shape.
    used = np.union1d(unsupervised, supervised)
    most = min(len(examples.banks[SCORES]), unsupervised.size + supervised.size)
    scores = examples.banks[SCORES][np.resize(used, max(256, 1 << (most - 1).bit_length()))]

    def seeded(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.searchsorted(used, rows).astype(np.int32), rng.integers(2**32, size=rows.shape, dtype=np.uint32)

    return Job(
        scores,
        encoding,
        seeded(unsupervised.reshape(-1, shape[1])),
        seeded(supervised.reshape(settings.sae_steps, each_class * classes)),
        (rng.integers(2**32, size=members, dtype=np.uint32), *initial_params(shapes, rng)),
    )


@functools.cache
def _shapes(widths: tuple[int, ...], classes: int, members: int) -> Any:
    """Of the members' stacks, and of their decoders. `widths` starts with that of the input."""

    def init(module: Any, width: int) -> Any:
        return module.init(jax.random.key(0), jnp.zeros((1, width)))["params"]

    return jax.eval_shape(
        lambda: (
            init(Stack(widths[1:], classes, members), widths[0]),
            [{"output": init(Dense(out, members), width)} for out, width in itertools.pairwise(widths)],
        )
    )


@functools.lru_cache(maxsize=16)
def _compiled(recipe: Recipe) -> Callable[..., tuple[Any, jax.Array]]:
    def train_set(job: Job, grid: GridPoint) -> tuple[Any, jax.Array]:
        encoded = encode(jnp.asarray(job.scores), job.encoding)
        return jax.vmap(functools.partial(train_stack, recipe, encoded, job))(grid, job.members)

    sets = jax.vmap(train_set, (0, None))
    return jax.pmap(sets, runtime.DEVICE_AXIS, in_axes=(0, None), devices=jax.local_devices())


def train_stack(recipe: Recipe, encoded: jax.Array, job: Job, point: GridPoint, member: Any) -> tuple[Any, jax.Array]:
    """Greedy pretraining of each autoencoder, then fine-tuning of the stack. Gives the weights and last loss."""
    stack = Stack(recipe.widths, recipe.classes)
    seed, params, decoders = member
    loss = jnp.zeros(())

    def minimise(objective: Any, params: Any, batches: Any, steps: int) -> tuple[Any, jax.Array]:
        schedule = Schedule(steps, recipe.learning_rate, point.decay)
        start = State(params, schedule.optimizer().init(params))
        state, losses = run_steps(objective, schedule, start, None, batches)
        return state.params, losses[-1]

    def layer(params: Any, x: jax.Array) -> jax.Array:
        return Dense(params["bias"].shape[0]).apply({"params": params}, x)  # type: ignore[return-value]

    def reconstruction(depth: int, pair: Any, _: None, batch: Any) -> jax.Array:
        rows, seeds = batch
        x = encoded[rows]
        for below in range(depth):
            x = activate(layer(params[f"encoder_{below}"], x))
        hidden = activate(layer(pair["encoder"], x if depth else dropout(x, seeds ^ seed, point.noise)))
        error = jnp.mean((layer(pair["decoder"], hidden) - x) ** 2)
        return error if depth else error + point.sparsity * sparsity_penalty((hidden + 1) / 2)

    def classification(params: Any, _: None, batch: Any) -> jax.Array:
        rows, seeds = batch
        x = dropout(encoded[rows], seeds ^ seed, point.noise)
        logits = stack.apply({"params": params}, x)[0]
        targets = jnp.tile(jnp.eye(recipe.classes), (len(rows) // recipe.classes, 1))
        return optax.softmax_cross_entropy(logits, targets).mean()

    for depth in range(len(recipe.widths) if recipe.pretrain_steps else 0):
        objective = functools.partial(reconstruction, depth)
        pair = {"encoder": params[f"encoder_{depth}"], "decoder": decoders[depth]["output"]}
        pair, loss = minimise(objective, pair, job.pretraining, recipe.pretrain_steps)
        params = {**params, f"encoder_{depth}": pair["encoder"]}
    if recipe.steps:
        params, loss = minimise(classification, params, job.fine_tuning, recipe.steps)
    return params, loss


def sparsity_penalty(activity: jax.Array) -> jax.Array:
    """Mean KL divergence of the units' mean activity, each between 0 and 1, from `TARGET_ACTIVITY`."""
    mean, target = jnp.clip(activity.mean(axis=0), 1e-6, 1 - 1e-6), TARGET_ACTIVITY
    return jnp.mean(target * jnp.log(target / mean) + (1 - target) * jnp.log((1 - target) / (1 - mean)))
