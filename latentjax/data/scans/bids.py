"""BIDS folders: each session is a visit, and each file's suffix is its modality."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from latentjax.config.reading import Reading
from latentjax.data.cohort import Case, LeftOut
from latentjax.data.scans.bids_tables import USUAL_COLUMNS, Facts
from latentjax.data.scans.files import children, loose, modality_name, walk, wrappers
from latentjax.data.scans.layouts import Entry, Source, date_of
from latentjax.data.tables.labels import fold_label, fold_sex
from latentjax.data.tables.numbers import to_number
from latentjax.errors import InputError, name_some

DEFAULT_TYPES = ("anat", "pet", "spect")
OTHER_TYPES = ("dwi", "fmap", "func", "perf")


def bids_root(root: Path) -> Path | None:
    """The BIDS data set or single BIDS subject at `root`, inside any wrapping folders."""
    for folder in wrappers(root):
        if any(_is_subject(subject) for subject in _subjects(folder)):
            return folder
        if _named(folder, "sub-"):
            break
        if (derivatives := folder if folder.resolve().name == "derivatives" else folder / "derivatives").is_dir():
            pipelines = [one for one in children(derivatives)[0] if any(map(_is_subject, _named(one, "sub-")))]
            if len(pipelines) > 1:
                raise InputError(
                    f"{derivatives} holds several. Give one as --data: {name_some([one.name for one in pipelines])}."
                )
            if pipelines:
                return pipelines[0]
    return None


def bids_entries(root: Path, reading: Reading, optional: bool) -> tuple[list[Entry], list[LeftOut]]:
    """A case for each session."""
    subjects = {folder.resolve().name if folder == root else folder.name: folder for folder in _subjects(root)}
    left_out = []
    if root not in subjects.values():
        folders, files = children(root)
        others = [other for other in folders if other not in subjects.values() and other.name != "phenotype"]
        left_out += [LeftOut(str(other), "not a BIDS subject") for other in others]
        left_out += loose(root, [file for file in files if file.suffix != ".tsv"], "not a scan")
    # A pipeline seldom copies the tables of the data set that it lies in.
    above = [
        parent.parent for parent in (root.absolute(), *root.absolute().parents[:2]) if parent.name == "derivatives"
    ]
    top = above[0] if above and not (root / "participants.tsv").exists() else root
    facts, entries = (
        Facts(top, {name: top / name if top != root else one for name, one in subjects.items()}, reading, optional),
        [],
    )
    for subject, folder in subjects.items():
        sessions = _named(folder, "ses-")
        if sessions:
            left_out += [
                LeftOut(str(other), "outside every session") for other in children(folder)[0] if other not in sessions
            ]
        for session in sessions or [folder]:
            visit, found = session.name if sessions else None, list(_sources(session, reading))
            left_out += [item for item in found if isinstance(item, LeftOut)]
            sources = [Source(file, _modality(file)) for file in found if isinstance(file, Path)]
            case = _case(subject, visit, facts.of(subject, visit), left_out)
            entries.append(Entry(replace(case, date=date_of(visit or "")), session, sources))
    absent = sorted(facts.subjects - set(subjects))
    return entries, left_out + [
        LeftOut(f"{top / 'participants.tsv'} ({name})", "no usable scan", name) for name in absent
    ]


def _named(folder: Path, prefix: str) -> list[Path]:
    return [child for child in children(folder)[0] if child.name.startswith(prefix)]


def _subjects(folder: Path) -> list[Path]:
    return _named(folder, "sub-") or [folder] * folder.resolve().name.startswith("sub-")


def _is_subject(folder: Path) -> bool:
    return any(
        inner.name in DEFAULT_TYPES + OTHER_TYPES and any(map(_is_volume, files)) for inner, files in walk(folder)
    )


def _is_volume(file: Path) -> bool:
    return file.name.startswith("sub-") and file.name.endswith((".nii", ".nii.gz"))


def _modality(file: Path) -> str:
    suffix = file.name.rpartition("_")[2].partition(".")[0].lower()
    return "mri" if suffix == "t1w" else suffix


def _sources(session: Path, reading: Reading) -> Iterator[Path | LeftOut]:
    asked = set(map(modality_name, (*reading.inputs, *reading.ignore)))
    for folder, files in walk(session):
        volumes = [file for file in files if _is_volume(file)]
        others = [file for file in files if file not in volumes and file.suffix not in (".json", ".tsv")]
        yield from loose(folder, others, "not a BIDS volume")
        for file in volumes:
            if folder.name in DEFAULT_TYPES or _modality(file) in asked:
                yield file
            else:
                yield LeftOut(str(file), "neither anatomical nor PET nor SPECT, and not named by --inputs")


def _case(subject: str, visit: str | None, facts: dict[str, str], left_out: list[LeftOut]) -> Case:
    age = None
    if "age" in facts:
        try:
            # BIDS has long written ages above 88 as 89+.
            age = float(facts["age"].removesuffix("+"))
        except ValueError:
            left_out.append(LeftOut(f"age {facts['age']!r} of {subject}", "an age that is not a number"))
    sex = fold_sex(facts["sex"]) if "sex" in facts else None
    numbers = {name: (to_number(text), text) for name, text in facts.items() if name not in USUAL_COLUMNS}
    further = {name: fold_label(text) if number is None else number for name, (number, text) in numbers.items()}
    return Case(subject, facts.get("label"), visit, site=facts.get("site"), sex=sex, age=age, facts=further)
