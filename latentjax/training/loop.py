"""The one training loop, for one device or many."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from latentjax import runtime
from latentjax.errors import InputError
from latentjax.training.checkpoints import Track

STEPS_PER_CALL = 25


class Batch(NamedTuple):
    """`rows` is shared out among the devices along its first axis; every device sees all of `shared`.

    Rows are padded with zeros to divide evenly, so they must carry a weight, which is then 0.
    """

    rows: Any
    shared: Any = None


class State(NamedTuple):
    params: Any
    optimizer: Any


class Schedule(NamedTuple):
    """AdamW, with a short warm-up and a cosine decay. Biases do not decay."""

    steps: int
    learning_rate: float
    weight_decay: float | jax.Array

    def optimizer(self) -> optax.GradientTransformation:
        warm_up = self.steps // 10
        rate = optax.warmup_cosine_decay_schedule(0.0, self.learning_rate, warm_up, self.steps)
        return optax.adamw(rate, weight_decay=self.weight_decay, mask=_kernels)


# (params, data, batch) -> the weighted sum of the rows' losses. Hashable, so that compiled code is reused.
Objective = Callable[[Any, Any, Any], jax.Array]


def run_steps(
    objective: Objective, schedule: Schedule, state: State, data: Any, batches: Any, axis: str | None = None
) -> tuple[State, jax.Array]:
    """A step for each entry along the first axis of `batches`. Pure, so it runs under `vmap` and `pmap`."""
    optimizer = schedule.optimizer()

    def step(state: State, batch: Any) -> tuple[State, jax.Array]:
        loss, gradient = jax.value_and_grad(objective)(state.params, data, batch)
        if axis is not None and jax.lax.axis_size(axis) > 1:
            loss, gradient = jax.lax.psum((loss, gradient), axis)
        change, optimizer_state = optimizer.update(gradient, state.optimizer, state.params)
        return State(optax.apply_updates(state.params, change), optimizer_state), loss

    if len(jax.tree.leaves(batches)[0]) > 1:
        return jax.lax.scan(step, state, batches)
    # Inside a loop, even of one turn, XLA's CPU code for a convolution's gradient is 20 times slower.
    state, loss = step(state, jax.tree.map(lambda each: each[0], batches))
    return state, loss[None]


def train(
    objective: Objective,
    schedule: Schedule,
    params: Any,
    data: Any,
    draw: Callable[[np.random.Generator, int], Batch],
    seed: tuple[int, ...],
    on_steps: Callable[[int], object] = lambda steps: None,
    *,
    track: Track | None = None,
    fetch: Callable[[Any], Any] | None = None,
    flag: str = "--learning_rate",
) -> Any:
    """Minimises `objective` with the batch shared out over all hosts' devices, and returns the parameters.

    `draw(rng, steps)` gives the batches of several steps, stacked on a first axis. They depend only on `seed`
    and the step, so the result depends neither on the number of devices nor on where training was resumed.
    `fetch` turns this host's share of the rows into what `objective` takes, on threads and ahead of time.
    `flag` is the one to lower if training diverges.
    """
    track = track or Track()
    saved = track.restore()
    if saved is not None and "optimizer" not in saved:
        on_steps(schedule.steps)
        return saved["params"]
    state, first = _start(schedule, params), 0
    if saved is not None:
        optimizer = jax.tree.unflatten(jax.tree.structure(state.optimizer), saved["optimizer"])
        state, first = State(saved["params"], optimizer), len(saved["losses"])
        on_steps(first)
    state, data = runtime.replicate((state, data))
    most = 1 if fetch else STEPS_PER_CALL
    stride = max(count for count in range(1, most + 1) if schedule.steps % count == 0)

    def batch_at(step: int) -> Batch:
        rows, shared = draw(np.random.default_rng((*seed, step)), stride)
        rows = jax.tree.map(_share_out, rows)
        return Batch(fetch(rows) if fetch else rows, shared)

    def note(losses: jax.Array) -> None:
        check_finite(losses, flag)
        track.record(np.asarray(losses))
        on_steps(stride)

    starts = range(first, schedule.steps, stride)
    batches = runtime.ahead(batch_at, starts, min(runtime.cores(), 8)) if fetch else map(batch_at, starts)
    unread: list[jax.Array] = []
    for step, batch in zip(starts, batches, strict=True):
        state, losses = _compiled(objective, schedule)(state, data, *batch)
        unread.append(losses)
        last = step + stride == schedule.steps
        saving = last or track.due()
        # Losses are read one call late, so that the devices do not wait for the next batch to arrive.
        while len(unread) > (0 if saving else 1):
            note(unread.pop(0))
        if saving:
            kept = {"params": state.params} | ({} if last else {"optimizer": jax.tree.leaves(state.optimizer)})
            kept = jax.device_get(kept)
            check_finite(kept, flag)
            track.save(step + stride, kept)
    return kept["params"]


def check_finite(values: Any, flag: str) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise InputError(f"Training diverged: the loss or the weights are not finite. Lower {flag}.")


def _kernels(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[-1].key == "kernel", params)


@functools.partial(jax.jit, static_argnums=0)
def _start(schedule: Schedule, params: Any) -> State:
    return State(params, schedule.optimizer().init(params))


@functools.lru_cache(maxsize=16)
def _compiled(objective: Objective, schedule: Schedule) -> Callable[..., tuple[State, jax.Array]]:
    def run(state: State, data: Any, rows: Any, shared: Any) -> tuple[State, jax.Array]:
        return run_steps(objective, schedule, state, data, Batch(rows, shared), runtime.DEVICE_AXIS)

    return jax.pmap(run, runtime.DEVICE_AXIS, in_axes=(None, None, 0, None), out_axes=None, donate_argnums=0)


def _share_out(rows: np.ndarray) -> np.ndarray:
    """`[steps, rows, ...]` to `[this host's devices, steps, rows for each, ...]`."""
    devices, own = jax.device_count(), jax.local_device_count()
    padding = [(0, 0), (0, -rows.shape[1] % devices)] + [(0, 0)] * (rows.ndim - 2)
    shares = np.split(np.pad(rows, padding), devices, axis=1)
    return np.stack(shares[jax.process_index() * own :][:own])
