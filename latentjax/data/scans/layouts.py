"""Which level of a folder tree holds the labels, the subjects and the modalities."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from latentjax.config.reading import Reading
from latentjax.data.cohort import Case, LeftOut
from latentjax.data.scans.files import children, loose, modality_name, walk
from latentjax.errors import InputError

EXPECTED = "<label>/<subject>/<modality>/..., or <subject>/<modality>/... for prediction"
COMMON_MODALITIES = {"ct", "dti", "dwi", "flair", "pet", "spect", "swi", "t1", "t1w", "t2", "t2w"}
OUTSIDE = "not inside a modality folder"

Route = tuple[str, ...]


@dataclass(frozen=True)
class Entry:
    """A case before its scans are read. `sources` holds the modality of each folder or file."""

    case: Case
    folder: Path
    sources: dict[Path, str]


def folder_entries(root: Path, reading: Reading) -> tuple[Path, list[Entry], list[LeftOut]]:
    """The folder inside any wrapping ones, the subjects in it, and what lies outside the layout."""
    routes = [folder.relative_to(root).parts for folder, files in walk(root) if files and folder != root]
    if not routes:
        raise InputError(f"{root} has no subfolders with files in them. Arrange the scans as {EXPECTED}.")
    depth, fitting = _modality_depth(root, routes, reading)
    wrappers = sorted({route[: max(depth - 2, 0)] for route in fitting})
    if len(wrappers) > 1:
        raise InputError(
            f"{root.joinpath(*fitting[0][: depth + 1])} lies too deep to tell label from subject. Point "
            f"--data at one subfolder, or arrange the scans as {EXPECTED}. For visits, use BIDS or a table."
        )
    left_out = []
    level = [root]
    for step in range(depth):
        below = []
        for folder in level:
            folders, files = children(folder)
            inside = [child for child in folders if step >= depth - 2 or child.name == wrappers[0][step]]
            below += inside
            left_out += [LeftOut(str(child), OUTSIDE) for child in folders if child not in inside]
            left_out += loose(folder, files, OUTSIDE)
        level = below
    entries = []
    for folder in level:
        folders, files = children(folder)
        left_out += loose(folder, files, OUTSIDE)
        subject = folder.name if depth else root.resolve().name
        case = Case(subject.strip(), label=folder.parent.name.strip() if depth >= 2 else None)
        entries.append(Entry(case, folder, {child: modality_name(child.name) for child in folders}))
    return root.joinpath(*wrappers[0]), entries, left_out


def _modality_depth(root: Path, routes: list[Route], reading: Reading) -> tuple[int, list[Route]]:
    """How many folders lie above a modality's, and the routes that show it.

    Depth alone cannot tell: `<subject>/<modality>/<series>` is as deep as `<label>/<subject>/<modality>`.
    """
    flagged = (*reading.inputs, *reading.ignore, *reading.triplets, *reading.striatal)
    named = {"mri", *map(modality_name, flagged)}
    folded = [tuple(map(modality_name, route)) for route in routes]
    for names, share in ((named, 0.0), (COMMON_MODALITIES, 0.5)):
        depths = [_depths(route, names) for route in folded]
        if sum(map(bool, depths)) <= share * len(routes):
            continue
        found = set().union(*depths)
        # Higher up, a modality's name is a label or a wrapping folder: DAT is also a dementia.
        depth = min((depth for depth in found if depth >= 2), default=min(found))
        fitting = [route for route, at in zip(routes, depths, strict=True) if depth in at]
        for route, at in zip(routes, depths, strict=True):
            if depth not in at and at & {depth - 1, depth + 1}:
                raise InputError(
                    f"{root.joinpath(*route)} and {root.joinpath(*fitting[0])} have their modalities at "
                    f"different depths. Arrange all the scans as {EXPECTED}."
                )
        return depth, fitting
    # Unknown names: subjects differ from each other, while modalities recur.
    for depth in range(1, max(map(len, routes))):
        fitting = [route for route in routes if len(route) > depth]
        folders = {route[: depth + 1] for route in folded if len(route) > depth}
        if 2 * len({folder[-1] for folder in folders}) <= len(folders):
            if depth >= 2:
                return depth, fitting
            break
    raise InputError(
        f"Cannot tell which folder in {root.joinpath(*routes[0])} is the modality. Arrange the scans as "
        f"{EXPECTED}, and name the modality folders with --inputs."
    )


def _depths(route: Route, names: Collection[str]) -> set[int]:
    """Where `route` has one of `names`. One directly inside another is a series."""
    return {at for at, part in enumerate(route) if part in names and (at == 0 or route[at - 1] not in names)}
