"""What a DICOM file says of each of its frames: classic, enhanced and nuclear medicine objects alike."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom

from latentjax.data.scans.dicom_codecs import PLUGINS
from latentjax.data.scans.files import naming
from latentjax.data.scans.stack import MASK, SURVEY, check_size
from latentjax.errors import InputError

KIND = "a DICOM image"
UNUSABLE_TYPES = {
    "LOCALIZER": SURVEY,
    "MOSAIC": "a mosaic of slices; convert it to NIfTI",
    "TOMO": "SPECT projections, not a reconstruction",
    "GATED TOMO": "SPECT projections, not a reconstruction",
}


class Acquisition(NamedTuple):
    """Frames belong to one stack only if all of this agrees. `unusable` says why it is left out."""

    identity: tuple[str, ...]
    name: str
    rows: int
    columns: int
    colour: bool
    unusable: str | None


@dataclass(frozen=True, slots=True)
class Frame:
    """One slice of a file. Geometry is in DICOM's axes: to the left, back and top.

    Attributes:
        number: The file's instance number.
        cosines: The directions along a row and down a column. None unless `position` is known too.
        pixel: Height and width of a pixel in millimetres.
        step: The stated distance between slices.
    """

    path: Path
    index: int
    number: int | None
    cosines: np.ndarray | None
    position: np.ndarray | None
    pixel: tuple[float, float] | None
    step: float | None
    slope: float
    intercept: float


def read_frames(path: Path, wants_ct: bool) -> list[tuple[Acquisition, Frame]]:
    """No frames for a DICOM file that is not an image, such as a report or a DICOMDIR."""
    with naming(path, KIND):
        header = pydicom.dcmread(path, stop_before_pixels=True)
        if "Rows" not in header or "BitsAllocated" not in header:
            if "Image Storage" in header.file_meta.MediaStorageSOPClassUID.name:
                raise EOFError
            return []
        count = int(header.get("NumberOfFrames") or 1)
        check_size(path, count, header.Rows, header.Columns)
        unusable = _unusable(header, wants_ct)
        syntax = header.file_meta.TransferSyntaxUID
        if not unusable and syntax not in PLUGINS:
            raise InputError(f"{path} is stored as {syntax.name}, which is not supported. Export it uncompressed.")
        return [_frame(path, header, index, count, unusable) for index in range(count)]


def _image_type(header: pydicom.Dataset) -> list[str]:
    value = header.get("ImageType") or []
    return [value] if isinstance(value, str) else list(value)


def _unusable(header: pydicom.Dataset, wants_ct: bool) -> str | None:
    kinds = _image_type(header)
    if header.get("BurnedInAnnotation") == "YES" or "SCREEN SAVE" in kinds:
        return "a screen capture or an image with text burnt in, which may name the patient"
    if header.get("Modality") == "SEG":
        return MASK
    if header.get("Modality") == "CT" and not wants_ct:
        return "a CT series among MRI or DaT scans"
    return next((UNUSABLE_TYPES[kind] for kind in kinds if kind in UNUSABLE_TYPES), None)


def _frame(
    path: Path, header: pydicom.Dataset, index: int, count: int, unusable: str | None
) -> tuple[Acquisition, Frame]:
    own = header.get("PerFrameFunctionalGroupsSequence")
    groups = [*([own[index]] if own else []), *(header.get("SharedFunctionalGroupsSequence") or [])]

    def value(sequence: str, keyword: str) -> Any:
        """From the frame's functional group, the shared one, or the top level."""
        holders = [*(group.get(sequence)[0] for group in groups if group.get(sequence)), header]
        return next((found for holder in holders if (found := holder.get(keyword)) not in (None, "")), None)

    pixel = value("PixelMeasuresSequence", "PixelSpacing")
    step = value("PixelMeasuresSequence", "SpacingBetweenSlices") or value("PixelMeasuresSequence", "SliceThickness")
    cosines = value("PlaneOrientationSequence", "ImageOrientationPatient")
    position = value("PlanePositionSequence", "ImagePositionPatient")
    reconstructed = any(kind.startswith("RECON") for kind in _image_type(header))
    if not own and (count > 1 or reconstructed):
        if header.get("Modality") == "NM" and {"STATIC", "DYNAMIC", "WHOLE BODY", "GATED"} & {*_image_type(header)}:
            step = None
        cosines, position = _stacked(header, index, step)
    placed = cosines is not None and position is not None and np.any(cosines)

    identity = (
        *(header.get(keyword) for keyword in ("SeriesInstanceUID", "SeriesNumber", "EchoNumbers")),
        *(_image_type(header), header.PhotometricInterpretation, header.BitsAllocated),
        value("MREchoSequence", "EffectiveEchoTime") or header.get("EchoTime"),
        value("MRImageFrameTypeSequence", "FrameType"),
        value("FrameContentSequence", "StackID"),
        # Only frames that carry their own position can continue in another file.
        path if count > 1 and not (own and placed) else None,
    )
    name = str(header.get("SeriesDescription") or header.get("ProtocolName") or "")
    colour = not header.PhotometricInterpretation.startswith("MONOCHROME")
    number = header.get("InstanceNumber")
    frame = Frame(
        path,
        index,
        number=None if number in (None, "") else int(number),
        cosines=np.array(cosines, float).reshape(2, 3) if placed else None,
        position=np.array(position, float).reshape(3) if placed else None,
        pixel=(float(pixel[0]), float(pixel[1])) if pixel and min(pixel) > 0 else None,
        step=abs(float(step)) if step else None,
        slope=float(value("PixelValueTransformationSequence", "RescaleSlope") or 1),
        intercept=float(value("PixelValueTransformationSequence", "RescaleIntercept") or 0),
    )
    return Acquisition(tuple(map(str, identity)), name, header.Rows, header.Columns, colour, unusable), frame


def _stacked(header: pydicom.Dataset, index: int, step: float | None) -> tuple[Any, Any]:
    """A SPECT volume places only its first slice. The sign of `step` says which way the others go."""
    holders = [*(header.get("DetectorInformationSequence") or [])[:1], header]
    cosines = next(filter(None, (holder.get("ImageOrientationPatient") for holder in holders)), None)
    if cosines is None or not step:
        return None, None
    if "SliceVector" in header and header["SliceVector"].VM > 1:
        index = header.SliceVector[index] - 1
    return cosines, np.cross(*np.array(cosines, float).reshape(2, 3)) * float(step) * index
