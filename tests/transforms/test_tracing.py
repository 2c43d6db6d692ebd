"""Shapes, and that new values of one shape are never traced again."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import latentjax
from latentjax.models.gram import dense_gram

BATCHES = np.random.default_rng(0).normal(size=(3, 12, 4)).astype(np.float32)


def traced_once(function):
    chex.clear_trace_counter()
    return jax.jit(chex.assert_max_traces(function, n=1))


def test_kmeans_nearest_centroid_and_centroid_loss():
    @traced_once
    def run(key, x):
        result = latentjax.kmeans(key, x, 3)
        loss = latentjax.centroid_loss(x, result.labels, result.centroids, jnp.arange(3))
        return result, latentjax.nearest_centroid(x.reshape(2, 6, 4), result.centroids), loss

    for seed, x in enumerate(BATCHES):
        result, nearest, loss = run(jax.random.key(seed), x)
        chex.assert_shape([*result, *nearest, loss], [(3, 4), (12,), (), (2, 6), (2, 6), ()])
        chex.assert_trees_all_equal(nearest[0].ravel(), result.labels)


def test_a_projected_step_keeps_its_state_and_its_constraint():
    optimizer = latentjax.project_gradients(lambda params: jnp.sum(params["w"] ** 2) - 1, optax.adam(0.1))
    step = traced_once(lambda *given: latentjax.train_step(lambda p, x: jnp.mean(x @ p["w"]), optimizer, *given))
    params = {"w": jnp.full(4, 0.5, jnp.float32)}
    first = state = latentjax.TrainState(params, optimizer.init(params))
    for x in BATCHES:
        state, loss = step(state, x)
        chex.assert_trees_all_equal_shapes_and_dtypes(state, first)
        chex.assert_shape(loss, ())
    assert float(jnp.sum(state.params["w"] ** 2)) == pytest.approx(1, abs=1e-5)
    assert not np.allclose(state.params["w"], 0.5, atol=0.01)


def test_map_params_reaches_the_inner_state_and_no_other():
    optimizer = latentjax.project_gradients(lambda params: params["w"][:2] - params["b"], optax.adam(0.1))
    state = optimizer.init({"w": jnp.ones(4), "b": jnp.ones(())})
    mapped = optax.tree.map_params(optimizer, lambda leaf: leaf + 7, state)
    chex.assert_trees_all_equal(mapped.inner[0].mu, {"w": jnp.full(4, 7.0), "b": jnp.array(7.0)})
    chex.assert_trees_all_equal(mapped[1:], state[1:])


def test_one_learner_is_traced_once_for_all_folds(make_scores):
    traces = []

    class Counted(nn.Module):
        @nn.compact
        def __call__(self, x):
            traces.append(x.shape)
            return nn.Dense(2)(x), x

    learner = latentjax.FlaxLearner(Counted(), optax.sgd(0.1), steps=4)
    options = {"label": "group", "subject": "person", "learner": learner, "baselines": False, "folds": 3}
    latentjax.cross_validate(make_scores(), repeats=1, **options)
    traces.clear()
    latentjax.cross_validate(make_scores(seed=1), repeats=2, **options)
    assert traces == []


@pytest.mark.usefixtures("full_precision")
def test_dense_gram_sees_flax_layers_and_refuses_to_skip_a_weight():
    def both(module):
        params = module.init(jax.random.key(0), BATCHES[0])
        jacobian = jax.jacrev(lambda params: module.apply(params, BATCHES[0])[:, 0])(params)
        rows = np.hstack([block.reshape(12, -1) for block in jax.tree.leaves(jacobian)])
        return dense_gram(lambda: module.apply(params, BATCHES[0])[:, 0], {}), rows @ rows.T

    chex.assert_trees_all_close(*both(nn.Sequential([nn.Dense(5), nn.tanh, nn.Dense(2, use_bias=False)])), atol=1e-4)
    with pytest.raises(latentjax.InputError, match="layers_1"):
        both(nn.Sequential([nn.Dense(5), nn.LayerNorm(), nn.Dense(2)]))
