"""Volumes that nibabel reads: NIfTI, in one file or as a pair, Analyze and FreeSurfer's MGH."""

import datetime
import gzip
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from latentjax.data.cohort import LeftOut
from latentjax.data.scans.dicom_kinds import header_kinds, unusable_type
from latentjax.data.scans.files import VOLUME_ENDING, naming
from latentjax.data.scans.orientation import oriented
from latentjax.data.scans.stack import Stack, check_size, late_frames

KIND = "a NIfTI volume"
# By the code of the unit, which is the low three bits of `xyzt_units`.
MILLIMETRES = {1: 1000.0, 3: 0.001}
# A file is looked at whole if it is this small, or packs to fewer bytes a voxel than a real image can.
FEW_VOXELS, PACKED = 2**18, 0.1


def nifti_stacks(path: Path) -> Iterator[Stack | LeftOut]:
    """The first volume of a file, with what any JSON file of the same name says of it."""
    stem, facts = VOLUME_ENDING.sub("", path.name), {}
    if (sidecar := path.with_name(f"{stem}.json")).is_file():
        with naming(sidecar, "JSON"):
            facts = dict(json.loads(sidecar.read_bytes()))
    with naming(path, KIND):
        image: Any = nibabel.load(path)
        header, (first, second, third) = image.header, map(int, (*image.shape, 1, 1)[:3])
        check_size(path, third, second, first)
        grey = header.get_data_dtype().kind in "iuf"
        if why := unusable_type(facts) if grey else "a volume of colour or complex values":
            yield LeftOut(str(path), why)
            return
        name, shape = re.sub(r"(?i)^sub-[^_]+_(ses-[^_]+_)?", "", stem), (third, second, first)
        is_nifti, volumes = isinstance(header, nibabel.Nifti1Header), int(math.prod(image.shape[3:]))
        unit = MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0) if is_nifti else 1.0
        # Analyze does not say which side is the left.
        placed = bool(header["sform_code"] or header["qform_code"]) if is_nifti else isinstance(image, nibabel.MGHImage)

        def stack_of(frames: range) -> Stack:
            def read() -> np.ndarray:
                return _mean_volume(path, type(image), frames).reshape(first, second, third).T[..., None]

            if placed:
                return oriented(name, path, shape, np.diag([unit, unit, unit, 1]) @ image.affine[:, [2, 1, 0, 3]], read)
            width, height, step = (unit * header["pixdim"][1:4]).tolist()
            return Stack(name, path, shape, read, (height, width), step)

        def sample() -> np.ndarray:
            """Of a packed file, only the start can be had cheaply."""
            packed, size = path.name.lower().endswith("z"), math.prod(shape)
            whole = size < FEW_VOXELS or (packed and path.stat().st_size < PACKED * size * volumes)
            start = 0 if packed else third // 2
            planes = np.s_[:] if whole else np.s_[start : start + 2]
            with naming(path, KIND):
                values = image.dataobj[(np.s_[:], np.s_[:], planes, *[-1] * len(image.shape))[: len(image.shape)]]
            # Such a file often starts with blank slices, and its size has shown that the rest are not.
            return np.reshape(values, (first, second, -1)).T[: None if whole or not packed or np.any(values) else 0]

        date = None
        with suppress(ValueError, TypeError):
            date = datetime.date.fromisoformat(facts.get("AcquisitionDateTime", "")[:10])
        late = stack_of(late_frames(volumes)) if volumes > 1 else None
        yield replace(stack_of(range(1)), sample=sample, late=late, kinds=header_kinds(facts), date=date)


def _mean_volume(path: Path, image_type: Any, frames: range) -> np.ndarray:
    def mean(voxels: Any) -> np.ndarray:
        each = (
            voxels[(..., *np.unravel_index(at, voxels.shape[3:], "F"))] if voxels.ndim > 3 else voxels[...]
            for at in frames
        )
        return (
            np.array(next(each))
            if len(frames) == 1
            else np.asarray(sum(one.astype(np.float32) for one in each)) / len(frames)
        )

    with naming(path, KIND):
        if len(image_type.files_types) > 1:
            return mean(image_type.from_filename(path).dataobj)
        with gzip.open(path) if path.name.lower().endswith("z") else path.open("rb") as stream:
            values = mean(voxels := image_type.from_stream(stream).dataobj)
            # Only at its end does gzip compare the checksum.
            if stream.seek(0, 2) < voxels.offset + math.prod(map(int, voxels.shape)) * voxels.dtype.itemsize:
                raise EOFError
            return values
