import itertools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import nnls

from latentjax.transforms.projection import project_gradients


def descend(optimiser, loss, params, steps):
    """The final parameters, and the state after every step."""

    def step(carry, _):
        params, state = carry
        value, gradient = jax.value_and_grad(loss)(params)
        updates, state = optimiser.update(gradient, state, params, value=value, grad=gradient, value_fn=loss)
        return (optax.apply_updates(params, updates), state), state

    (params, _), states = jax.lax.scan(step, (params, optimiser.init(params)), length=steps)
    return params, states


def nearest_feasible(point, rows, offsets, equalities):
    """The float64 projection onto `rows @ x - offsets` (= or >=) 0, by trying every active set."""
    found = []
    for chosen in itertools.product([False, True], repeat=len(rows) - equalities):
        active = np.array([True] * equalities + list(chosen))
        x = point + np.linalg.pinv(rows[active], rcond=1e-10) @ (offsets - rows @ point)[active]
        slack = rows @ x - offsets
        if np.all(np.abs(slack[active]) < 1e-8) and np.all(slack > -1e-8):
            found.append(x)
    return min(found, key=lambda x: np.linalg.norm(x - point))


@jax.jit
def linear_step(start, gradient, rows, offsets):
    optimiser = project_gradients(
        lambda x: rows[:3] @ x - offsets[:3], optax.sgd(1.0), inequality_fn=lambda x: rows[3:] @ x - offsets[3:]
    )
    return start + optimiser.update(gradient, optimiser.init(start), start)[0]


@pytest.mark.parametrize("dependent", [False, True])
@pytest.mark.parametrize("on_boundary", [False, True])
def test_a_step_agrees_with_the_dense_float64_projection(dependent, on_boundary):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(9, 8))
        if dependent:
            rows[2], rows[4], rows[8] = rows[0] - 2 * rows[1], rows[3], 0
        units = 10.0 ** rng.integers(-3, 4, size=9)
        start, gradient = rng.normal(size=(2, 8))
        offsets = rows @ start - np.r_[np.zeros(3), np.zeros(6) if on_boundary else rng.uniform(0.1, 1, size=6)]
        found = linear_step(start, gradient, rows * units[:, None], offsets * units)
        np.testing.assert_allclose(found, nearest_feasible(start - gradient, rows, offsets, 3), atol=1e-4)


def test_an_infeasible_start_moves_to_the_nearest_feasible_point():
    for seed in range(25):
        rng = np.random.default_rng(seed)
        rows, (inside, start) = rng.normal(size=(9, 8)), rng.normal(size=(2, 8))
        offsets = rows @ inside - np.r_[np.zeros(3), rng.uniform(size=6)]
        found = linear_step(start, np.zeros(8), rows, offsets)
        np.testing.assert_allclose(found, nearest_feasible(start, rows, offsets, 3), atol=1e-4)


@pytest.mark.parametrize(
    "inner", [optax.sgd(0.05), optax.adam(optax.cosine_decay_schedule(0.05, 1000))], ids=["sgd", "adam"]
)
def test_reaches_a_kkt_point_of_a_curved_problem(inner):
    def equalities(x):
        return jnp.array([x @ x - 4, x[0] * x[1] - 0.3])

    def inequalities(x):
        return jnp.append(x[2:] + 0.2, x[2] + x[3] ** 2 - 0.5)

    rng = np.random.default_rng(0)
    starts, targets = jnp.asarray(rng.normal(size=(2, 12, 7)) * np.array([1, 2])[:, None, None])
    curvature = jnp.linspace(0.5, 4, 7)
    optimiser = project_gradients(equalities, inner, inequality_fn=inequalities)

    @jax.jit
    def solve(start, target):
        x, states = descend(optimiser, lambda x: curvature @ (x - target) ** 2 / 2, start, 1000)
        return (x, states.violation, inequalities(x), jax.jacobian(equalities)(x), jax.jacobian(inequalities)(x))

    bound = 0
    for start, target in zip(starts, targets, strict=True):
        x, violations, slack, equal_rows, rows = jax.device_get(solve(start, target))
        normals = np.vstack([equal_rows, -equal_rows, rows[slack < 1e-4]]).astype(np.float64)
        assert nnls(normals.T, np.asarray(curvature * (x - target), np.float64))[1] < 1e-3
        assert violations.max() < 1e-5
        bound += np.sum(slack < 1e-4)
    assert bound >= 12


@pytest.mark.parametrize("inner", [optax.sgd(0.05), optax.adam(0.05)], ids=["sgd", "adam"])
def test_an_inequality_is_released_when_its_multiplier_changes_sign(inner):
    # The floor y >= 0 bears weight while x < 1, and the optimum (3, 2) lies above it.
    def loss(p):
        return (p[0] - 3) ** 2 + (p[1] - p[0] + 1) ** 2

    optimiser = project_gradients(None, inner, inequality_fn=lambda p: p[1])
    point, states = descend(optimiser, loss, jnp.array([-3.0, 0.0]), 600)
    assert states.active[:3].all() and (states.multipliers[:3] > 0).all()
    assert not states.active[-1].any() and states.multipliers.min() == 0
    np.testing.assert_allclose(point, [3, 2], atol=1e-3)


@pytest.mark.parametrize("inner", [optax.lbfgs(), optax.chain(optax.clip(1.0), optax.sgd(0.05, 0.8))])
def test_finds_leading_eigenvectors_in_a_tree_of_parameters(inner):
    # `frame.T @ frame - I` lists each off-diagonal constraint twice.
    spectrum = jnp.array([5.0, 4, 2, 1, 0.5])
    params = {"frame": jax.random.normal(jax.random.key(0), (5, 2)), "free": (jnp.ones(()),)}
    optimiser = project_gradients(lambda p: {"gram": p["frame"].T @ p["frame"] - jnp.eye(2)}, inner)
    params, _ = descend(optimiser, lambda p: p["free"][0] ** 2 - jnp.sum(spectrum @ p["frame"] ** 2), params, 80)
    np.testing.assert_allclose(jnp.sum(params["frame"] ** 2, axis=1), [1, 1, 0, 0, 0], atol=1e-4)
    assert abs(params["free"][0]) < 1e-3


def test_contradictory_constraints_stay_finite_and_are_reported():
    optimiser = project_gradients(lambda x: jnp.array([x[0] - 1, x[0] + 1, x[1] - 2]), optax.sgd(0.2))
    point, states = descend(optimiser, lambda x: jnp.sum((x - 5) ** 2), jnp.full(3, 0.3), 50)
    np.testing.assert_allclose(point, [0, 2, 5], atol=1e-2)
    assert states.violation[-1] == pytest.approx(1, abs=1e-2)


def test_misuse_is_named():
    x = jnp.ones(3)
    optimiser = project_gradients(jnp.sum, optax.sgd(0.1), gram_fn=lambda x: jnp.eye(2))
    with pytest.raises(ValueError, match="needs the parameters"):
        optimiser.update(x, optimiser.init(x))
    with pytest.raises(ValueError, match=r"gram_fn must give a \(1, 1\) matrix"):
        optimiser.update(x, optimiser.init(x), x)
    with pytest.raises(ValueError, match="at least one constraint"):
        project_gradients(None, optax.sgd(0.1)).init(x)


TWO_DEVICES = """
import jax, jax.numpy as jnp, numpy as np, optax
from latentjax.transforms.projection import project_gradients

optimiser = project_gradients(lambda x: x @ x - 1, optax.sgd(0.2), inequality_fn=lambda x: x[2])
targets = jnp.array([[5.0, 0, -1], [1, 8, -3]])

def solve(target):
    def step(_, carry):
        x, state = carry
        updates, state = optimiser.update(jax.lax.pmean(x - target, "devices"), state, x)
        return x + updates, state
    return jax.lax.fori_loop(0, 40, step, (jnp.ones(3), optimiser.init(jnp.ones(3))))[0]

np.testing.assert_allclose(jax.pmap(solve, "devices")(targets), [[0.6, 0.8, 0]] * 2, atol=1e-4)
"""


def test_runs_under_pmap_on_two_devices():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", TWO_DEVICES], env=environment, check=True)
