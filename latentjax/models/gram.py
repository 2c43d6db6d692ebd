"""Changes to a network's weights, and the Gram matrix of gradients with respect to them.

The change of a dense layer is one array `[members, in + 1, out]`, whose last row is the bias. A plain layer has one
member. Every other weight changes by an array of its own shape.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from latentjax.errors import InputError
from latentjax.models.batches import Input
from latentjax.models.layers import Dense
from latentjax.models.network import Network
from latentjax.transforms.projection import general_gram

ByLayer = dict[tuple[str, ...], jax.Array]

# Elements in the largest temporary array of a Gram product.
_BLOCK = 2**23


class Change(NamedTuple):
    """`layers` has the dense layers that `dense_gram` can see, and `others` every other weight, by its path."""

    layers: ByLayer
    others: ByLayer


def no_change(params: Any, layers: set[tuple[str, ...]]) -> Change:
    leaves = flatten_dict(params)
    shapes = {layer: leaves[*layer, "kernel"].shape for layer in layers}
    return Change(
        {layer: jnp.zeros((int(np.prod(shape[:-2])), shape[-2] + 1, shape[-1])) for layer, shape in shapes.items()},
        {path: jnp.zeros(leaf.shape) for path, leaf in leaves.items() if path[:-1] not in layers},
    )


def apply_change(params: Any, change: Change, held: ByLayer) -> Any:
    """`params` plus `change`, less the part of it that would act on the `held` directions."""
    steps = dict(change.others)
    for layer, matrix in change.layers.items():
        if layer in held:
            matrix -= held[layer] @ (held[layer].mT @ matrix)
        steps |= {(*layer, "kernel"): matrix[:, :-1], (*layer, "bias"): matrix[:, -1]}
    return unflatten_dict({path: leaf + steps[path].reshape(leaf.shape) for path, leaf in flatten_dict(params).items()})


def change_gram(values: Callable[[Change], jax.Array], change: Change, held: ByLayer) -> jax.Array:
    """`J @ J.T` of `values` at `change`: by `dense_gram` for its layers, and row by row for all other weights."""
    gram = dense_gram(lambda: values(change), held, alone=False) if change.layers else 0
    if change.others:
        gram += general_gram(lambda others: values(change._replace(others=others)), change.others)
    return jnp.asarray(gram)


def visible_layers(network: Network, inputs: Mapping[str, Input]) -> set[tuple[str, ...]]:
    """The dense layers, if `dense_gram` is right about them, or else none.

    It is wrong where a user's module shares a kernel between layers, or calls a layer on something other than the
    batch. So Flax's own layers are tried on `inputs`, beside the general method.
    """

    def grams(change: Change) -> tuple[jax.Array, jax.Array]:
        def values(change: Change) -> jax.Array:
            params = apply_change(network.params, change, {})
            return jnp.sin(jnp.hstack(Network(network.module, params, network.constants)(inputs))).sum(axis=1)

        return change_gram(values, change, {}), general_gram(values, change)

    seen = _Tap()
    try:
        jax.eval_shape(lambda: seen(lambda: network(inputs)))
        if seen.foreign:
            with jax.default_matmul_precision("highest"):
                fast, general = jax.jit(grams)(no_change(network.params, set(seen.calls)))
            np.testing.assert_allclose(fast, general, atol=1e-3 * np.abs(general).max())
    except Exception:  # Under nn.scan or nn.remat a layer's arrays cannot be taken out, which fails in many ways.
        return set()
    return set(seen.calls)


def held_directions(network: Network, inputs: Mapping[str, Input]) -> ByLayer:
    """For each layer, orthonormal columns that span what it receives from `inputs`.

    A change that is zero along these leaves every layer's output for `inputs` as it was, and so their latents
    and logits too. That is exact, however large the change.
    """

    @jax.jit
    def received(variables: Any) -> ByLayer:
        with jax.default_matmul_precision("highest"):
            (tap := _Tap())(lambda: network.module.apply(variables, inputs))
            return _by_layer(tap.calls, 1)[0]

    held = {}
    for layer, rows in received(network.variables).items():
        columns, sizes, _ = np.linalg.svd(np.asarray(rows[:, 0].mT, np.float64), full_matrices=False)
        held[layer] = jnp.asarray(columns * (sizes > 1e-6 * sizes[:, :1])[:, None], jnp.float32)
    return held


def dense_gram(run: Callable[[], jax.Array], held: ByLayer, alone: bool = True) -> jax.Array:
    """`J @ J.T`, where `J` is the Jacobian of the vector `run()` with respect to a change of the weights.

    `run` applies a network to one batch. The batch must fall into equal, consecutive groups of examples,
    one for each element of the result, which depends on its own group alone. One backward pass then gives
    every group its own cotangents. If this is to be the whole Gram matrix `alone`, every weight must be in an
    `nn.Dense`, and `InputError` names any that is not.
    """

    def tapped(tap: _Tap) -> tuple[jax.Array, dict]:
        return tap(run), tap.calls

    first = _Tap()
    values, calls = jax.eval_shape(lambda: tapped(first))
    if not calls or (alone and first.others):
        raise InputError(
            f"dense_gram sees only the weights of Flax's Dense layers, and not {sorted(first.others) or 'any here'}. "
            "Leave gram_fn out, and project_gradients will use its general method."
        )
    nudges = {layer: [jnp.zeros_like(y) for _, y in each] for layer, each in calls.items()}
    _, pull, calls = jax.vjp(lambda nudges: tapped(_Tap(nudges)), nudges, has_aux=True)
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


class _Tap:
    """Runs a network and notes each dense layer's inputs and outputs at each call, by member.

    `nudges` add to the outputs. `others` are the modules with other weights, and `foreign` says whether any layer
    was Flax's own.
    """

    def __init__(self, nudges: Any = None) -> None:
        self.calls: dict[tuple[str, ...], list[tuple[jax.Array, jax.Array]]] = defaultdict(list)
        self.others: set[str] = set()
        self.nudges, self.foreign = nudges, False

    def __call__(self, run: Callable[[], Any]) -> Any:
        with nn.intercept_methods(self._intercept):
            return run()

    def _intercept(self, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        result, layer = call(*args, **kwargs), context.module
        if type(layer) in (Dense, nn.Dense) and context.method_name == "__call__":
            members, self.foreign = getattr(layer, "members", None), self.foreign or type(layer) is nn.Dense
            x = args[0] if members and args[0].ndim == 3 else args[0][None]
            # A column of ones stands for the bias.
            x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 1)], constant_values=getattr(layer, "use_bias", True))
            if self.nudges is not None:
                result += self.nudges[layer.path][len(self.calls[layer.path])].reshape(result.shape)
            self.calls[layer.path].append((x, result if members else result[None]))
        elif context.method_name == "__call__":
            own = layer.variables.get("params", {}) if layer.scope else {}
            if any(not isinstance(part, Mapping) for part in own.values()):
                self.others.add("/".join(layer.path) or type(layer).__name__)
        return result


def _by_layer(calls: dict, groups: int) -> list[ByLayer]:
    """Inputs and outputs, as `[members, groups, n, width]` over a layer's calls."""

    def join(arrays: list[jax.Array]) -> jax.Array:
        return jnp.concatenate([one.reshape(len(one), groups, -1, one.shape[-1]) for one in arrays], axis=2)

    return [{layer: join([call[side] for call in each]) for layer, each in calls.items()} for side in (0, 1)]
