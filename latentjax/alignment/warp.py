"""The smooth displacement that is left after the affine map, on the coarse grid."""

import jax
import jax.numpy as jnp

from latentjax.alignment.cubes import Cube
from latentjax.alignment.targets import Samples, root_of
from latentjax.alignment.template import COARSE_MM, blurred

# Forces are averaged over this blur, so the warp follows the shape of lobes and ventricles, and not of a gyrus.
REACH_MM = 10.0
STEPS = 8
# Where the squared slope is under this, in units of the noise for each mm, the image shows too little to follow.
FLAT = 0.01


def fit_warp(cube: Cube, matrix: jax.Array, places: jax.Array, samples: Samples, steps: jax.Array) -> jax.Array:
    """`[3, *grid]` in mm, by demons (Thirion 1998) against the volume as its regression on `samples` predicts it."""
    basis, own = samples.basis, places.reshape(-1, 3)[samples.voxels]

    def on_grid(values: jax.Array) -> jax.Array:
        grid = jnp.zeros((*values.shape[:-1], places.size // 3)).at[..., samples.voxels].set(values)
        return grid.reshape(*values.shape[:-1], *places.shape[:-1])

    values, seen = cube.read(matrix, own)
    root = root_of((basis * seen[:, None]).T @ basis)
    expected = basis @ jax.scipy.linalg.cho_solve((root, True), (values * seen) @ basis)
    noise = jnp.sqrt(jnp.average((values - expected) ** 2, weights=seen)) + 1e-6
    # A slope needs both of its neighbours, so the outermost samples only lend their values.
    known, image = on_grid(seen), on_grid(expected) / (2 * COARSE_MM * noise)

    def slope(axis: int) -> jax.Array:
        both = known * jnp.roll(known, -1, axis) * jnp.roll(known, 1, axis)
        return both * (jnp.roll(image, -1, axis) - jnp.roll(image, 1, axis))

    slopes = jnp.stack([slope(axis) for axis in range(3)])
    firmness = blurred(slopes**2, REACH_MM) + FLAT

    def step(_: int, warp: jax.Array) -> jax.Array:
        values = cube.read(matrix, own + warp.reshape(3, -1)[:, samples.voxels].T)[0]
        misfit = 2 * jnp.tanh((expected - values) / (2 * noise))
        return warp + blurred(on_grid(misfit) * slopes / firmness, REACH_MM)

    return jax.lax.fori_loop(0, steps, step, jnp.zeros_like(slopes))
