"""`align`: where the MNI template lies in a volume."""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from latentjax.alignment import warp
from latentjax.alignment.affine import refine, search
from latentjax.alignment.cubes import Cube, cubes_of, moved
from latentjax.alignment.targets import Samples, Targets, detail, explained, share_explained, targets
from latentjax.alignment.template import CENTRE_MM, COARSE_SHAPE, USUAL_SIZE, template
from latentjax.errors import InputError
from latentjax.runtime import machine

# A brain has the `USUAL_SIZE`, give or take 5%.
STIFFNESS, RIGID = 1 / 0.05**2, 1e9
# Where the brain's centre is sought, in mm from the first guess, until the tissues explain a `CONVINCING` share.
GUESSES_MM = [(0, 0, 0), (0, 0, 35), (0, -20, -25), *itertools.product((-25, 25), (-35, 15), (25,))]
CONVINCING = 0.42
# A head that lies upside down or back to front matches the outline well, so the best start is also tried so.
HALF_TURNS = np.array([np.diag([*signs, 1]) for signs in ((1, -1, -1), (-1, 1, -1), (-1, -1, 1))], np.float32)


class Alignment(NamedTuple):
    """The MNI place `p` lies at `matrix @ (p + warp(p))` in the scanner.

    Attributes:
        matrix: 4 x 4, from mm to mm.
        warp: `[3, 49, 57, 45]` in mm, on a grid of 4 mm from (-96, -128, -72).
        score: From 0 to 1: the correlation of the volume's detail with the template's tissues, deep in the brain.
        coverage: The share of the brain that is in the field of view.
    """

    matrix: Any
    warp: Any
    score: Any
    coverage: Any


def align(volume: Any, affine: Any, follow: Alignment | None = None) -> Alignment:
    """Finds the MNI template in a 3D `volume` of any contrast, whose 4 x 4 `affine` maps voxels to mm as in NIfTI.

    `follow` is the alignment of the same person's structural scan. The brain then keeps that shape, and only
    turns and shifts. It works under `jit` and `vmap`.
    """
    if np.ndim(volume) != 3 or np.shape(affine) != (4, 4):
        raise InputError(f"align takes a 3D volume and a 4 x 4 affine, not {np.shape(volume)} and {np.shape(affine)}.")
    usual = Alignment(np.diag([*USUAL_SIZE, 1]), np.zeros((3, *COARSE_SHAPE)), 0, 0)
    start = [jnp.asarray(each, jnp.float32) for each in (follow or usual)[:2]]
    with jax.default_matmul_precision("highest"):
        return _fit(*cubes_of(volume, affine), *_constants(), *start, follow is not None)


@functools.cache
def _constants() -> tuple[Targets, jax.Array]:
    with jax.ensure_compile_time_eval():
        return jax.device_put((targets(), template().places[::2, ::2, ::2]))


@machine.lean_jit
def _fit(
    rough: Cube,
    fine: Cube,
    centre: jax.Array,
    sets: Targets,
    places: jax.Array,
    known: jax.Array,
    bent: jax.Array,
    follows: jax.Array,
) -> Alignment:
    """The samples are first given the `known` matrix's shape and the warp `bent`, about the brain's centre."""
    sizes, axes = jnp.linalg.eigh(known[:3, :3].T @ known[:3, :3])
    stretch = axes * jnp.sqrt(sizes) @ axes.T
    shape = jnp.eye(4).at[:3].set(jnp.column_stack([stretch, -stretch @ CENTRE_MM]))
    shaped = moved(shape, places + jnp.moveaxis(bent, 0, -1))
    sets = Targets(*(each._replace(places=shaped.reshape(-1, 3)[each.voxels]) for each in sets))
    stiffness = jnp.where(follows, RIGID, STIFFNESS)
    # Scans of one session share their coordinates, so the structural scan's own pose is always tried.
    start = _best_start(rough, fine, centre, sets, known @ jnp.linalg.inv(shape), stiffness)
    pose = refine(fine, sets.brain, start, stiffness, 30)
    values, seen = fine.read(pose, shaped)
    bent += warp.fit_warp(fine, pose @ shape, places, sets.dense, jnp.where(follows, 0, warp.STEPS))
    coverage = seen.ravel()[sets.brain.voxels].mean()
    return Alignment(pose @ shape, bent, _score(sets.detail, detail(values).ravel(), seen.ravel()), coverage)


def _best_start(
    rough: Cube, fine: Cube, centre: jax.Array, sets: Targets, hint: jax.Array, stiffness: jax.Array
) -> jax.Array:
    def settle(samples: Samples, start: jax.Array) -> tuple[jax.Array, jax.Array]:
        start = refine(rough, samples, start, stiffness, 12)
        values, seen = fine.read(start, sets.inside.places)
        return start, share_explained(sets.inside, values, seen) * jnp.minimum(seen.mean() / 0.7, 1)

    def attempt(state: tuple) -> tuple:
        count, best, most = state
        samples = jax.tree.map(lambda each: each[count % 2], sets.searches)
        starts = search(rough, samples.first(400), centre + jnp.array(GUESSES_MM)[count // 2], 4)
        starts = jnp.vstack([starts, starts[0] @ HALF_TURNS, jnp.where(count, best, hint)[None]])
        starts, shares = jax.vmap(functools.partial(settle, samples))(starts)
        return count + 1, jnp.where(shares.max() > most, starts[shares.argmax()], best), jnp.fmax(shares.max(), most)

    def unsure(state: tuple) -> jax.Array:
        return (state[0] < 2 * len(GUESSES_MM)) & (state[2] < CONVINCING)

    return jax.lax.while_loop(unsure, attempt, (0, hint, -1.0))[1]


def _score(samples: Samples, details: jax.Array, seen: jax.Array) -> jax.Array:
    values, seen = details[samples.voxels], seen[samples.voxels]
    # Clipped softly, so that a tumour or a hot spot counts no more than any other place.
    values = jnp.tanh(values / (3 * jnp.median(abs(values)) + 1e-4))
    outline, tissues, left = explained(samples, values, seen)
    # The outline shows even this deep, and a featureless ball has one. So the tissues must add to it.
    return jnp.minimum(
        jnp.sqrt(1 - left / (outline + tissues + left + 1e-9)), 1.6 * jnp.sqrt(tissues / (tissues + left + 1e-9))
    )
