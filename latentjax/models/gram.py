"""Changes to a network's weights, layer by layer, and the Gram matrix of gradients with respect to them.

Every trainable weight lives in a `Dense`, so nothing here knows which kind of network it serves. A layer's
change is one array `[members, in + 1, out]`, whose last row is the bias. A plain layer has one member.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from latentjax.models.layers import Dense, Input
from latentjax.models.network import Network

ByLayer = dict[tuple[str, ...], jax.Array]

# Elements in the largest temporary array of a Gram product.
_BLOCK = 2**23


def no_change(params: Any) -> ByLayer:
    return {
        path[:-1]: jnp.zeros((int(np.prod(leaf.shape[:-2])), leaf.shape[-2] + 1, leaf.shape[-1]))
        for path, leaf in flatten_dict(params).items()
        if path[-1] == "kernel"
    }


def apply_change(params: Any, change: ByLayer, held: ByLayer) -> Any:
    """`params` plus `change`, less the part of it that would act on the `held` directions."""
    leaves = flatten_dict(params)
    for layer, matrix in change.items():
        if layer in held:
            matrix -= held[layer] @ (held[layer].mT @ matrix)
        for name, part in (("kernel", matrix[:, :-1]), ("bias", matrix[:, -1])):
            leaf = leaves[*layer, name]
            leaves[*layer, name] = leaf + part.reshape(leaf.shape)
    return unflatten_dict(leaves)


def held_directions(network: Network, inputs: Mapping[str, Input]) -> ByLayer:
    """For each layer, orthonormal columns that span what it receives from `inputs`.

    A change that is zero along these leaves every layer's output for `inputs` as it was, and so their latents
    and logits too. That is exact, however large the change.
    """

    @jax.jit
    def received(variables: Any) -> ByLayer:
        with jax.default_matmul_precision("highest"):
            return _by_layer(_tap(lambda: network.module.apply(variables, inputs))[1], 1)[0]

    held = {}
    for layer, rows in received(network.variables).items():
        columns, sizes, _ = np.linalg.svd(np.asarray(rows[:, 0].mT, np.float64), full_matrices=False)
        held[layer] = jnp.asarray(columns * (sizes > 1e-6 * sizes[:, :1])[:, None], jnp.float32)
    return held


def dense_gram(run: Callable[[], jax.Array], held: ByLayer) -> jax.Array:
    """`J @ J.T`, where `J` is the Jacobian of the vector `run()` with respect to a change of the weights.

    `run` applies a network to one batch. The batch must fall into equal, consecutive groups of examples,
    one for each element of the result, which depends on its own group alone. One backward pass then gives
    every group its own cotangents.
    """
    values, calls = jax.eval_shape(lambda: _tap(run))
    nudges = {layer: [jnp.zeros_like(y) for _, y in each] for layer, each in calls.items()}
    _, pull, calls = jax.vjp(lambda nudges: _tap(run, nudges), nudges, has_aux=True)
    (cotangents,) = pull(jnp.ones_like(values))
    calls = {
        layer: [(x, cotangent) for (x, _), cotangent in zip(each, cotangents[layer], strict=True)]
        for layer, each in calls.items()
    }
    inputs, outputs = _by_layer(calls, len(values))
    gram = jnp.zeros(2 * values.shape)
    for layer, a in inputs.items():
        if layer in held:
            a -= jnp.einsum("mgnk,mik->mgni", jnp.einsum("mgni,mik->mgnk", a, held[layer]), held[layer])
        gram += _layer_gram(a, outputs[layer])
    return gram


def _layer_gram(a: jax.Array, d: jax.Array) -> jax.Array:
    """From inputs `[members or 1, groups, n, in]` and cotangents `[members, groups, n, out]`."""
    members, groups, n, fan_out = d.shape
    fan_in = a.shape[-1]
    if groups * n * n * (fan_in + fan_out) <= (groups + n) * fan_in * fan_out or n == 1:
        # A gradient is a sum of outer products, so its inner products are (A A^T) * (D D^T), summed by group.
        def row(group: tuple[jax.Array, jax.Array]) -> jax.Array:
            products = [
                jnp.einsum("msi,mti->mst", own, every.reshape(len(every), groups * n, -1))
                for own, every in zip(group, (a, d), strict=True)
            ]
            return (products[0] * products[1]).reshape(-1, groups, n).sum(axis=(0, 2))

        block = max(1, _BLOCK // (members * groups * n * n))
        return jax.lax.map(row, (a.swapaxes(0, 1), d.swapaxes(0, 1)), batch_size=block)

    # With many examples in a group it is cheaper to form the gradients, a few columns at a time.
    def add(gram: jax.Array, columns: jax.Array) -> tuple[jax.Array, None]:
        gradients = (a.mT @ columns).swapaxes(0, 1).reshape(groups, -1)
        return gram + gradients @ gradients.T, None

    width = min(fan_out, max(1, _BLOCK // (members * groups * fan_in)))
    blocks = jnp.pad(d, ((0, 0),) * 3 + ((0, -fan_out % width),)).reshape(members, groups, n, -1, width)
    return jax.lax.scan(add, jnp.zeros((groups, groups)), jnp.moveaxis(blocks, 3, 0))[0]


def _tap(run: Callable[[], Any], nudges: Any = None) -> tuple[Any, dict]:
    """`run()`, and each layer's inputs and outputs at each call, by member. `nudges` add to the outputs."""
    calls: dict[tuple[str, ...], list[tuple[jax.Array, jax.Array]]] = defaultdict(list)

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        result, layer = call(*args, **kwargs), context.module
        if isinstance(layer, Dense) and context.method_name == "__call__":
            x = args[0] if layer.members and args[0].ndim == 3 else args[0][None]
            y = result if layer.members else result[None]
            if nudges is not None:
                result += nudges[layer.path][len(calls[layer.path])].reshape(result.shape)
            calls[layer.path].append((x, y))
        return result

    with nn.intercept_methods(intercept):
        return run(), calls


def _by_layer(calls: dict, groups: int) -> tuple[ByLayer, ByLayer]:
    """Inputs, with a 1 for the bias, and outputs, as `[members, groups, n, width]` over a layer's calls."""

    def join(arrays: list[jax.Array]) -> jax.Array:
        return jnp.concatenate([one.reshape(len(one), groups, -1, one.shape[-1]) for one in arrays], axis=2)

    ones = ((0, 0),) * 3 + ((0, 1),)
    inputs = {layer: jnp.pad(join([x for x, _ in each]), ones, constant_values=1) for layer, each in calls.items()}
    return inputs, {layer: join([y for _, y in each]) for layer, each in calls.items()}
