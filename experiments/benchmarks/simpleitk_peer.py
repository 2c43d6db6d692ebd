"""Affine registration to the same template with SimpleITK: the oracle and the peer of `latentjax.align`.

It gets our tricks: a start below the top of the head, at the usual size and at several turns, a mask of the brain,
few samples, and coarse levels first. Mutual information lets it take any contrast.
"""

import functools
from pathlib import Path

import nibabel
import numpy as np
import SimpleITK as sitk
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from latentjax.alignment.pictures import mosaics
from latentjax.alignment.template import CENTRE_MM, CORNER_MM, STEP_MM, USUAL_SIZE, blurred, coarse, refined, template

# With fewer starts it loses some turned heads.
TURNS = ((-5, 0, 0), (35, 0, 0), (15, 15, 0), (15, -15, 0))


def aligned_brain(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """A head's voxels every 4 mm and its mosaics, made as ours are but with no warp."""
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    image, brain = nibabel.Nifti1Image.from_filename(path), template().brain
    volume = image.get_fdata(dtype=np.float32)
    to_voxels = np.linalg.solve(image.affine, register(volume, image.affine)) @ from_matvec(
        STEP_MM * np.eye(3), CORNER_MM
    )
    grid = np.zeros((2, *brain.shape), np.float32)
    grid[0, brain], grid[1, brain] = (
        ndimage.map_coordinates(volume, apply_affine(to_voxels, np.argwhere(brain)).T, order=1),
        1,
    )
    sums, weights = coarse(grid, 2.0)
    bias = blurred(sums, 20.0) / (blurred(weights, 20.0) + 1e-9) + 1e-9
    even = (grid[0] / refined(bias))[brain]
    pixels = (even * 255 / np.quantile(even, 0.999)).clip(0, 255).astype(np.uint8)
    return (sums / (weights + 1e-9) / bias)[brain[::2, ::2, ::2]], mosaics(pixels)


def register(volume: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """The matrix from MNI mm to scanner mm."""
    moving, size = _image(volume, affine), np.diag([*USUAL_SIZE, 1])
    contrast = abs(volume[::2, ::2, ::2] - np.median(volume[:2, :2]))
    head = apply_affine(affine, 2 * np.argwhere(contrast > contrast.mean()))
    top, centre = head[:, 2].max(), CENTRE_MM * np.array(USUAL_SIZE)
    guess = np.array([*head[head[:, 2] > top - 120, :2].mean(axis=0), top - 80])
    starts = []
    for turn in TURNS:
        rigid = sitk.Euler3DTransform(centre.tolist())
        rigid.SetMatrix(Rotation.from_euler("xyz", turn, degrees=True).as_matrix().ravel().tolist())
        rigid.SetTranslation((guess - centre).tolist())
        starts.append((_optimise(moving, rigid, shrink=(3,), step=4.0, share=0.3), rigid))
    rigid = min(starts, key=lambda start: start[0])[1]
    full = sitk.AffineTransform(rigid.GetMatrix(), rigid.GetTranslation(), rigid.GetCenter())
    _optimise(moving, full, shrink=(2,), step=1.5, share=0.3)
    return from_matvec(np.reshape(full.GetMatrix(), (3, 3)), np.array(full.TransformPoint((0, 0, 0)))) @ size


def _optimise(
    moving: sitk.Image, transform: sitk.Transform, shrink: tuple[int, ...], step: float, share: float
) -> float:
    fixed, mask = _fixed()
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricFixedMask(mask)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(share, 1)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(step, 0.05, 100, relaxationFactor=0.7)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel(shrink)
    method.SetSmoothingSigmasPerLevel([float(factor) for factor in shrink])
    method.SetInitialTransform(transform, inPlace=True)
    method.Execute(fixed, moving)
    return method.GetMetricValue()


@functools.cache
def _fixed() -> tuple[sitk.Image, sitk.Image]:
    mni, affine = template(), np.diag([*USUAL_SIZE, 1]) @ from_matvec(STEP_MM * np.eye(3), CORNER_MM)
    return _image(mni.t1, affine), sitk.Cast(_image(mni.depth > -3, affine), sitk.sitkUInt8)


def _image(volume: np.ndarray, affine: np.ndarray) -> sitk.Image:
    """Both images keep NIfTI's axes. ITK needs only that they agree."""
    image, spacing = sitk.GetImageFromArray(volume.T.astype(np.float32)), np.linalg.norm(affine[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    return image
