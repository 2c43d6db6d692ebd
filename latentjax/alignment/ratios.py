"""Specific binding ratios of an aligned DaT scan."""

import functools

import numpy as np

from latentjax.alignment.template import striatum, template

RATIOS = ("caudate_left", "caudate_right", "putamen_left", "putamen_right", "caudate_asymmetry", "putamen_asymmetry")


def striatal_ratios(uptake: np.ndarray) -> np.ndarray:
    """`RATIOS`, from the voxels of `Template.brain`. They are NaN where a region is not in view.

    A ratio is a region's mean over the occipital lobes', less 1. An asymmetry is the difference of left and right
    over their mean, without its sign, since disease may begin on either side.
    """
    *regions, reference = (np.ma.masked_invalid(uptake[mask]) for mask in _masks())
    if any(one.count() < 0.5 * one.size for one in (*regions, reference)) or reference.mean() <= 0:
        return np.full(len(RATIOS), np.nan)
    ratios = np.array([region.mean() / reference.mean() - 1 for region in regions])
    left, right = ratios[::2], ratios[1::2]
    return np.concatenate([ratios, 2 * abs(left - right) / (abs(left) + abs(right) + 1e-9)])


@functools.cache
def _masks() -> list[np.ndarray]:
    """The reference keeps clear of the brain's surface, where the blur of a SPECT scan mixes in the skull."""
    mni = template()
    occipital = (mni.places[..., 1] < -72) & (mni.places[..., 2] > -6) & (mni.places[..., 2] < 30) & (mni.depth > 8)
    return [mask[mni.brain] for mask in (*(striatum()[name] for name in RATIOS[:4]), occipital)]
