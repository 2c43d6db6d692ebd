"""Training many stacked autoencoders at once: training sets and grid points run together under `vmap`."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from latentjax.features.sampling import draw_by_class, draw_rows
from latentjax.features.score_encoding import fit_encoding
from latentjax.models.autoencoders import BinEncoding, Ensemble, Stack, encode, sparsity_penalty
from latentjax.models.batches import SCORES
from latentjax.models.layers import Dense, dropout, initial_params
from latentjax.models.network import Network
from latentjax.runtime import machine
from latentjax.training.checkpoints import StackedTracks, Track
from latentjax.training.learner import TrainingSet
from latentjax.training.loop import Phase, TrainState, adamw, drive, run_steps, stride_of, train_step
from latentjax.training.study import Study

# Weights trained in one call on one device. A CPU is fastest while they and Adam's moments fit its cache.
WEIGHTS_PER_CALL = {"cpu": 2**14, "accelerator": 2**25}
# A step takes microseconds, so short calls would spend a tenth of the time in Python.
STEPS_PER_CALL = 500


class Recipe(NamedTuple):
    """One phase of one group of members, and so what is compiled. `depth` is the autoencoder to pretrain, if any.

    `inputs` is how many of the encoded scores are trained on, in the order of `_flags_last`.
    """

    widths: tuple[int, ...]
    classes: int
    learning_rate: float
    steps: int
    depth: int | None
    inputs: int
    noisy: bool


class GroupData(NamedTuple):
    """What one training set gives one group: the rows that were drawn, and each member's dropout seed."""

    scores: np.ndarray
    encoding: BinEncoding
    seeds: np.ndarray


def train_ensembles(study: Study, sets: Sequence[TrainingSet]) -> list[Network]:
    """For each set, an ensemble of the whole grid with equal weights. With no classes, only pretrains."""
    examples = study.examples
    # Where no training score is missing, the flags that say so are always zero, and leaving them out saves time.
    incomplete = np.isnan(examples.features[SCORES]).any(axis=1)[examples.index[SCORES][:, 0]]
    flagged = [bool(incomplete[examples.rows(one.cases)].any()) for one in sets]
    networks = {
        flags: iter(_train_alike(study, [one for one, own in zip(sets, flagged, strict=True) if own == flags], flags))
        for flags in sorted(set(flagged))
    }
    return [next(networks[flags]) for flags in flagged]


def _train_alike(study: Study, sets: Sequence[TrainingSet], flags: bool) -> list[Network]:
    """Ensembles of one shape: with the `flags` of missing values as inputs, or without."""
    settings, devices, classes = study.settings, jax.local_device_count(), len(study.labels.classes)
    groups = [(tuple(map(int, widths.split("-"))), bins) for widths in settings.layers for bins in settings.bins]
    grid = np.array(list(itertools.product(settings.sparsity, settings.noise, settings.decay)), np.float32)
    module = Ensemble(tuple(widths for widths, _ in groups), len(grid), max(classes, 1))
    depths = range(max(len(widths) for widths, _ in groups) if settings.pretrain_steps else 0)
    schedule = [(depth, settings.pretrain_steps) for depth in depths] + [(None, settings.sae_steps)] * bool(classes)
    inputs = [study.examples.features[SCORES].shape[1] * (bins + flags) for _, bins in groups]
    size = len(grid) * max(count * widths[0] for count, (widths, _) in zip(inputs, groups, strict=True))
    budget = WEIGHTS_PER_CALL["cpu" if jax.default_backend() == "cpu" else "accelerator"]
    together = devices * max(1, min(budget // size, -(-len(sets) // (devices * machine.concurrent_programs()))))

    def train_together(call: tuple[int, Sequence[TrainingSet], Track]) -> list[Network]:
        number, own, track = call
        drawn = [
            [_draw(study, one, at, *group, len(grid), inputs[at]) for at, group in enumerate(groups)] for one in own
        ]
        # The last call repeats a set, to keep the compiled shape.
        padded = drawn + drawn[-1:] * (together - len(drawn))
        params, data, batches = zip(*jax.tree.map(lambda *each: np.stack(each), *padded), strict=True)
        data = machine.share_out(data)

        def phase(depth: int | None, steps: int) -> Phase:
            stride, rate = stride_of(steps, STEPS_PER_CALL), settings.sae_learning_rate
            recipes = {
                at: Recipe(widths, module.classes, rate, steps, depth, inputs[at], any(settings.noise))
                for at, (widths, _) in enumerate(groups)
            }
            # Calls start with different groups, so that these are compiled side by side.
            order = [at for at in np.roll(list(recipes), number).tolist() if (depth or 0) < len(groups[at][0])]

            def start(params: Any) -> TrainState:
                params = machine.share_out(params)
                return TrainState(params, {at: _compiled(recipes[at])[0](params[at]) for at in order})

            def advance(state: TrainState, step: int) -> tuple[TrainState, Any]:
                params, optimizer, losses = list(state.params), {}, []
                for at in order:
                    batch = [part[:, step : step + stride] for part in batches[at][depth is None]]
                    before = TrainState(params[at], state.optimizer[at])
                    (params[at], optimizer[at]), loss = _compiled(recipes[at])[1](before, data[at], batch, grid)
                    losses.append(loss)
                return TrainState(params, optimizer), losses

            return Phase(steps, stride, start, int, advance)

        params = drive([phase(*each) for each in schedule], list(params), track, "--sae_learning_rate")
        return [_ensemble(module, jax.tree.map(lambda x, at=at: x[at], params), one) for at, one in enumerate(drawn)]

    tracks = [study.run.track(one.name, "scores", one.cases) for one in sets]
    calls = [
        (number, sets[at : at + together], StackedTracks(tracks[at : at + together], together))
        for number, at in enumerate(range(0, len(sets), together))
    ]
    return [one for some in machine.side_by_side("Training autoencoders", train_together, calls) for one in some]


def _ensemble(module: Ensemble, params: Any, drawn: Any) -> Network:
    count = len(module.widths) * module.members
    constants = {"weights": np.full(count, 1 / count, np.float32), "best": np.array(0, np.int32)}
    constants |= {f"encoding_{at}": data.encoding._asdict() for at, (_, data, _) in enumerate(drawn)}
    stacks = {}
    for at, (group, (_, data, _)) in enumerate(zip(params, drawn, strict=True)):
        first, order = group["stack"]["encoder_0"], _flags_last(*data.encoding.centre.shape)
        kernel = np.zeros((module.members, len(order), first["kernel"].shape[2]), np.float32)
        kernel[:, order[: first["kernel"].shape[1]]] = first["kernel"]
        kernel *= data.encoding.scale.reshape(-1, 1) > 0
        stacks[f"group_{at}"] = group["stack"] | {"encoder_0": first | {"kernel": kernel}}
    return Network(module, stacks, constants)


def _flags_last(scores: int, parts: int) -> np.ndarray:
    """An order of the encoded scores, with all the ramps before the flags of missing values."""
    return np.argsort(np.arange(scores * parts) % parts == parts - 1, kind="stable")


def _draw(
    study: Study, training_set: TrainingSet, group: int, widths: tuple[int, ...], bins: int, members: int, inputs: int
) -> tuple[Any, GroupData, Any]:
    """A group's starting weights, its data, and its batches without and with labels: rows and their dropout seeds."""
    examples, labels, settings, cases = study.examples, study.labels, study.settings, training_set.cases
    rng, classes = np.random.default_rng((*training_set.seed, group)), len(labels.classes)
    index, scores = examples.index[SCORES][:, 0], examples.features[SCORES]
    weights, levels = examples.weights(cases, labels.subjects), np.linspace(0, 1, bins + 1)
    encoding = fit_encoding(scores[index[examples.rows(cases)]], weights, levels)
    unsupervised = index[draw_rows(rng, examples, labels, cases, max(settings.pretrain_steps, 1) * settings.sae_batch)]
    each_class = -(-settings.sae_batch // max(classes, 1))
    supervised = draw_by_class(rng, examples, labels, cases, SCORES, settings.sae_steps * each_class)
    # Only the rows that are drawn go along, so memory is bounded however long the table is. Padding brings all
    # the training sets of a table, and tables of nearby lengths, to one compiled shape.
    used, most = np.union1d(unsupervised, supervised), min(len(scores), unsupervised.size + supervised.size)
    batches = [
        (np.searchsorted(used, rows).astype(np.int32), rng.integers(2**32, size=rows.shape, dtype=np.uint32))
        for rows in (unsupervised.reshape(-1, settings.sae_batch), supervised.reshape(settings.sae_steps, -1))
    ]
    seeds = rng.integers(2**32, size=members, dtype=np.uint32)
    stack, decoders = initial_params(_shapes((encoding.centre.size, *widths), max(classes, 1), members), rng)
    stack["encoder_0"]["kernel"] = stack["encoder_0"]["kernel"][:, :inputs]
    decoders[0] = jax.tree.map(lambda each: each[..., :inputs], decoders[0])
    data = GroupData(scores[np.resize(used, max(256, 1 << (most - 1).bit_length()))], encoding, seeds)
    return {"stack": stack, "decoders": decoders}, data, batches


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


def _layer(weights: Any, x: jax.Array) -> jax.Array:
    return x @ weights["kernel"] + weights["bias"]


def _loss(
    recipe: Recipe, encoded: jax.Array, live: jax.Array, point: jax.Array, seed: jax.Array, params: Any, batch: Any
) -> jax.Array:
    """Of one member: an autoencoder's reconstruction of the layer below it, or the stack's cross-entropy.

    `encoded` is the input of the first layer that is trained, and `live` marks the inputs that are not always zero.
    """
    (rows, seeds), (sparsity, noise, _), stack = batch, point, params["stack"]
    x = encoded[rows]
    noisy = dropout(x, seeds ^ seed, noise) if recipe.noisy and not recipe.depth else x
    if recipe.depth is None:
        logits = Stack(recipe.widths, recipe.classes).apply({"params": stack}, noisy)[0]
        targets = jnp.tile(jnp.eye(recipe.classes), (len(rows) // recipe.classes, 1))
        return optax.softmax_cross_entropy(logits, targets).mean()

    hidden = jnp.tanh(_layer(stack[f"encoder_{recipe.depth}"], noisy))
    errors = jnp.mean((_layer(params["decoders"][recipe.depth]["output"], hidden) - x) ** 2, axis=0)
    if recipe.depth:
        return errors.mean()
    return jnp.sum(errors * live) / jnp.maximum(live.sum(), 1) + sparsity * sparsity_penalty((hidden + 1) / 2)


@functools.lru_cache(maxsize=64)
def _compiled(recipe: Recipe) -> tuple[Callable, Callable]:
    """The optimiser's start and a run of steps, each over `[training sets, members]`."""

    def part(params: Any) -> Any:
        """The weights that this phase trains."""
        if recipe.depth is None:
            return {"stack": params["stack"], "decoders": {}}
        name = f"encoder_{recipe.depth}"
        return {"stack": {name: params["stack"][name]}, "decoders": {recipe.depth: params["decoders"][recipe.depth]}}

    def joined(params: Any, part: Any) -> Any:
        decoders = [part["decoders"].get(depth, each) for depth, each in enumerate(params["decoders"])]
        return {"stack": params["stack"] | part["stack"], "decoders": decoders}

    def advance(state: TrainState, data: GroupData, batches: Any, grid: jax.Array) -> tuple[TrainState, jax.Array]:
        order = _flags_last(*data.encoding.centre.shape)[: recipe.inputs]
        encoded, live = (
            encode(jnp.asarray(data.scores), data.encoding)[:, order],
            data.encoding.scale.ravel()[order] > 0,
        )

        def member(state: TrainState, point: jax.Array, seed: Any) -> tuple[TrainState, jax.Array]:
            # The layers below the one in training are fixed, so they are run once and not at every step.
            below = encoded
            for depth in range(recipe.depth or 0):
                below = jnp.tanh(_layer(state.params["stack"][f"encoder_{depth}"], below))

            def loss(part: Any, batch: Any) -> jax.Array:
                return _loss(recipe, below, live, point, seed, joined(state.params, part), batch)

            step = functools.partial(train_step, loss, adamw(recipe.steps, recipe.learning_rate, point[2]))
            after, losses = run_steps(step, state._replace(params=part(state.params)), batches)
            return after._replace(params=joined(state.params, after.params)), losses

        state, losses = jax.vmap(member)(state, grid, data.seeds)
        return state, losses.mean(axis=0)

    start = jax.vmap(jax.vmap(lambda params: adamw(recipe.steps, recipe.learning_rate).init(part(params))))
    return machine.on_each_device(start), machine.on_each_device(jax.vmap(advance, (0, 0, 0, None)), 3, 1)
