"""What the name of a series, a file or a folder says of its image."""

import re
from collections.abc import Collection, Mapping

from latentjax.data.scans.files import modality_name
from latentjax.data.scans.stack import MASK, PHASE, SURVEY, TRANSMISSION

# Folders of these names are modalities as they stand.
COMMON_MODALITIES = {"ct", "dti", "dwi", "flair", "pet", "spect", "swi", "t1", "t1w", "t2", "t2w"}
# What a scanner also records, and is used only if `--inputs` asks for it.
NOT_ANATOMY = ("dwi", "bold", "asl", "fieldmap")


def _words(patterns: Mapping[str, str]) -> dict[str, re.Pattern[str]]:
    """Each matches only where no letter touches it."""
    return {name: re.compile(rf"(?<![a-z])({pattern})(?![a-z])") for name, pattern in patterns.items()}


TRACERS = _words(
    {
        "ioflupane": r"[a-z]*dat ?scan|ioflupane?|fp[ -]?cit",
        "fdg": r"f?fdg|fluor[a-z]*[ -]?deoxyglucose|fludeoxyglucose",
        "av45": r"f?av[ -]?45(?!\d)|florbetapir|amyvid",
        "fbb": r"f?fbb|florbetaben|neuraceq",
        "flutemetamol": r"flutemetamol|vizamyl",
        "pib": r"c?pib|pittsburgh",
        "av1451": r"f?av[ -]?1451|flortaucipir|ftp",
        "mk6240": r"f?mk[ -]?6240",
        "av133": r"f?av[ -]?133|dtbz",
        "fdopa": r"f?fdopa|fluorodopa",
        "hmpao": r"hmpao|exametazime",
    }
)
# The first that matches counts, as a FLAIR is often called T2 as well.
WEIGHTINGS = _words(
    {
        "flair": r"flair|dark[ -]?fluid",
        "t2star": r"t2 ?(starw?|\*)|swi",
        "t1": r"(3d)?t1w?(?!\d)|mp2?[ -]?rage|mpr ?age|(ir[ -]?)?f?spgr|bravo",
        "t2": r"(3d|pd)?t2w?(?!\d)",
    }
)
_SEQUENCES = _words(
    {
        "fieldmap": r"field ?map(ping)?|b1[ -]?(map|calibration)|calibration",
        "dwi": r"dti|dwi|dmri|diffusion",
        "bold": r"(rs|fc)?f?fmri|fcmri|bold|resting",
        "asl": r"p?c?asl|perfusion",
    }
)
_MARKS = _words(
    {
        "contrast": r"(gd|gad[a-z]*)(?! ?\d)|(post|with)[ -]?(contrast|con|gd|gad)"
        r"|t1w? ?(ce?|gd|post)|ce-[a-z]+|c\+|\+ ?c",
        "plain": r"(pre|non|no|without|w/o|wo)[ -]?(contrast|con|gd|gad[a-z]*)",
        "real": r"real",
        "ct": r"(ld|ac)?ct(ac)?(?! ?\d\d)",
        "emission": r"pet|spect",
    }
)
UNWANTED = {
    SURVEY: re.compile(r"survey|scout|locali[sz]er|topogram|(?<![a-z])loc(?![a-z])"),
    MASK: re.compile(r"(?<![a-z])((brain|deface)?mask|(prob|[adp])?seg|segmentation|aparc|wmparc)s?(?![a-z])"),
    PHASE: re.compile(r"_ph(_|$)|(?<![a-z])(phase|imag(inary)?)$|part-(phase|imag)"),
    TRANSMISSION: re.compile(r"transmission|(?<![a-z])(m?u|attenuation)[ _-]?map"),
}
_ENTITIES = re.compile(r"(?:^|_)(?:(echo|inv|flip|mt|space|label)-([a-z0-9]+)|e(\d)(?=_|$))")


def found_in(text: str, patterns: Mapping[str, re.Pattern[str]]) -> list[str]:
    text = text.lower().replace("_", " ")
    return [name for name, pattern in patterns.items() if pattern.search(text)]


def kinds_named(name: str) -> list[str]:
    """The words of `kinds.TRAITS` that a name states."""
    marks, kinds = found_in(name, _MARKS), found_in(name, TRACERS)[:1] + found_in(name, WEIGHTINGS)[:1]
    kinds += [mark for mark in ("plain", "contrast") if mark in marks][:1] + ["real"] * ("real" in marks)
    for entity, value, echo in _ENTITIES.findall(name.lower()):
        kinds.append(f"{entity or 'echo'} {(value or echo).lstrip('0') or 0}")
    return kinds


def described_modality(description: str) -> str | None:
    """The modality of a series that a scanner or an archive has described, if that is clear."""
    kinds, tracers = kinds_named(description), found_in(description, TRACERS)
    if tracers:
        return {"ioflupane": "dat", "hmpao": "spect"}.get(tracers[0], f"pet_{tracers[0]}")
    if other := found_in(description, _SEQUENCES):
        return other[0]
    if "t1" in kinds:
        return "t1c" if "contrast" in kinds else "mri"
    # A PET that was corrected with a CT often has both in its name.
    is_ct = {"ct", "emission"} & set(found_in(description, _MARKS)) == {"ct"}
    return next(iter(found_in(description, WEIGHTINGS)), "ct" if is_ct else None)


def folder_modality(name: str, named: Collection[str], from_archive: bool) -> str:
    """A name that the user or the model has `named` stays as it is, and so does a common one that a person typed."""
    plain = modality_name(name)
    typed = plain in COMMON_MODALITIES or re.fullmatch(r"[a-z0-9]{1,5}", plain)
    return plain if plain in named or (typed and not from_archive) else described_modality(name) or plain
