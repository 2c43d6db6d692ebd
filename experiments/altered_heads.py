"""Known changes to a real head, after which an alignment should find the same anatomy."""

from collections.abc import Callable

import nibabel
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from latentjax.alignment.phantom import Head, at_places
from latentjax.alignment.template import template


def distance(one: np.ndarray, other: np.ndarray) -> float:
    """The mean over the brain of how far apart two matrices put each place, in mm."""
    places = template().places[template().brain][::101]
    return float(np.linalg.norm(nibabel.affines.apply_affine(one - other, places), axis=1).mean())


def turned(head: Head, rng: np.random.Generator) -> Head:
    """By 20 degrees about any axis and by up to 15 mm along each, inside the same field of view."""
    axis, centre = rng.normal(size=3), head.matrix[:3, 3]
    turn = Rotation.from_rotvec(20 * axis / np.linalg.norm(axis), degrees=True).as_matrix()
    motion = nibabel.affines.from_matvec(turn, centre - turn @ centre + rng.uniform(-15, 15, 3))
    volume = ndimage.affine_transform(head.volume, np.linalg.solve(motion @ head.affine, head.affine), order=1)
    return Head(volume, head.affine, motion @ head.matrix)


def shifted(head: Head, rng: np.random.Generator) -> Head:
    """The scanner's origin, by up to 300 mm."""
    motion = nibabel.affines.from_matvec(np.eye(3), rng.uniform(-300, 300, 3))
    return Head(head.volume, motion @ head.affine, motion @ head.matrix)


def cropped(head: Head, rng: np.random.Generator) -> Head:
    """To 110 mm from bottom to top, which cuts the cerebellum, the crown or both."""
    axis = abs(head.affine[2, :3]).argmax()
    middle = nibabel.affines.apply_affine(np.linalg.solve(head.affine, head.matrix), (0, -18, rng.uniform(-5, 30)))[
        axis
    ]
    half = 55 / np.linalg.norm(head.affine[:3, axis])
    kept = (slice(None),) * axis + (slice(max(int(middle - half), 0), int(middle + half)),)
    part = nibabel.Nifti1Image(head.volume, head.affine).slicer[kept]
    return Head(np.asarray(part.dataobj), part.affine, head.matrix)


def lengthened(head: Head, rng: np.random.Generator) -> Head:
    """With 60 mm of air on every side, and the lowest slice drawn out into a neck of 200 mm."""
    axis, margin = abs(head.affine[2, :3]).argmax(), np.zeros((3, 2), int)
    margin[axis, int(head.affine[2, axis] < 0)] = 100
    volume = np.pad(np.pad(head.volume, margin, "edge"), 30)
    return Head(volume, head.affine @ nibabel.affines.from_matvec(np.eye(3), -30 - margin[:, 0]), head.matrix)


def inverted(head: Head, rng: np.random.Generator) -> Head:
    return head._replace(volume=head.volume.max() - head.volume)


def thickened(head: Head, rng: np.random.Generator) -> Head:
    """Three slices in one, in any plane."""
    axis, scale = rng.integers(3), np.eye(4)
    scale[axis, axis] = 3
    volume = ndimage.uniform_filter1d(head.volume, 3, axis).take(range(0, head.volume.shape[axis], 3), axis)
    return Head(volume, head.affine @ scale, head.matrix)


def stripped(head: Head, rng: np.random.Generator) -> Head:
    return head._replace(volume=head.volume * (at_places(template().depth > -1, head.places) > 0.5))


def shaded(head: Head, rng: np.random.Generator) -> Head:
    """A bias field that changes brightness about twofold across the brain."""
    places = head.places / 80
    return head._replace(
        volume=head.volume * np.exp(places @ rng.normal(0, 0.2, 3) + 0.2 * (places**2).sum(-1).clip(max=2))
    )


def _recoloured(head: Head, fluid: float, grey: float, white: float, outside: float) -> np.ndarray:
    """The person's own tissues, told apart by brightness, at other levels."""
    brain = at_places(template().depth > -1, head.places) > 0.5
    levels = np.quantile(head.volume[brain], (0.03, 0.4, 0.85))
    inside = np.interp(head.volume, levels, (fluid, grey, white))
    return np.where(brain, inside, outside * head.volume / levels[2]).astype(np.float32)


def like_t2(head: Head, rng: np.random.Generator) -> Head:
    return head._replace(volume=_recoloured(head, 1.0, 0.5, 0.35, 0.4))


def like_flair(head: Head, rng: np.random.Generator) -> Head:
    return head._replace(volume=_recoloured(head, 0.1, 0.6, 0.5, 0.6))


def like_pet(head: Head, rng: np.random.Generator) -> Head:
    """Grey matter four times as bright as white, with noise, at a resolution of 7 mm."""
    counts = rng.poisson(5 * _recoloured(head, 0.0, 1.0, 0.25, 0.1)).astype(np.float32)
    return head._replace(volume=ndimage.gaussian_filter(counts, 3 / np.linalg.norm(head.affine[:3, :3], axis=0)))


def all_at_once(head: Head, rng: np.random.Generator) -> Head:
    return shifted(cropped(turned(inverted(head, rng), rng), rng), rng)


CHANGES: tuple[Callable[[Head, np.random.Generator], Head], ...] = (
    turned, shifted, cropped, lengthened, inverted, thickened, stripped, shaded,
    like_t2, like_flair, like_pet, all_at_once,
)  # fmt: skip
