"""The one training loop, for one device or many."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from latentjax import runtime
from latentjax.errors import InputError

STEPS_PER_CALL = 25


class Batch(NamedTuple):
    """`rows` is shared out among the devices along its first axis; every device sees all of `shared`.

    Rows are padded with zeros to divide evenly, so they must carry a weight that makes padding count for nothing.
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
        if axis is not None:
            loss, gradient = jax.lax.psum((loss, gradient), axis)
        change, optimizer_state = optimizer.update(gradient, state.optimizer, state.params)
        return State(optax.apply_updates(state.params, change), optimizer_state), loss

    return jax.lax.scan(step, state, batches)


def train(
    objective: Objective,
    schedule: Schedule,
    params: Any,
    data: Any,
    draw: Callable[[np.random.Generator, int], Batch],
    seed: tuple[int, ...],
    on_steps: Callable[[int], object] = lambda steps: None,
) -> Any:
    """Minimises `objective` with the batch shared out over all devices, and returns the parameters.

    `draw(rng, steps)` gives the batches of several steps, stacked on a first axis. They depend only on `seed` and
    the step, so the result does not depend on the number of devices.
    """
    stride = max(count for count in range(1, STEPS_PER_CALL + 1) if schedule.steps % count == 0)
    state = runtime.replicate(_start(schedule, params))
    data = runtime.replicate(data)
    for done in range(0, schedule.steps, stride):
        rows, shared = draw(np.random.default_rng((*seed, done)), stride)
        state, losses = _compiled(objective, schedule)(state, data, jax.tree.map(_share_out, rows), shared)
        check_finite(losses, "--learning_rate")
        on_steps(stride)
    return jax.device_get(state.params)


def check_finite(losses: Any, flag: str) -> None:
    if not np.isfinite(losses).all():
        raise InputError(f"Training diverged: the loss is not finite. Lower {flag}.")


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
    """`[steps, rows, ...]` to `[devices, steps, rows for each, ...]`."""
    devices = jax.device_count()
    padding = [(0, 0), (0, -rows.shape[1] % devices)] + [(0, 0)] * (rows.ndim - 2)
    return np.stack(np.split(np.pad(rows, padding), devices, axis=1))
