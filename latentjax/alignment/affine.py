"""The affine map under which the template's tissues explain most of a volume: a search, then Gauss-Newton steps."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from latentjax.alignment.cubes import Cube
from latentjax.alignment.targets import Samples, root_of, share_explained

# Degrees about the axes that run to the right, the front and the top. Most heads lie with the nose up.
TURNS = [(nod, *other) for nod in (-25, 0, 25, 50) for other in ((0, 0), (-20, 0), (20, 0), (0, -20), (0, 20))]
SHIFTS_MM = list(itertools.product((-12, 0, 12), (-24, -12, 0, 12, 24), (-24, -12, 0, 12, 24)))
# Neighbouring samples are not independent. About this many are, which weighs the data against the prior on shape.
INDEPENDENT_SAMPLES = 500
# Anatomy that the maps lack inflates the curvature, so that plain Gauss-Newton steps fall short.
OVERSHOOT = 1.6


def search(cube: Cube, samples: Samples, centre: jax.Array, count: int) -> jax.Array:
    """The `count` best rigid maps `[count, 4, 4]` of a grid that takes the samples' origin near `centre`."""
    from scipy.spatial.transform import Rotation  # Slow to import, and only volumes need it.

    starts = np.tile(np.eye(4, dtype=np.float32), (len(TURNS), len(SHIFTS_MM), 1, 1))
    starts[..., :3, :3] = Rotation.from_euler("xyz", TURNS, degrees=True).as_matrix()[:, None]
    starts[..., :3, 3] = SHIFTS_MM
    flat = jnp.asarray(starts).at[..., :3, 3].add(centre).reshape(-1, 4, 4)
    values, _ = jax.vmap(lambda matrix: cube.read(matrix, samples.places, order=0))(flat)
    shares = share_explained(samples, values, jnp.ones(len(samples.places))).reshape(len(TURNS), -1)
    # Only the best shift of each turn, since the best of all are often neighbours that would end in one place.
    turns = jax.lax.top_k(shares.max(axis=1), count)[1]
    return flat[turns * len(SHIFTS_MM) + shares.argmax(axis=1)[turns]]


def refine(cube: Cube, samples: Samples, matrix: jax.Array, stiffness: jax.Array, steps: int) -> jax.Array:
    """Gauss-Newton steps from `matrix`. `stiffness` is the prior precision of its strain; a huge one keeps it rigid."""
    ways, places, basis = _ways_to_move(), samples.places, samples.basis
    # With the samples on the last axis, the products below are three times as fast on a CPU.
    motions, basis = ways[:, :3, :3] @ places.T + ways[:, :3, 3:], basis.T
    prior = stiffness * np.repeat([0, 0, 1, 4], 3)

    def step(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        matrix, trust = state
        values, pull, seen = jax.vjp(lambda places: cube.read(matrix, places), places, has_aux=True)
        slopes = sum(motions[:, at] * slope for at, slope in enumerate(pull(jnp.ones_like(values))[0].T))
        columns, weights = jnp.vstack([basis, slopes, values]), seen * trust
        products, own = (columns * weights) @ columns.T, slice(len(basis), None)
        root = root_of(products[: own.start, : own.start])
        parts = jax.scipy.linalg.solve_triangular(root, products[: own.start, own], lower=True)
        # Products of the slopes and the values: less the nuisance, and less the maps too.
        total, left = (products[own, own] - some.T @ some for some in (parts[: samples.nuisance.shape[1]], parts))
        # The values keep their variance, or the cheapest way to leave little unexplained would be to read air.
        change = jnp.vstack([jnp.eye(12), -total[-1, :12] / total[-1, -1]])
        scale = INDEPENDENT_SAMPLES / (left[-1, -1] + 1e-3 * total[-1, -1])
        strain = jnp.einsum("kij,ij->k", ways[:, :3, :3], matrix[:3, :3].T @ matrix[:3, :3] - jnp.eye(3))
        gradient = scale * change.T @ left[:, -1] + prior * strain / np.repeat([1, 1, 2, 4], 3)
        curvature = scale / OVERSHOOT * change.T @ left @ change + jnp.diag(prior + 30)
        move = jnp.tensordot(-jax.scipy.linalg.solve(curvature, gradient, assume_a="pos"), ways, 1)
        # Cauchy's weights keep lesions, fat and hot spots from steering the next step.
        misfit = values - jax.scipy.linalg.solve_triangular(root.T, parts[:, -1]) @ basis
        trust = 1 / (1 + misfit**2 * weights.sum() / (9 * left[-1, -1]))
        # To second order, so that a turn stretches nothing. A flat volume gives no direction, and then nothing moves.
        return matrix @ (jnp.eye(4) + jnp.nan_to_num(move + move @ move / 2, posinf=0, neginf=0)), trust

    return jax.lax.fori_loop(0, steps, step, (matrix, jnp.ones(len(places))))[0]


def _ways_to_move() -> np.ndarray:
    """Three shifts of 100 mm, three turns, three stretches and three shears."""
    ways = np.zeros((12, 4, 4), np.float32)
    for axis, (one, other) in enumerate(((1, 2), (2, 0), (0, 1))):
        ways[axis, axis, 3] = 100
        ways[3 + axis, one, other], ways[3 + axis, other, one] = -1, 1
        ways[6 + axis, axis, axis] = ways[9 + axis, one, other] = ways[9 + axis, other, one] = 1
    return ways
