"""Generated head volumes, and DaT scans of any head. They exercise the software, and are no evidence of accuracy."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
import pandas as pd
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from latentjax.alignment.template import CORNER_MM, STEP_MM, striatum, template
from latentjax.data.phantom import NOTICE
from latentjax.data.scans.files import SYNTHETIC_MARK

# A clinical SPECT's voxel, and its blur as a standard deviation: a full width at half maximum of 11 mm.
SPECT_MM, SPECT_BLUR_MM = 3.9, 4.7
# Specific binding in a healthy striatum, before the blur spreads it.
HEALTHY_BINDING = 7.0


class Head(NamedTuple):
    """A T1 volume. `affine` maps its voxels to scanner mm, and `matrix` maps MNI mm to scanner mm."""

    volume: np.ndarray
    affine: np.ndarray
    matrix: np.ndarray

    @property
    def places(self) -> np.ndarray:
        """The MNI coordinates of each voxel."""
        voxels = np.moveaxis(np.indices(self.volume.shape), 0, -1)
        return apply_affine(np.linalg.solve(self.matrix, self.affine), voxels)


def at_places(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """An array on the template's grid, read at MNI `places`."""
    return ndimage.map_coordinates(values, np.moveaxis((places - CORNER_MM) / STEP_MM, -1, 0), np.float32, 1)


def motion(rng: np.random.Generator, degrees: float, mm: float) -> np.ndarray:
    """A rigid map, with these standard deviations about and along each axis."""
    return from_matvec(Rotation.from_rotvec(rng.normal(0, degrees, 3), degrees=True).as_matrix(), rng.normal(0, mm, 3))


def generate_head(rng: np.random.Generator, atrophy: float = 0.0) -> Head:
    """The template, bent and posed at random, in a skull. `atrophy` is the share of signal that the hippocampi lose."""
    mni, shape = template(), (64, 76, 64)
    matrix = motion(rng, 6, 4) @ np.diag([*rng.normal((0.92, 0.95, 0.84), 0.03), 1])
    head = Head(np.empty(shape), from_matvec(3 * np.eye(3), (-95, -130, -90)), matrix)
    places = head.places + np.stack([_smooth_noise(rng, shape, 5) for _ in range(3)], axis=-1) * 1.5
    brain = at_places(mni.t1, places) * (1 + 0.06 * _smooth_noise(rng, shape, 1.2))
    brain *= 1 - atrophy * np.exp(-((abs(places + np.array([0, 18, 17])) - (26, 0, 0)) ** 2).sum(axis=-1) / 72)
    scalp = at_places((mni.depth < -8) & (mni.depth > -16), places)
    volume = abs(brain + 0.8 * scalp + rng.normal(0, 0.02, shape))
    return head._replace(volume=(200 * volume).astype(np.float32))


def generate_dat(rng: np.random.Generator, head: Head, binding: Mapping[str, float]) -> Head:
    """A scan of `head` on another day. `binding` is the specific binding in each region of `striatum`."""
    places, spacing = head.places, np.linalg.norm(head.affine[:3, :3], axis=0)
    brain = at_places(template().brain, places)
    tissue = np.clip(head.volume / np.median(head.volume[brain > 0.5]), 0, 1)
    uptake = tissue * (0.6 + 0.4 * brain)
    uptake += at_places(np.sum([binding[name] * region for name, region in striatum().items()], axis=0), places)
    # The salivary glands take the tracer up too.
    uptake += rng.uniform(1, 5) * (((abs(places + np.array([0, 22, 66])) - (62, 0, 0)) ** 2).sum(axis=-1) < 13**2)
    moved, affine = motion(rng, 6, 10), from_matvec(SPECT_MM * np.eye(3), np.array([-123, -123, -92]))
    moved[:3, 3] -= apply_affine(moved @ head.matrix, (0, -18, 5)) - moved[:3, 3]
    # Half of the blur's variance comes before the counting noise and half after, as in a filtered reconstruction.
    blur = SPECT_BLUR_MM / 2**0.5
    uptake = ndimage.gaussian_filter(uptake, blur / spacing, mode="constant")
    uptake = ndimage.affine_transform(
        uptake, np.linalg.solve(moved @ head.affine, affine), output_shape=(64, 64, 48), order=1
    )
    counts = ndimage.gaussian_filter(rng.poisson(3 * uptake).astype(np.float32), blur / SPECT_MM)
    return Head(30 * counts, affine, moved @ head.matrix)


def draw_binding(rng: np.random.Generator, ill: bool) -> dict[str, float]:
    """Disease takes more from the putamen than from the caudate, and more from one side."""
    level, worse = HEALTHY_BINDING * rng.lognormal(0, 0.15), rng.choice(["left", "right"])
    loss = rng.uniform(0.15, 0.85) * ill
    return {
        name: level * (1 - loss * (1 if "putamen" in name else 0.6) * (1 if worse in name else 0.7))
        for name in striatum()
    }


def save_head(head: Head, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(head.volume.round().astype(np.int16), head.affine).to_filename(path)


def write_heads(folder: Path, per_class: int, seed: int) -> pd.DataFrame:
    """Writes `<label>/<subject>/<mri|dat>/scan.nii`, and returns each subject's label and planted binding."""
    folder.mkdir(parents=True)
    (folder / SYNTHETIC_MARK).write_text(NOTICE, encoding="utf-8")
    people = []
    for number, label in enumerate(["control", "patient"] * per_class, start=1):
        rng, subject, ill = np.random.default_rng((seed, number)), f"head{seed}-{number:03}", label == "patient"
        head, binding = generate_head(rng, rng.uniform(0.2, 0.4) * ill), draw_binding(rng, ill)
        save_head(head, folder / label / subject / "mri" / "scan.nii")
        save_head(generate_dat(rng, head, binding), folder / label / subject / "dat" / "scan.nii")
        people.append({"subject": subject, "label": label, **binding})
    return pd.DataFrame(people)


def _smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], width: float) -> np.ndarray:
    noise = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), width, mode="wrap")
    return noise / noise.std()
