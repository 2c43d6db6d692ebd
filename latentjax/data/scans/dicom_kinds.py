"""What kind of image a DICOM header describes. dcm2niix and BIDS use the same keywords in their JSON files."""

from typing import Any

from latentjax.data.scans.descriptions import TRACERS, found_in
from latentjax.data.scans.stack import MASK, MOSAIC, PHASE, SURVEY, TRANSMISSION

PROJECTIONS = "SPECT projections, not a reconstruction"
UNUSABLE_TYPES = {
    "LOCALIZER": SURVEY,
    **dict.fromkeys(("MOSAIC", "GRID"), MOSAIC),
    **dict.fromkeys(("TOMO", "GATED TOMO"), PROJECTIONS),
    **dict.fromkeys(("TRANSMISSION", "MU MAP", "MU_MAP", "MRPET_UMAP3D"), TRANSMISSION),
    **dict.fromkeys(("P", "PHASE", "PHASE MAP", "I", "IMAGINARY"), PHASE),
}
_NO_AGENT = {"", "no", "none", "n", "n/a", "na", "0", "off", "anonymous", "anonymized", "removed"}


def image_types(header: Any) -> list[str]:
    """`header` is anything with `get`."""
    values = (header.get(keyword) or [] for keyword in ("ImageType", "FrameType", "ComplexImageComponent"))
    return [str(word).upper() for value in values for word in ([value] if isinstance(value, str) else value)]


def unusable_type(header: Any) -> str | None:
    types = image_types(header)
    if header.get("BurnedInAnnotation") == "YES" or "SCREEN SAVE" in types:
        return "a screen capture or an image with text burnt in, which may name the patient"
    if header.get("Modality") == "SEG":
        return MASK
    return next((UNUSABLE_TYPES[word] for word in types if word in UNUSABLE_TYPES), None)


def header_kinds(header: Any) -> tuple[str, ...]:
    """The words of `kinds.TRAITS` that it states."""
    device = str(header.get("Modality") or "").lower().replace("pet", "pt")
    kinds = [device] * (device in ("mr", "pt", "nm", "ct")) + ["real"] * bool({"R", "REAL"} & set(image_types(header)))
    agents = (header.get(keyword) or "" for keyword in ("ContrastBolusAgent", "ContrastBolusIngredient"))
    kinds += ["contrast"] * (
        device not in ("pt", "nm") and any(str(one).strip().lower() not in _NO_AGENT for one in agents)
    )
    tracer = " ".join(str(header.get(keyword) or "") for keyword in ("Radiopharmaceutical", "TracerName"))
    kinds += found_in(tracer, TRACERS)[:1] + [f"echo {header.get('EchoNumber')}"] * bool(header.get("EchoNumber"))
    return tuple(kinds)
