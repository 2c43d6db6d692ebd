"""Any volume as blurred cubes of fixed size, so that registration is compiled once and costs the same for all."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from latentjax.alignment.template import along_axes

# Voxels along an edge, their size in mm, and their blur in mm.
ROUGH, FINE = (48, 6.0, 4.0), (88, 3.0, 2.0)
# The centre of the brain lies about this far below the top of the scalp.
BELOW_TOP_MM = 80.0


class Cube(NamedTuple):
    """`to_voxels` maps scanner mm to the voxels of `values`, which are in the field of view from `low` to `high`."""

    values: jax.Array
    to_voxels: jax.Array
    low: jax.Array
    high: jax.Array

    def read(self, matrix: jax.Array, places: Any, order: int = 1) -> tuple[jax.Array, jax.Array]:
        """The values where `matrix` takes `places`, and 1 for each that is in view."""
        at = moved(self.to_voxels @ matrix, places)
        values = jax.scipy.ndimage.map_coordinates(self.values, list(jnp.moveaxis(at, -1, 0)), order, "nearest")
        return values, jnp.all((at >= self.low) & (at <= self.high), axis=-1).astype(jnp.float32)


def moved(matrix: jax.Array, places: Any) -> jax.Array:
    """`places` `[..., 3]` under a 4 x 4 `matrix`. Unlike a matrix product, a sum fuses with what follows."""
    return sum(places[..., at, None] * matrix[:3, at] for at in range(3)) + matrix[:3, 3]


def cubes_of(volume: Any, affine: Any) -> tuple[Cube, Cube, jax.Array]:
    """The rough and the fine cube around a guess at the brain's centre, and that guess in scanner mm."""
    arrays = jnp if isinstance(volume, jax.Array) else np
    # Padded, so that volumes of nearly the same shape share their compiled code.
    padded = arrays.pad(arrays.asarray(volume, np.float32), [(0, -size % 32) for size in np.shape(volume)], "edge")
    return _cubes_of(padded, np.float32(np.shape(volume)), jnp.asarray(affine, jnp.float32))


@jax.jit
def _cubes_of(volume: jax.Array, shape: jax.Array, affine: jax.Array) -> tuple[Cube, Cube, jax.Array]:
    volume, (count, _, blur_mm) = jnp.where(jnp.isfinite(volume), volume, 0), ROUGH
    step_mm = shape * jnp.linalg.norm(affine[:3, :3], axis=0) / count
    whole = _cube(volume, shape, affine, (shape - 1) / 2, count, step_mm, blur_mm)
    centre = _below_top(whole)
    rough, fine = (_cube(volume, shape, affine, moved(jnp.linalg.inv(affine), centre), *size) for size in (ROUGH, FINE))
    # Standardised, so that the scanner's unit plays no part.
    mean, spread = rough.values.mean(), rough.values.std() + 1e-6 * abs(rough.values).max() + 1e-30
    return (
        rough._replace(values=(rough.values - mean) / spread),
        fine._replace(values=(fine.values - mean) / spread),
        centre,
    )


def _cube(
    volume: jax.Array, shape: jax.Array, affine: jax.Array, middle: jax.Array, count: int, step_mm: Any, blur_mm: float
) -> Cube:
    """Along the volume's own axes, so that blurring and resampling are one product for each."""
    spacing = jnp.linalg.norm(affine[:3, :3], axis=0)
    step = step_mm / spacing
    first = middle - step * (count - 1) / 2
    blurs = []
    for axis, size in enumerate(volume.shape):
        at = jnp.clip(first[axis] + step[axis] * jnp.arange(count), 0, shape[axis] - 1)
        apart = (at[:, None] - jnp.arange(size)) / jnp.maximum(blur_mm / spacing[axis], 0.5)
        # The tails are cut, since arithmetic on the tiniest numbers is slow.
        weights = jnp.exp(-0.5 * apart**2) * (abs(apart) <= 4)
        blurs.append(weights / weights.sum(axis=1, keepdims=True))
    to_volume = jnp.diag(jnp.append(step, 1)).at[:3, 3].set(first)
    low, high = jnp.maximum((-0.5 - first) / step, 0), jnp.minimum((shape - 0.5 - first) / step, count - 1)
    return Cube(along_axes(volume, blurs), jnp.linalg.inv(affine @ to_volume), low, high)


def _below_top(whole: Cube) -> jax.Array:
    """The head is what differs from the edges. Its top is a better guide than its middle, which a neck would move."""
    last = len(whole.values) - 1
    contrast = abs(whole.values - jnp.median(whole.values[::last, ::last, ::8]))
    head = (contrast > contrast.mean()).ravel()
    places = moved(jnp.linalg.inv(whole.to_voxels), jnp.indices(whole.values.shape).reshape(3, -1).T)
    top = jnp.max(places[:, 2], where=head, initial=-1e4)
    upper = head & (places[:, 2] > top - 1.5 * BELOW_TOP_MM)
    return jnp.mean(places, axis=0, where=upper[:, None]).at[2].set(top - BELOW_TOP_MM)
