"""Lagrange multipliers of a projection onto linear constraints, from their Gram matrix alone."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve

# The multipliers, which of them may be non-zero, whether to go on, and the count of pivots.
_Carry = tuple[jax.Array, jax.Array, jax.Array, jax.Array]


def least_damping(gram: jax.Array) -> jax.Array:
    """What to add to a Gram matrix's unit diagonal so that it factorises safely, even with dependent rows."""
    identity = jnp.eye(len(gram), dtype=gram.dtype)

    def fails(damping: jax.Array) -> jax.Array:
        return jnp.isnan(jnp.linalg.cholesky(gram + damping * identity)).any() & (damping < 1)

    start = jnp.asarray(2 * jnp.finfo(gram.dtype).eps, gram.dtype)
    return 4 * jax.lax.while_loop(fails, lambda damping: 8 * damping, start)


def solve_multipliers(
    gram: jax.Array, values: jax.Array, equal: jax.Array, at_least: jax.Array, damping: jax.Array
) -> jax.Array:
    """Multipliers `m` for which `J.T @ m` is the shortest step that meets linear constraints.

    With `gram = J @ J.T`, the step makes `values + J @ step` zero in the rows marked `equal`, and zero or
    more in those marked `at_least`. Other rows are ignored.

    This solves the dual, `min m @ (gram + damping) @ m / 2 + values @ m` with `m >= 0` in the `at_least`
    rows, by Lawson and Hanson's active-set method. Many rows may enter or leave at once. The objective never
    rises, so dependent rows cannot make it cycle.
    """
    identity = jnp.eye(len(values), dtype=gram.dtype)
    hessian = gram + damping * identity
    at_least &= ~equal
    fractions = 0.5 ** jnp.arange(8, dtype=gram.dtype)

    def pivot(carry: _Carry) -> _Carry:
        multipliers, free, _, count = carry
        face = cho_factor(jnp.where(free & free[:, None], hessian, identity), lower=True)
        goal = cho_solve(face, jnp.where(free, -values, 0))

        # Go at least as far as the first multiplier that reaches zero, and further if that pays.
        negative = at_least & (goal < 0)
        reach = jnp.where(negative, multipliers / (multipliers - goal), 1)
        lengths = jnp.append(jnp.maximum(fractions, reach.min()), reach.min())[:, None]
        stopped = negative & (reach <= lengths)
        moves = jnp.where(stopped, -multipliers, lengths * (goal - multipliers))
        best = jnp.argmin(jnp.sum(moves * ((multipliers + moves / 2) @ hessian + values), axis=1))
        blocked = negative.any()
        multipliers = jnp.where(blocked, multipliers + moves[best], goal)

        rounding = jnp.finfo(gram.dtype).eps * (jnp.abs(hessian) @ jnp.abs(multipliers) + jnp.abs(values))
        entering = at_least & ~free & (hessian @ multipliers + values < -rounding)
        free = jnp.where(blocked, free & ~stopped[best], free | entering)
        return multipliers, free, blocked | entering.any(), count + 1

    start = (jnp.zeros_like(values), equal | (at_least & (values < 0)), jnp.array(True), jnp.array(0))
    return jax.lax.while_loop(lambda carry: carry[2] & (carry[3] < 20 + 3 * len(values)), pivot, start)[0]
