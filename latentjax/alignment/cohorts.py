"""A cohort's volumes, aligned and checked. Each case is aligned alone, so none depends on who else is there."""

import functools
import hashlib
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from latentjax.alignment.brains import brain_record, measure_brain
from latentjax.alignment.pictures import mosaics
from latentjax.alignment.ratios import RATIOS
from latentjax.alignment.registration import USUAL_SIZE, Alignment, align
from latentjax.alignment.template import STEP_MM
from latentjax.config.reading import Reading
from latentjax.data.cohort import Case, Cohort, Series, Unaligned, Volume
from latentjax.data.scans.files import modality_name
from latentjax.data.scans.stack import nearest
from latentjax.runtime import hosts, machine
from latentjax.runtime.cache import Cache

# Raise this when the same volume comes to give another brain.
ALIGNMENT_VERSION = 1
# Real T1 heads score over 0.8, and simulated DaT scans over 0.65. Smooth noise and misplaced heads seldom reach 0.6.
LEAST_SCORE = 0.6
LEAST_COVERAGE = 0.6
# No head in a scanner is turned so far, or differs from the usual size by such a factor.
MOST_DEGREES, MOST_STRETCH = 75, 1.35
# A modality is aligned if that works for more than this share of its cases. Otherwise too many would go unanswered.
USUAL_SUCCESS = 0.7
NOT_A_VOLUME = "it is not a whole volume with a stated orientation"

log = logging.getLogger(__name__)


class Lead(NamedTuple):
    """The volume whose shape the others of a case follow: its key in the cache, and how to get its alignment."""

    key: str
    alignment: Callable[[], Alignment]


def align_where_possible(cohort: Cohort, reading: Reading) -> Cohort:
    """With each modality aligned if that works for most of the cases that have it. Labels play no part."""

    def mostly(name: str, good: Sequence[bool]) -> bool:
        return sum(good) > sum(name in case.scans for case in cohort.cases) * USUAL_SUCCESS

    volumes = [
        name
        for name in cohort.modalities
        if mostly(name, [any(one.volume for one in case.scans.get(name, ())) for case in cohort.cases])
    ]
    tried = align_cohort(cohort, volumes, reading)
    kept = [name for name in volumes if mostly(name, [name in case.scans for case in tried.cases])]
    for name in (name for name in volumes if name not in kept):
        log.warning("Too many %s volumes do not match the brain template, so all are read as slices, unaligned.", name)
    return tried if kept == volumes else align_cohort(cohort, kept, reading)


def align_cohort(cohort: Cohort, modalities: Collection[str], reading: Reading) -> Cohort:
    """With brains for the series of `modalities`. A series that fails is taken out, and its case says why."""
    if not modalities:
        return cohort
    striatal = striatal_among(modalities, reading)
    # The first that aligns gives the others their shape, so the one with the most anatomy comes first.
    order = sorted(
        modalities, key=lambda name: (name in striatal, "pet" in name, name != "mri", "t1" not in name, name)
    )
    one_case = functools.partial(_brains_of, Cache("brains", (ALIGNMENT_VERSION,), brain_record()), order)
    own = cohort.cases[hosts.own_share([1 + len(_volumes(case, order)) for case in cohort.cases])]
    with threadpool_limits(1, "blas"):
        found = hosts.gathered(list(machine.device_by_device("Aligning", one_case, own, min(machine.cores(), 8))))
    cases = (_with_brains(case, order, striatal, brains) for case, brains in zip(cohort.cases, found, strict=True))
    return replace(cohort, cases=tuple(cases))


def striatal_among(modalities: Collection[str], reading: Reading) -> tuple[str, ...]:
    return tuple(name for name in modalities if name in map(modality_name, reading.striatal))


def case_means(cases: Sequence[Case], modality: str, field: str) -> np.ndarray:
    """`[cases, size]`: a field of each case's brain, its mean if there are several, and NaN if there is none."""
    means = np.full((len(cases), *brain_record()[field].shape), np.nan, np.float32)
    for at, case in enumerate(cases):
        if brains := [one.brain[field] for one in case.scans.get(modality, ()) if one.brain is not None]:
            means[at] = np.mean(brains, axis=0, dtype=np.float32)
    return means


def ratio_columns(cases: Sequence[Case], modalities: Sequence[str]) -> dict[str, np.ndarray]:
    """By names such as `dat_putamen_left`."""
    return {
        f"{modality}_{name}": values
        for modality in modalities
        for name, values in zip(RATIOS, case_means(cases, modality, "ratios").T, strict=True)
    }


def fault_of(brain: np.ndarray) -> str | None:
    """Why a `brain_record` cannot be used, if it cannot."""
    if not brain["score"] >= LEAST_SCORE:
        return f"it does not match the brain template (score {brain['score']:.2f}, under {LEAST_SCORE})"
    if brain["coverage"] < LEAST_COVERAGE:
        return f"only {brain['coverage']:.0%} of the brain is in view"
    left, sizes, right = np.linalg.svd(brain["matrix"][:3, :3] / USUAL_SIZE)
    if abs(np.log(sizes)).max() > np.log(MOST_STRETCH):
        return "the head has no human size or shape, so the voxel sizes in its header may be wrong"
    if np.trace(left @ right) < 1 + 2 * np.cos(np.radians(MOST_DEGREES)):
        return "the head does not lie as its header says, so its left and right cannot be trusted"
    return None


def _volumes(case: Case, order: list[str]) -> list[Callable[[], Volume]]:
    return [series.volume for name in order for series in case.scans.get(name, ()) if series.volume]


def _brains_of(cache: Cache, order: list[str], case: Case) -> list[np.ndarray]:
    """As bytes, in which form hosts can exchange them."""
    brains, lead = [], None
    for volume in _volumes(case, order):
        brain, own = _brain(cache, _reduced(volume()), lead)
        lead = lead or (None if fault_of(brain) else own)
        brains.append(brain.reshape(1).view(np.uint8))
    return brains


def _with_brains(case: Case, order: list[str], striatal: Collection[str], brains: list[np.ndarray]) -> Case:
    scans, unaligned, records = dict(case.scans), [], (one.view(brain_record()).reshape(()) for one in brains)
    for modality in (name for name in order if name in scans):
        kept = []
        for series in scans.pop(modality):
            fault: str | None = NOT_A_VOLUME
            if series.volume:
                brain = next(records)
                fault, series = fault_of(brain), _as_series(series, brain, modality in striatal)
            if fault:
                unaligned.append(Unaligned(modality, series, fault))
            else:
                kept.append(series)
        scans |= {modality: tuple(kept)} if kept else {}
    return replace(case, scans=dict(sorted(scans.items())), unaligned=tuple(unaligned))


def _brain(cache: Cache, volume: Volume, lead: Lead | None) -> tuple[np.ndarray, Lead]:
    """The alignment itself is larger than the brain, so it is not cached, and is found again if a follower needs it."""
    digest = hashlib.sha256(volume.values.data).digest()
    key = hashlib.sha256(
        repr((digest, volume.values.shape, volume.affine.tobytes(), lead and lead.key)).encode()
    ).hexdigest()
    own = Lead(key, functools.cache(lambda: jax.device_get(align(*volume, lead.alignment() if lead else None))))
    if (cached := cache.get(key)) is not None:
        return cached.reshape(()), own
    brain = measure_brain(volume, own.alignment())
    brain["digest"] = int.from_bytes(digest[:8])
    cache.put(key, brain)
    return brain, own


def _reduced(volume: Volume) -> Volume:
    """Summed in blocks to about the template's voxels, so that a fine volume costs little more than its decoding."""
    values, affine = volume
    for axis in range(3):
        factor = max(nearest(STEP_MM / np.linalg.norm(affine[:3, axis])), 1)
        starts = np.arange(values.shape[axis] // factor) * factor
        values = functools.reduce(np.add, (values.take(starts + at, axis).astype(np.float32) for at in range(factor)))
        to_voxels = np.eye(4)
        to_voxels[axis, [axis, 3]] = factor, (factor - 1) / 2
        affine = affine @ to_voxels
    return Volume(np.ascontiguousarray(values), affine)


def _as_series(series: Series, brain: np.ndarray, striatal: bool) -> Series:
    def lower_putamen() -> float:
        return float(brain["ratios"][2:4].min())

    load = functools.partial(mosaics, brain["image"])
    return replace(series, load=load, binding_ratio=lower_putamen if striatal else None, volume=None, brain=brain)
