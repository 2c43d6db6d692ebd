"""Rosen's gradient projection, as an optax transformation."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from latentjax.transforms.multipliers import least_damping, solve_multipliers

Constraints = Callable[[optax.Params], jax.Array]

# At this damping a correction is a tiny step down the violation's gradient. If even that fails, the search stops.
_MOST_DAMPING = 1e4
# Rows of the Jacobian, times their length, that the general Gram function holds at once.
_JACOBIAN_BLOCK = 2**24


class ProjectionState(NamedTuple):
    """State of `project_gradients`. Vectors list the equalities, then the inequalities, each flattened.

    Attributes:
        inner: State of the inner optimiser.
        multipliers: Lagrange multipliers at the start of the last step: the loss's gradient, less the
            constraints' gradients weighted by these, is what the inner optimiser saw.
        active: Which inequalities the last step left on their boundary.
        violation: The largest violation of any constraint after the last step.
        damping: Where the next correction starts its search for a damping that works.
    """

    inner: optax.OptState
    multipliers: jax.Array
    active: jax.Array
    violation: jax.Array
    damping: jax.Array


class Tangent(NamedTuple):
    """Constraints linearised at a point. The Jacobian `J` is never built.

    Attributes:
        push: `J @ tree`.
        pull: `J.T @ vector`.
        norms: Length of each row of `J`, or of the longest where the constraints share their units.
        cosines: `J @ J.T` for rows divided by `norms`.
        damping: The least that makes `cosines` safe to factorise.
    """

    values: jax.Array
    push: Callable[[optax.Updates], jax.Array]
    pull: Callable[[jax.Array], optax.Updates]
    norms: jax.Array
    cosines: jax.Array
    damping: jax.Array

    def multipliers(
        self, values: jax.Array, equal: jax.Array, at_least: jax.Array, damping: jax.Array | float = 0.0
    ) -> jax.Array:
        """Weights of the rows of `J` in the shortest step that brings `values` to zero, or at least zero."""
        scale = _reciprocal(self.norms)
        damping = jnp.maximum(damping, self.damping)
        return scale * solve_multipliers(self.cosines, scale * values, equal, at_least, damping)

    def project(
        self, gradient: optax.Updates, equal: jax.Array, at_least: jax.Array
    ) -> tuple[optax.Updates, jax.Array]:
        """The nearest gradient whose descent breaks none of the marked rows, and its multipliers."""
        multipliers = self.multipliers(-self.push(gradient), equal, at_least)
        return optax.tree.sub(gradient, self.pull(multipliers)), multipliers


class _Search(NamedTuple):
    """Progress of the way back onto the constraints. `held` marks the rows to bring to exactly zero."""

    step: optax.Updates
    values: jax.Array
    held: jax.Array
    active: jax.Array
    damping: jax.Array
    improved: jax.Array


def general_gram(constraints: Callable[[Any], jax.Array], params: Any) -> jax.Array:
    """`J @ J.T` of any vector function, at the cost of one VJP and one JVP for each of its values."""
    values, push = jax.linearize(constraints, params)
    pull = jax.linear_transpose(push, params)
    rows = min(len(values), 64, max(1, _JACOBIAN_BLOCK // optax.tree.size(params)))
    return jax.lax.map(lambda row: push(*pull(row)), jnp.eye(len(values), dtype=values.dtype), batch_size=rows)


def linearise(
    constraints: Constraints, params: optax.Params, gram_fn: Constraints | None = None, same_units: bool = False
) -> Tangent:
    """Linearise a vector of constraints at `params`. The options are those of `project_gradients`."""
    values, push = jax.linearize(constraints, params)
    transposed = jax.linear_transpose(push, params)

    def pull(weights: jax.Array) -> optax.Updates:
        return transposed(weights)[0]

    if gram_fn is None:
        gram = general_gram(constraints, params)
    else:
        gram = gram_fn(params).astype(values.dtype)
        if gram.shape != 2 * values.shape:
            raise ValueError(f"gram_fn must give a {2 * values.shape} matrix, but gave {gram.shape}.")
    norms = jnp.sqrt(jnp.maximum(jnp.diag(gram), 0))
    if same_units:
        norms = jnp.full_like(norms, norms.max())
    cosines = (gram + gram.T) / 2 * _reciprocal(norms) * _reciprocal(norms)[:, None]
    return Tangent(values, push, pull, norms, cosines, least_damping(cosines))


def project_gradients(
    constraint_fn: Callable[[optax.Params], Any] | None,
    inner: optax.GradientTransformation,
    *,
    inequality_fn: Callable[[optax.Params], Any] | None = None,
    gram_fn: Constraints | None = None,
    same_units: bool = False,
    tolerance: float | jax.Array = 0.0,
    max_corrections: int = 20,
) -> optax.GradientTransformationExtraArgs:
    """Run the optimiser `inner` while keeping `constraint_fn(params)` at zero.

    Each step projects the gradient onto the constraints' tangent space, runs `inner` on it, projects the
    update, and steps back onto the constraints themselves, so that no error builds up. The start need not be
    feasible, and constraints may be dependent. If they cannot all be met, `state.violation` says so.

    This must be the outermost transformation: chain clipping, schedules and weight decay inside `inner`.
    `update` needs `params`. Across devices, average the gradients first.

    Args:
        constraint_fn: Maps parameters to an array, or a tree of arrays, to keep at zero. None for no
            equalities.
        inner: Any optax optimiser. A line search sees the loss after the step back.
        inequality_fn: Likewise, for values to keep at zero or above. An inequality is held on its boundary
            while its multiplier is positive, and then released.
        gram_fn: Maps parameters to `J @ J.T`, where `J` is the Jacobian of the equalities followed by the
            inequalities. The default costs one JVP and one VJP for each constraint.
        same_units: Weigh violations as they are, not by their gradients' lengths. Then a constraint that
            has saturated cannot outweigh the rest.
        tolerance: A violation that needs no further correction. The default corrects to rounding error.
        max_corrections: How often one step may linearise again on its way back.

    References:
        Rosen, "The gradient projection method for nonlinear programming", parts I (1960) and II (1961).
    """
    inner = optax.with_extra_args_support(inner)

    def constraints(params: optax.Params) -> jax.Array:
        values = ravel_pytree([fn(params) for fn in (constraint_fn, inequality_fn) if fn is not None])[0]
        return values.astype(jnp.promote_types(values.dtype, jnp.float32))

    def init(params: optax.Params) -> ProjectionState:
        # `optax.tree.map_params` learns the state's structure from a placeholder with no arrays to constrain.
        values = jax.eval_shape(constraints, params) if jax.tree.leaves(params) else jnp.zeros(1)
        if not values.size:
            raise ValueError("project_gradients needs at least one constraint, but was given none.")
        zeros, zero = jnp.zeros(values.shape, values.dtype), jnp.zeros((), values.dtype)
        return ProjectionState(inner.init(params), zeros, zeros > 0, zero, zero)

    @jax.default_matmul_precision("highest")
    def update(
        updates: optax.Updates, state: ProjectionState, params: optax.Params | None = None, **extra_args: Any
    ) -> tuple[optax.Updates, ProjectionState]:
        if params is None:
            raise ValueError("project_gradients needs the parameters: call update(gradients, state, params).")
        equalities = 0 if constraint_fn is None else ravel_pytree(constraint_fn(params))[0].size
        equal = jnp.arange(len(state.active)) < equalities
        tangent = linearise(constraints, params, gram_fn, same_units)

        near = tolerance + 8 * _rounding(tangent, params)
        active = state.active | (tangent.values <= near)
        gradient, multipliers = tangent.project(updates, equal, active)
        # From outside the feasible set, holding one inequality on its boundary may put another out of reach.
        feasible = jnp.all(_violations(tangent.values, equal) <= near)
        held = equal | (feasible & (multipliers > 0))

        def restore(step: optax.Updates) -> _Search:
            step = optax.tree.cast_like(step, params)
            values = constraints(optax.apply_updates(params, step))
            search = _Search(step, values, held, held, state.damping, jnp.array(True))
            # The first correction reuses the tangent: it both projects the update and starts the way back.
            search = _correct(constraints, params, tangent, search, 0.0)._replace(improved=search.improved)
            return jax.lax.while_loop(unfinished, again, (search, _rounding(tangent, params), 0))[0]

        def unfinished(carry: tuple[_Search, jax.Array, int]) -> jax.Array:
            search, rounding, count = carry
            unmet = jnp.any(_violations(search.values, search.held) > tolerance + rounding)
            return unmet & search.improved & (count < max_corrections)

        def again(carry: tuple[_Search, jax.Array, int]) -> tuple[_Search, jax.Array, int]:
            search, _, count = carry
            point = optax.apply_updates(params, search.step)
            fresh = linearise(constraints, point, gram_fn, same_units)
            search = _correct(constraints, params, fresh, search, _MOST_DAMPING)
            # Feasibility comes first: if holding inequalities stands in its way, let them go and try on.
            stuck = jnp.any(search.held != equal) & (~search.improved | (2 * count >= max_corrections))
            search = search._replace(held=jnp.where(stuck, equal, search.held), improved=search.improved | stuck)
            return search, _rounding(fresh, point), count + 1

        if value_fn := extra_args.get("value_fn"):
            # A line search must judge a step by where it ends up, and its slope by the Lagrangian's.
            @functools.wraps(value_fn)
            def lagrangian(trial: optax.Params, **kwargs: Any) -> jax.Array:
                step = optax.tree.sub(jax.lax.stop_gradient(trial), params)
                point = optax.apply_updates(trial, optax.tree.sub(restore(step).step, step))
                return value_fn(point, **kwargs) - multipliers @ (constraints(point) - tangent.values)

            extra_args |= {"value_fn": lagrangian, "grad": gradient}

        step, inner_state = inner.update(gradient, state.inner, params, **extra_args)
        found = restore(step)
        violation = _violations(found.values, equal).max()
        return found.step, ProjectionState(inner_state, multipliers, found.active & ~equal, violation, found.damping)

    return optax.GradientTransformationExtraArgs(init, update)


def _correct(
    constraints: Constraints, params: optax.Params, tangent: Tangent, search: _Search, most_damping: float
) -> _Search:
    """One Levenberg-Marquardt step towards the constraints.

    The damping rises until the violation falls by at least half of what the tangent promises.
    """
    held = search.held

    def distance(values: jax.Array) -> jax.Array:
        return jnp.linalg.norm(_violations(values, held) * _reciprocal(tangent.norms))

    def attempt(last: _Search) -> _Search:
        multipliers = tangent.multipliers(search.values, held, ~held, last.damping)
        step = optax.tree.add(search.step, tangent.pull(multipliers))
        values = constraints(optax.apply_updates(params, step))
        # What the linear model expects to remain is what the damping left undone.
        expected = last.damping * jnp.linalg.norm(multipliers * tangent.norms)
        improved = distance(values) < (distance(search.values) + jnp.minimum(expected, distance(search.values))) / 2
        damping = last.damping * jnp.where(improved, 0.1, 10)
        return _Search(step, values, held, search.active | (multipliers > 0), damping, improved)

    first = jnp.maximum(search.damping, tangent.damping)
    unmoved = search._replace(damping=first / 10, improved=jnp.array(False))
    found = jax.lax.while_loop(
        lambda last: ~last.improved & (last.damping <= jnp.maximum(first, most_damping)),
        attempt,
        unmoved._replace(damping=first),
    )
    return optax.tree.where(found.improved, found, unmoved)


def _violations(values: jax.Array, equal: jax.Array) -> jax.Array:
    return jnp.where(equal, jnp.abs(values), jnp.maximum(-values, 0))


def _rounding(tangent: Tangent, params: optax.Params) -> jax.Array:
    """How far rounding the parameters can move each constraint."""
    spacing = [jnp.finfo(leaf.dtype).eps * jnp.linalg.norm(leaf.ravel()) for leaf in jax.tree.leaves(params)]
    return tangent.norms * jnp.linalg.norm(jnp.array(spacing, tangent.norms.dtype)) / 2


def _reciprocal(norms: jax.Array) -> jax.Array:
    """Zero for a constraint with no gradient, which no step can help."""
    return jnp.where(norms > 0, 1 / norms, 0)
