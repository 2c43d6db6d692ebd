"""What a volume is regressed on: the template's tissues at chosen places.

The coefficients are free, so a tissue may be bright or dark, and one method serves T1, T2, FLAIR, PET and SPECT.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from latentjax.alignment.template import CENTRE_MM, blurred, coarse, striatum, template

# Every map comes sharp and soft, and a mixture of the two suits any resolution between.
SHARP_MM, SOFT_MM = 2.0, 4.5
# Fluid, skull and scalp, as layers around the brain. The template itself has none.
LAYERS_MM = (0, 4, 9, 16)
# The score compares the detail between these two blurs, deep in the brain.
DETAIL_MM, DEEP_MM = (3.0, 12.0), 14


class Samples(NamedTuple):
    """`places` `[n, 3]` in mm, with what may explain the volume there.

    Attributes:
        voxels: Where each place is in the flattened coarse grid.
        nuisance: `[n, a]`. What these explain, such as a slow drift of brightness, counts for no alignment.
        maps: `[n, b]`. An alignment is as good as what these explain beyond that.
    """

    places: Any
    voxels: Any
    nuisance: Any
    maps: Any

    @property
    def basis(self) -> jax.Array:
        return jnp.concatenate([self.nuisance, self.maps], axis=-1)

    def first(self, count: int) -> "Samples":
        """They are as evenly spread as the whole."""
        return Samples(*(each[:count] for each in self))


class Targets(NamedTuple):
    """Samples for each stage of an alignment.

    Attributes:
        searches: Two sets, stacked: with the skull and scalp, whose outline shows from afar, and without.
        brain: All of the brain and a thin rim, for the final fit. Nothing further out can steer that.
        inside: Clear of the outline, which any round thing would match.
        detail: For the score. Its nuisance is the outline.
        dense: Every voxel of the brain and its rim, for the warp.
    """

    searches: Samples
    brain: Samples
    inside: Samples
    detail: Samples
    dense: Samples


@functools.cache
def targets() -> Targets:
    mni, regions = template(), striatum()
    places, depth, front = mni.places[::2, ::2, ::2], mni.depth[::2, ::2, ::2], mni.places[..., 1] > 0
    # Each part of the striatum has its own map, so that a DaT scan is not pulled towards the parts that disease spares.
    parts = [regions[f"putamen_{side}"] & half for side in ("left", "right") for half in (front, ~front)]
    parts = [coarse(each, SOFT_MM) for each in (*parts, regions["caudate_left"], regions["caudate_right"])]
    layers = [(mni.depth < -near) & (mni.depth >= -far) for near, far in itertools.pairwise(LAYERS_MM)]
    tissues = (mni.t1, mni.grey, mni.white, mni.brain)
    sharp = [coarse(each, SHARP_MM) for each in (*tissues, layers[0])]
    soft = [coarse(each, SOFT_MM) for each in (*tissues, *layers)]
    paired = [*sharp[:3], *soft[:3], sum(parts[:4]), sum(parts[4:])]

    def samples(where: np.ndarray, count: int | None, nuisance: Any, maps: list) -> Samples:
        voxels = np.flatnonzero(where)
        # Steps of the golden ratio spread the samples evenly, and no later version of NumPy can draw others.
        voxels = voxels[(np.arange(count) * 0.6180339887498949 % 1 * len(voxels)).astype(int)] if count else voxels
        columns = (np.column_stack([each.ravel()[voxels] for each in some]) for some in (nuisance, maps))
        return Samples(places.reshape(-1, 3)[voxels], voxels, *columns)

    linear, quadratic = polynomials(places, 1), polynomials(places, 2)
    every = [*sharp, *soft[:4], *parts, *(sharp[0] * each for each in linear[1:])]
    # Above the face and neck, where a skull lies close around the brain.
    crown = (depth > -22) & (places[..., 2] > 0.3 * places[..., 1] - 5)
    searches = [samples(where, 1500, linear, [*soft, sum(parts)]) for where in ((depth > -6) | crown, depth > 2)]
    outline = [linear[0], *(detail(coarse(mni.depth > mm)) for mm in (0, 6)), *(depth.clip(0, mm) for mm in (20, 25))]
    return Targets(
        Samples(*map(np.stack, zip(*searches, strict=True))),
        samples(depth > -3, 6000, quadratic, every),
        samples(depth > 6, 2000, quadratic, paired),
        samples(depth > DEEP_MM, 4000, outline, [detail(each) for each in paired]),
        samples(depth > -6, None, quadratic, every),
    )


def detail(values: Any) -> Any:
    """On the coarse grid, what is left without the noise and without the bias field."""
    return blurred(values, DETAIL_MM[0]) - blurred(values, DETAIL_MM[1])


def polynomials(places: np.ndarray, degree: int) -> list[np.ndarray]:
    """Every product of up to `degree` coordinates, with the brain about 2 units across."""
    x = (places - CENTRE_MM) / np.float32(80)
    terms = (axes for count in range(degree + 1) for axes in itertools.combinations_with_replacement(range(3), count))
    return [math.prod((x[..., axis] for axis in axes), start=np.ones(x.shape[:-1], np.float32)) for axes in terms]


def explained(samples: Samples, values: jax.Array, weights: jax.Array) -> jax.Array:
    """For `values` `[..., n]`, stacked: the sums of squares that the nuisance explains, the maps add, and neither."""
    basis, count = samples.basis, samples.nuisance.shape[1]
    values = (values - jnp.average(values, -1, weights, keepdims=True)) * weights**0.5
    basis *= weights[:, None] ** 0.5
    parts = jax.scipy.linalg.solve_triangular(root_of(basis.T @ basis), (values @ basis).T, lower=True) ** 2
    # A little noise is taken for granted, so that a flat stretch of air is not perfectly explained.
    left = (values**2).sum(axis=-1) - parts.sum(axis=0) + 1e-4 * len(weights)
    return jnp.nan_to_num(jnp.stack([parts[:count].sum(axis=0), parts[count:].sum(axis=0), left]))


def share_explained(samples: Samples, values: jax.Array, weights: jax.Array) -> jax.Array:
    """Of the variance that the nuisance leaves."""
    _, by_maps, left = explained(samples, values, weights)
    return by_maps / (by_maps + left + 1e-9)


def root_of(products: jax.Array) -> jax.Array:
    """Cholesky's, with a ridge, as a map may be all zeros where the volume is in view, or the sum of others."""
    return jnp.linalg.cholesky(products + jnp.diag(1e-4 * jnp.diag(products) + 1e-3))
