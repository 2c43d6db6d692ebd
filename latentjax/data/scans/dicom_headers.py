"""What a DICOM file says of each of its frames: classic, enhanced and nuclear medicine objects alike."""

import datetime
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom import uid

from latentjax.data.scans.dicom_codecs import PLUGINS
from latentjax.data.scans.dicom_kinds import header_kinds, image_types, unusable_type
from latentjax.data.scans.files import naming
from latentjax.data.scans.stack import check_size
from latentjax.errors import InputError

KIND = "a DICOM image"
# Where GE says whether an image is the magnitude (0), the phase, the real or the imaginary part.
GE_PART, GE_PARTS = 0x0043102F, {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}


class Acquisition(NamedTuple):
    """Frames belong to one stack only if all of this agrees. `unusable` says why it is left out.

    `echo` has its time and its number, and `number` is the series'.
    """

    series: str
    identity: tuple[str, ...]
    echo: tuple[float, float]
    kinds: tuple[str, ...]
    number: str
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
        time: What orders the frames of one place. Its first entry numbers the volume, or is 0 if unknown.
        onward: For a reconstructed SPECT slice in a file of its own, the way to the next one.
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
    time: tuple[Any, ...]
    onward: np.ndarray | None
    date: datetime.date | None


def open_dicom(path: Path | str, pixels: bool) -> pydicom.Dataset:
    """Old archives leave out the preamble, and the statement of the encoding with it."""
    dataset = pydicom.dcmread(path, stop_before_pixels=not pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    return dataset


def read_frames(path: Path) -> list[tuple[Acquisition, Frame]]:
    """No frames for a DICOM file that is not an image, such as a report or a DICOMDIR."""
    with naming(path, KIND):
        header = open_dicom(path, pixels=False)
        if "Rows" not in header or "BitsAllocated" not in header:
            if "Image Storage" in (header.file_meta.get("MediaStorageSOPClassUID") or header.SOPClassUID).name:
                raise EOFError
            return []
        count = int(header.get("NumberOfFrames") or 1)
        check_size(path, count, header.Rows, header.Columns)
        frames, syntax = (
            [_frame(path, header, index, count) for index in range(count)],
            header.file_meta.TransferSyntaxUID,
        )
        if syntax not in PLUGINS and not all(acquisition.unusable for acquisition, _ in frames):
            raise InputError(f"{path} is stored as {syntax.name}, which is not supported. Export it uncompressed.")
        return frames


def _frame(path: Path, header: pydicom.Dataset, index: int, count: int) -> tuple[Acquisition, Frame]:
    own = header.get("PerFrameFunctionalGroupsSequence")
    groups = [*([own[index]] if own else []), *(header.get("SharedFunctionalGroupsSequence") or [])]

    def value(sequence: str, keyword: str) -> Any:
        """From the frame's functional group, the shared one, or the top level."""
        holders = [*(group.get(sequence)[0] for group in (*groups, header) if group.get(sequence)), header]
        return next((found for holder in holders if (found := holder.get(keyword)) not in (None, "")), None)

    pixel = value("PixelMeasuresSequence", "PixelSpacing")
    step = value("PixelMeasuresSequence", "SpacingBetweenSlices") or value("PixelMeasuresSequence", "SliceThickness")
    cosines = value("PlaneOrientationSequence", "ImageOrientationPatient")
    position = value("PlanePositionSequence", "ImagePositionPatient")
    types, onward, number = image_types(header), None, header.get("InstanceNumber")
    if not own and (count > 1 or any(kind.startswith("RECON") for kind in types)):
        if header.get("Modality") == "NM" and {"STATIC", "DYNAMIC", "WHOLE BODY", "GATED"} & {*types}:
            step = None
        stated = value("DetectorInformationSequence", "ImagePositionPatient") if position is None else position
        cosines, position = _stacked(header, index, step)
        if count == 1 and cosines is not None:
            onward, number = _stacked(header, 1, step)[1], number or header.get("SliceVector")
            position = position if stated is None else stated
    placed = cosines is not None and position is not None and np.any(cosines)

    ge = header.get(GE_PART) if str(header.get("Manufacturer") or "").startswith("GE") else None
    facts = {
        **{keyword: header.get(keyword) for keyword in ("Modality", "BurnedInAnnotation", "ContrastBolusAgent")},
        # The frames of a file with several parts each say which they are.
        "ImageType": types * (value("MRImageFrameTypeSequence", "ComplexImageComponent") is None or not groups),
        "FrameType": value("MRImageFrameTypeSequence", "FrameType"),
        "ComplexImageComponent": value("MRImageFrameTypeSequence", "ComplexImageComponent")
        or (ge and GE_PARTS.get(_first_number(ge.value))),
        "Radiopharmaceutical": value("RadiopharmaceuticalInformationSequence", "Radiopharmaceutical"),
        "TracerName": next(
            (
                code.get("CodeMeaning")
                for code in value("RadiopharmaceuticalInformationSequence", "RadiopharmaceuticalCodeSequence") or ()
            ),
            None,
        ),
    }
    identity = (
        *(image_types(facts), header.PhotometricInterpretation, header.BitsAllocated),
        value("FrameContentSequence", "StackID"),
        # Only frames that carry their own position can continue in another file.
        path if count > 1 and not (own and placed) else None,
    )
    echo = (
        float(value("MREchoSequence", "EffectiveEchoTime") or header.get("EchoTime") or 0),
        _first_number(header.get("EchoNumbers")),
    )
    # A mapping to real values is the rescaling of PET and SPECT frames that have no other.
    slope, intercept = (
        value("RealWorldValueMappingSequence", f"RealWorldValue{part}") for part in ("Slope", "Intercept")
    )
    if not slope:
        slope, intercept = (
            value("PixelValueTransformationSequence", f"Rescale{part}") for part in ("Slope", "Intercept")
        )
    date = None
    with suppress(ValueError):
        date = datetime.date.fromisoformat(str(next(filter(None, map(header.get, ("StudyDate", "SeriesDate"))), "")))
    volume = value("FrameContentSequence", "TemporalPositionIndex") or header.get("TemporalPositionIdentifier")
    clues = (
        value("MRDiffusionSequence", "DiffusionBValue"),
        *np.ravel(value("FrameContentSequence", "DimensionIndexValues") or 0).tolist(),
        *(header.get(keyword) for keyword in ("FrameReferenceTime", "ImageIndex", "AcquisitionNumber", "TriggerTime")),
    )
    clock = f"{header.get('AcquisitionDate') or ''}{header.get('AcquisitionTime') or ''}"
    frame = Frame(
        path,
        index,
        number=None if number in (None, "") else int(number),
        cosines=np.array(cosines, float).reshape(2, 3) if placed else None,
        position=np.array(position, float).reshape(3) if placed else None,
        pixel=(float(pixel[0]), float(pixel[1])) if pixel and min(pixel) > 0 else None,
        step=abs(float(step)) if step else None,
        slope=float(slope or 1),
        intercept=float(intercept or 0),
        time=(int(volume or 0), *map(_first_number, clues), clock),
        onward=onward,
        date=date,
    )
    return Acquisition(
        series=str(header.get("SeriesInstanceUID")),
        identity=tuple(map(str, identity)),
        echo=echo,
        kinds=header_kinds(facts),
        number=str(header.get("SeriesNumber") or ""),
        name=str(header.get("SeriesDescription") or header.get("ProtocolName") or ""),
        rows=header.Rows,
        columns=header.Columns,
        colour=not header.PhotometricInterpretation.startswith("MONOCHROME"),
        unusable=unusable_type(facts),
    ), frame


def _first_number(value: Any) -> Any:
    """Of a private element whose type is unknown, the first byte."""
    return float(np.ravel(list(value) if isinstance(value, bytes) else value)[0]) if value else 0.0


def _stacked(header: pydicom.Dataset, index: int, step: float | None) -> tuple[Any, Any]:
    """A SPECT volume places only its first slice. The sign of `step` says which way the others go."""
    holders = [*(header.get("DetectorInformationSequence") or [])[:1], header]
    cosines = next(filter(None, (holder.get("ImageOrientationPatient") for holder in holders)), None)
    if cosines is None or not step:
        return None, None
    if "SliceVector" in header and header["SliceVector"].VM > 1:
        index = header.SliceVector[index] - 1
    return cosines, np.cross(*np.array(cosines, float).reshape(2, 3)) * float(step) * index
