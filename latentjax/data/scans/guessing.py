"""Guessing which level of a folder tree holds what. A guess that makes no sense is refused."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from latentjax.data.scans.descriptions import COMMON_MODALITIES, described_modality
from latentjax.data.scans.files import VOLUME_ENDING, is_document, modality_name, walk
from latentjax.data.scans.layouts import is_date
from latentjax.data.tables.labels import fold_label
from latentjax.errors import InputError

REMEDY = "State the pattern of the paths with --layout, as in '{label}/{subject}/{visit}/{modality}'."
MOST_VISITS, MANY = 30, 6
_VISIT = re.compile(
    r"(ses|session|visit|wave|timepoint|month|year|week|follow[-_ ]?up)[-_ ]?\d*|ses-.+|baseline|screening",
    re.IGNORECASE,
)
# These could name people too, so they count only where they recur.
_PERHAPS_VISIT = re.compile(r"bl|sc|pre|post|(v|m|y|tp|fu)[-_]?\d{0,3}|\d{1,3} ?(m|mo|y|yr)", re.IGNORECASE)
_ARCHIVE_IMAGE = re.compile(r"[IS]\d+")
_SUFFIX = r"(?:(?:^|[-_])(?P<modality>t1w?|t2w?|flair|mprage|mri|dat|datscan|spect|pet|ct))?"

Route = tuple[str, ...]


def guess_layout(
    root: Path, named: Collection[str], classes: Collection[str], in_table: Callable[[str], bool] | None
) -> list[re.Pattern[str]]:
    """As `parse_layout` gives. `named` are modalities, `classes` a model's, and `in_table` knows the subjects."""
    files = {
        folder.relative_to(root).parts: [file.name for file in own if not is_document(file)]
        for folder, own in walk(root)
    }
    routes = [route for route, names in files.items() if names and route]
    volumes = [
        (*route, VOLUME_ENDING.sub("", name))
        for route, names in files.items()
        for name in names
        if VOLUME_ENDING.search(name)
    ]
    if not routes and not volumes:
        raise InputError(
            f"{root} has no subfolders with files in them. Arrange the scans as <label>/<subject>/<modality>."
        )
    modality, routes = _modality_level(root, routes, named)
    visit, known = _visit_level(routes, modality), _known_level(routes + volumes, in_table)
    if modality is None and visit and visit - 1 != known and _are_descriptions(routes, visit - 1):
        modality = visit - 1
    if modality is None and (depth := _recurring_level(routes, visit)) is not None and (depth >= 2 or known == 0):
        modality = depth if known is None or known < depth else None
    roles = {at: role for at, role in ((modality, "modality"), (visit, "visit")) if at is not None}
    by_file = False
    if roles:
        subject = known if known is not None and known < min(roles) else min(roles) - 1
    else:
        routes, subject, by_file = _bare_subjects(root, routes, volumes, known)
    roles |= {subject: "subject"} if subject >= 0 else {}
    routes = [route for route in routes if len(route) > max(roles)]
    levels = [f"(?P<{roles[at]}>.+)" if at in roles else ".+" for at in range(max(roles) + 1)]
    if by_file:
        levels[subject] = rf"(?P<subject>.+?){_SUFFIX}{VOLUME_ENDING.pattern}"
    for at in range(subject):
        names = Counter(fold_label(name) for name, _ in {(route[at], route[subject]) for route in routes})
        if at == subject - 1 and (len(names) > 1 or set(names) & set(map(fold_label, classes))):
            if in_table is None:
                _check_labels(root, routes[0][: at + 1], names)
            levels[at] = "(?P<label>.+)"
        elif len(names) == 1:
            levels[at] = "|".join(map(re.escape, {route[at] for route in routes}))
        elif in_table is None:
            raise InputError(f"{root.joinpath(*routes[0])} lies too deep to tell label from subject. {REMEDY}")
    if (
        visit is not None
        and max(Counter(one[:visit] for one in {route[: visit + 1] for route in routes}).values()) > MOST_VISITS
    ):
        raise InputError(f"{root.joinpath(*routes[0][: visit + 1])} may be a subject or a visit. {REMEDY}")
    return [re.compile(level, re.IGNORECASE) for level in levels]


def _modality_level(root: Path, routes: list[Route], named: Collection[str]) -> tuple[int | None, list[Route]]:
    """How many folders lie above those with a modality's name, and the routes that show it.

    Depth alone cannot tell: `<subject>/<modality>/<series>` is as deep as `<label>/<subject>/<modality>`.
    """
    tests: list[tuple[Callable[[str], object], float]] = [
        (lambda name: modality_name(name) in named, 0.0),
        (lambda name: modality_name(name) in COMMON_MODALITIES or (len(name) > 4 and described_modality(name)), 0.5),
    ]
    for is_modality, share in tests:
        # One directly inside another is a series.
        depths = [
            {at for at, part in enumerate(route) if is_modality(part) and not (at and is_modality(route[at - 1]))}
            for route in routes
        ]
        if sum(map(bool, depths)) <= share * len(routes):
            continue
        found = set().union(*depths)
        # Higher up, a modality's name is a label or a wrapping folder: DAT is also a dementia.
        depth = min((depth for depth in found if depth >= 2), default=min(found))
        fitting = [route for route, at in zip(routes, depths, strict=True) if depth in at]
        below = {route[depth + 1] for route in fitting if len(route) > depth + 1 and not is_date(route[depth + 1])}
        others = [route for route in routes if route not in fitting and len(route) > depth + 1]
        if depth == 0 and (len(below) > MOST_VISITS or len(others) > len(fitting)):
            continue
        for route, at in zip(routes, depths, strict=True):
            if depth not in at and at & {depth - 1, depth + 1}:
                raise InputError(
                    f"{root.joinpath(*route)} and {root.joinpath(*fitting[0])} have their modalities at "
                    f"different depths. Arrange all the scans alike. {REMEDY}"
                )
        # A subject may have only modalities of other names.
        return depth, [
            route
            for route in routes
            if len(route) > depth and route[: max(depth - 2, 0)] in {one[: max(depth - 2, 0)] for one in fitting}
        ]
    return None, routes


def _visit_level(routes: list[Route], modality: int | None) -> int | None:
    """The first level, beside that of any modalities, of dates or of the usual names of visits."""
    for depth in (
        range(max(map(len, routes), default=0)) if modality is None else (modality - 1, modality + 1)[not modality :]
    ):
        folders = {route[: depth + 1] for route in routes if len(route) > depth}
        names = Counter(folder[-1] for folder in folders)
        # Eight digits may be a study's own number for a person, if there are many in one folder.
        few = len(folders) < MANY * len({folder[:-1] for folder in folders})
        sure = sum(
            count
            for name, count in names.items()
            if (is_date(name) and (few or not name.isdigit())) or _VISIT.fullmatch(name)
        )
        likely = sum(count for name, count in names.items() if _PERHAPS_VISIT.fullmatch(name))
        recurs = 2 * len(names) <= len(folders) and (modality is None or depth < modality)
        most = len(folders) >= 0.5 * len({route[:depth] for route in routes})
        # A lone folder at the top that is named by its date is that of the download.
        placed = (
            len(folders) > 1 or (modality is not None and depth >= modality - 1) or (depth > 0 and len(routes) == 1)
        )
        if depth != modality and most and placed and 2 * (sure + likely * bool(sure or recurs)) > len(folders):
            return depth
    return None


def _known_level(routes: list[Route], in_table: Callable[[str], bool] | None) -> int | None:
    """The level with most names that a table has as subjects."""
    counts = Counter(
        at for at, _ in {pair for route in routes for pair in enumerate(route)} if in_table and in_table(_)
    )
    return min(counts, key=lambda at: (-counts[at], at), default=None)


def _are_descriptions(routes: list[Route], depth: int) -> bool:
    """Whether this level is an archive's series descriptions, which have dates and then images' numbers below."""
    return depth > 0 and 2 * sum(
        len(route) > depth + 2 and bool(_ARCHIVE_IMAGE.fullmatch(route[depth + 2])) for route in routes
    ) > len(routes)


def _recurring_level(routes: list[Route], visit: int | None) -> int | None:
    """Subjects differ from each other, while modalities recur."""
    for depth in range(1, max(map(len, routes), default=0)):
        folders = {(*route[:depth], modality_name(route[depth])) for route in routes if len(route) > depth}
        names = {folder[-1] for folder in folders}
        if depth != visit and 2 * len(names) <= len(folders):
            return None if any(name.isdigit() for name in names) else depth
    return None


def _bare_subjects(
    root: Path, routes: list[Route], volumes: list[Route], known: int | None
) -> tuple[list[Route], int, bool]:
    """Where no level holds modalities or visits, a subject is a last folder or a file of one volume."""
    stems = [re.sub(f"{_SUFFIX}$", "", route[-1], flags=re.IGNORECASE) for route in volumes]
    own = {
        (*route[:-1], stem)
        for route, stem in zip(volumes, stems, strict=True)
        if re.search(r"\d", stem) or len(volumes) > 3 * len(routes)
    }
    names = {route[-1] for route in own}
    # Files are subjects if they differ from folder to folder, and outnumber the folders or are alone in being numbered.
    numbered = any(re.search(r"\d", route[-1]) for route in routes)
    by_file = len(names) >= max(len(routes) + numbered, 2) and 2 * len(names) > len(own)
    by_file = not routes or (by_file if known is None else any(len(route) == known + 1 for route in volumes))
    routes = sorted(own or volumes) if by_file else routes
    depths = {len(route) - 1 for route in routes} if known is None else {known}
    subjects = [
        route[min(depths)] for route in {route[: min(depths) + 1] for route in routes if len(route) > min(depths)}
    ]
    if len(depths) > 1 or (known is None and (len(set(subjects)) < len(subjects) or _share_stems(subjects))):
        raise InputError(f"Cannot tell which part of {root.joinpath(*routes[0])} names the subject. {REMEDY}")
    return routes, min(depths), by_file


def _share_stems(names: Sequence[str]) -> bool:
    """Whether names are those of several scans of each person, as `p1_a`, `p1_b`, `p2_a` and `p2_b` are."""
    parts = [
        match.groups() for name in names if (match := re.fullmatch(r"(.*?\d.*?)[-_ .]+(\D[^_]*|\d{1,2}|\d{8})", name))
    ]
    stems, ends = ({part[at] for part in parts} for at in (0, 1))
    return len(stems) < len(parts) and (len(stems) >= len(ends) or len(parts) <= 4 * len(stems))


def _check_labels(root: Path, example: Route, subjects: Counter[str]) -> None:
    """`subjects` are counted by label."""
    numbered = sum(bool(re.search(r"\d\d", name)) for name in subjects)
    if subjects.total() < 4 * len(subjects) and (len(subjects) > 6 or 2 * numbered > len(subjects) > 1):
        raise InputError(f"{root.joinpath(*example)} seems to be a person, where a label was expected. {REMEDY}")
