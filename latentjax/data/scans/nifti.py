"""NIfTI volumes."""

import gzip
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from latentjax.data.cohort import LeftOut
from latentjax.data.scans.files import naming
from latentjax.data.scans.orientation import oriented
from latentjax.data.scans.stack import LATER_VOLUMES, Stack, check_size

KIND = "a NIfTI volume"
MILLIMETRES = {"meter": 1000.0, "micron": 0.001}


def nifti_stacks(path: Path) -> Iterator[Stack | LeftOut]:
    """The first volume of a file."""
    with naming(path, KIND):
        image: Any = nibabel.load(path)
        header, image_type = image.header, type(image)
        first, second, third = (*image.shape, 1, 1)[:3]
        check_size(path, third, second, first)
        if header.get_data_dtype().kind not in "iuf":
            yield LeftOut(str(path), "a volume of colour or complex values")
            return
        if math.prod(image.shape[3:]) > 1:
            yield LeftOut(str(path), LATER_VOLUMES)
        name = re.sub(r"(?i)^sub-[^_]+_(ses-[^_]+_)?|\.nii(\.gz)?$", "", path.name)
        unit = MILLIMETRES.get(header.get_xyzt_units()[0], 1.0)

        def read() -> np.ndarray:
            return _first_volume(path, image_type).reshape(first, second, third).T[..., None]

        if header["sform_code"] or header["qform_code"]:
            yield oriented(
                name, path, (third, second, first), np.diag([unit, unit, unit, 1]) @ image.affine[:, [2, 1, 0, 3]], read
            )
        else:
            width, height, step = (unit * header["pixdim"][1:4]).tolist()
            yield Stack(name, path, (third, second, first), read, (height, width), step)


def _first_volume(path: Path, image_type: Any) -> np.ndarray:
    with naming(path, KIND), gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        voxels = image_type.from_stream(stream).dataobj
        values = voxels[(slice(None),) * min(voxels.ndim, 3) + (0,) * (voxels.ndim - 3)]
        # Only at its end does gzip compare the checksum.
        if stream.seek(0, 2) < voxels.offset + math.prod(voxels.shape) * voxels.dtype.itemsize:
            raise EOFError
        return np.array(values)
