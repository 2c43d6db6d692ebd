"""The one training loop: a pure step for any optax optimiser, and a driver that adds checkpoints and a log."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from latentjax.errors import InputError
from latentjax.runtime import machine
from latentjax.training.checkpoints import Checkpoint, Track

# (params, data, batch) -> the weighted sum of the rows' losses. Hashable, so that compiled code is reused.
Objective = Callable[[Any, Any, Any], jax.Array]


class TrainState(NamedTuple):
    params: Any
    optimizer: optax.OptState


class Batch(NamedTuple):
    """`rows` is shared out among the devices along its first axis; every device sees all of `shared`.

    Rows are padded with zeros to divide evenly, so they must carry a weight, which is then 0.
    """

    rows: Any
    shared: Any = None


class Phase(NamedTuple):
    """A run of steps with one objective and optimiser.

    Attributes:
        start: From the parameters to the state at the first step.
        batch_at: From a step's number to the batches of the `stride` steps that begin there.
        advance: Takes those steps, and gives the new state and their losses.
        prefetch: Whether `batch_at` is slow, and so is called ahead of time on threads.
    """

    steps: int
    stride: int
    start: Callable[[Any], TrainState]
    batch_at: Callable[[int], Any]
    advance: Callable[[TrainState, Any], tuple[TrainState, Any]]
    prefetch: bool = False


def train_step(
    loss_fn: Callable[[Any, Any], jax.Array],
    optimizer: optax.GradientTransformation,
    state: TrainState,
    batch: Any,
    axis: str | None = None,
) -> tuple[TrainState, jax.Array]:
    """One step down `loss_fn(params, batch)`: the new state and the loss. `axis` names devices to sum over."""

    def loss_and_gradient(params: Any) -> tuple[jax.Array, Any]:
        found = jax.value_and_grad(loss_fn)(params, batch)
        return jax.lax.psum(found, axis) if axis is not None and jax.lax.axis_size(axis) > 1 else found

    def value_fn(params: Any) -> jax.Array:
        """For a line search. The second term is zero, and gives every device the gradient summed over all."""
        loss, gradient = loss_and_gradient(fixed := jax.lax.stop_gradient(params))
        return loss + optax.tree.vdot(gradient, optax.tree.sub(params, fixed))

    loss, gradient = loss_and_gradient(state.params)
    change, after = optax.with_extra_args_support(optimizer).update(
        gradient, state.optimizer, state.params, value=loss, grad=gradient, value_fn=value_fn
    )
    return TrainState(optax.apply_updates(state.params, change), after), loss


def run_steps(step: Callable[[TrainState, Any], Any], state: TrainState, batches: Any) -> tuple[TrainState, jax.Array]:
    """`step` for each entry along the first axis of `batches`."""
    if len(jax.tree.leaves(batches)[0]) > 1:
        return jax.lax.scan(step, state, batches)
    # Inside a loop, even of one turn, XLA's CPU code for a convolution's gradient is 20 times slower.
    state, loss = step(state, jax.tree.map(lambda each: each[0], batches))
    return state, loss[None]


def drive(phases: Sequence[Phase], params: Any, track: Track, flag: str) -> Any:
    """Takes `params` through `phases`, from where `track` stopped. `flag` is the one to lower if that diverges."""
    saved, total = track.restore(), sum(phase.steps for phase in phases)
    if saved is not None and saved.optimizer is None:
        return saved.params
    params, done, first = saved.params if saved else params, len(saved.losses) if saved else 0, 0
    for phase in phases:
        # `done` counts over all phases, and this one begins at `first`.
        starts, first = range(done - first, phase.steps, phase.stride), first + phase.steps
        if not starts:
            continue
        state = phase.start(params)
        if starts[0] and saved:
            state = state._replace(optimizer=saved.optimizer_like(state.optimizer))
        threads = min(machine.cores(), 8)
        batches = machine.ahead(phase.batch_at, starts, threads) if phase.prefetch else map(phase.batch_at, starts)
        unread = []
        for step, batch in zip(starts, batches, strict=True):
            state, losses = phase.advance(state, batch)
            unread.append(losses)
            done += min(phase.stride, phase.steps - step)
            saving = done == total or track.due()
            # Losses are read one call late, so that the devices do not wait for the next batch to arrive.
            while len(unread) > (0 if saving or done == first else 1):
                track.record(_finite(unread.pop(0), flag))
            if done == total:
                state = TrainState(_evaluated(state), None)
            if saving:
                params = _finite(state.params, flag)
                track.save(done, Checkpoint.of(params, state.optimizer))
        params = params if done == total else state.params
    return params


def train(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    steps: int,
    params: Any,
    data: Any,
    draw: Callable[[np.random.Generator, int], Batch],
    seed: tuple[int, ...],
    track: Track,
    flag: str,
    fetch: Callable[[Any], Any] | None = None,
) -> Any:
    """Minimises `objective` with the batch shared out over the `working_devices`, and returns the parameters.

    `draw(rng, steps)` gives the batches of several steps, stacked on a first axis. They depend only on `seed`
    and the step, so the result depends neither on the number of devices nor on where training was resumed.
    `fetch` turns this host's share of the rows into what `objective` takes, on threads and ahead of time.
    """
    devices = machine.working_devices()
    drawn, (start, advance), data = stride_of(steps), _compiled(objective, optimizer, devices), machine.replicate(data)
    stride = 1 if fetch else drawn

    @functools.lru_cache(maxsize=2)
    def block(first: int) -> Batch:
        rows, shared = draw(np.random.default_rng((*seed, first)), drawn)
        return Batch(jax.tree.map(functools.partial(_share_out, devices), rows), shared)

    def batch_at(step: int) -> Batch:
        (rows, shared), own = block(step - step % drawn), slice(step % drawn, step % drawn + stride)
        rows = jax.tree.map(lambda each: each[:, own], rows)
        return Batch(fetch(rows) if fetch else rows, jax.tree.map(lambda each: each[own], shared))

    phase = Phase(steps, stride, start, batch_at, lambda state, batch: advance(state, data, *batch), bool(fetch))
    return drive([phase], params, track, flag)


def stride_of(steps: int, most: int = 25) -> int:
    """Steps for each call: a divisor of `steps`, so that only one shape is compiled."""
    return max(count for count in range(1, most + 1) if steps % count == 0)


def adamw(steps: int, learning_rate: float, weight_decay: Any = 0.0) -> optax.GradientTransformation:
    """The built-in learners' optimiser: a short warm-up and a cosine decay. Only kernels decay."""

    def kernels(params: Any) -> Any:
        return jax.tree.map_with_path(lambda path, _: path[-1].key == "kernel", params)

    rate = optax.warmup_cosine_decay_schedule(0.0, learning_rate, steps // 10, steps)
    return optax.adamw(rate, weight_decay=weight_decay, mask=kernels)


# Compiled code is found by the optimiser's identity, so equal settings must give the same object.
shared_adamw = functools.lru_cache(maxsize=16)(adamw)


def _finite(values: Any, flag: str) -> Any:
    values = jax.device_get(values)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise InputError(f"Training diverged: the loss or the weights are not finite. Lower {flag}.")
    return values


def _evaluated(state: TrainState) -> Any:
    """A schedule-free optimiser trains at one point and is meant to be evaluated at another."""
    kind = optax.contrib.ScheduleFreeState
    parts = jax.tree.leaves(state.optimizer, is_leaf=lambda part: isinstance(part, kind))
    found = next((part for part in parts if isinstance(part, kind)), None)
    return state.params if found is None else optax.contrib.schedule_free_eval_params(found, state.params)


@functools.lru_cache(maxsize=64)
def _compiled(
    objective: Objective, optimizer: optax.GradientTransformation, devices: tuple
) -> tuple[Callable, Callable]:
    def advance(state: TrainState, data: Any, rows: Any, shared: Any) -> tuple[TrainState, jax.Array]:
        step = functools.partial(
            train_step, lambda params, batch: objective(params, data, batch), optimizer, axis=machine.DEVICE_AXIS
        )
        return run_steps(step, state, Batch(rows, shared))

    start = jax.jit(lambda params: TrainState(params, optimizer.init(params)))
    mapped = jax.pmap(
        advance,
        machine.DEVICE_AXIS,
        in_axes=(None, None, 0, None),
        out_axes=None,
        donate_argnums=0,
        devices=devices if len(devices) == 1 else None,
    )
    return lambda params: machine.replicate(start(params)), mapped


def _share_out(devices: tuple, rows: np.ndarray) -> np.ndarray:
    """`[steps, rows, ...]` to `[this host's devices, steps, rows for each, ...]`."""
    padding = [(0, 0), (0, -rows.shape[1] % len(devices))] + [(0, 0)] * (rows.ndim - 2)
    shares = np.split(np.pad(rows, padding), len(devices), axis=1)
    return np.stack(
        [one for one, device in zip(shares, devices, strict=True) if device.process_index == jax.process_index()]
    )
