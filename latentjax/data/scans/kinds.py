"""One modality holds one kind of image: one tracer, one echo, one weighting, with contrast or without."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from latentjax.data.cohort import Case, Cohort, LeftOut, Series
from latentjax.data.scans.descriptions import TRACERS
from latentjax.data.scans.files import modality_name, natural_key
from latentjax.errors import InputError

ANY = "any"
# Each trait's words, the preferred first. Any other word starts with its trait, as in `echo 2`.
TRAITS = {
    "device": ("mr", "pt", "nm", "ct"),
    "part": ("magnitude", "real"),
    "weighting": ("t1", "flair", "t2", "t2star"),
    "contrast": ("plain", "contrast"),
    "tracer": tuple(TRACERS),
}
# What a series that says nothing is taken for, where another says that it is different.
UNMARKED = {"part": "magnitude", "contrast": "plain", "echo": "echo 1", "space": "space native"}
# With fewer of a modality's subjects than this left, the choice is the user's.
LEAST_COVERED = 0.9


def trait_of(kind: str) -> str:
    return next((trait for trait, kinds in TRAITS.items() if kind in kinds), kind.partition(" ")[0])


def stated(*sources: Iterable[str]) -> tuple[str, ...]:
    """A word for each trait, from the first source that has one."""
    return tuple({trait_of(kind): kind for source in reversed(sources) for kind in source}.values())


def is_emission(modality: str, striatal: Collection[str]) -> bool:
    return modality in map(modality_name, striatal) or any(word in modality for word in ("pet", "spect"))


def of_one_kind(cohort: Cohort, choices: Sequence[str], striatal: Collection[str], learning: bool) -> Cohort:
    """Without the series of other kinds. `choices` are written as `pet:fdg`, and the result's `kinds` are all of them.

    Unless the model is `learning` what the kinds are, each case is judged alone.
    """
    cases, left_out, kinds = list(cohort.cases), list(cohort.left_out), list(choices)
    for modality in cohort.modalities:
        split = (choice.lower().rpartition(":") for choice in choices)
        chosen = [kind.strip() for owner, _, kind in split if modality_name(owner) in (modality, "")]
        if ANY in chosen:
            continue
        words = {kind for case in cases for one in case.scans.get(modality, ()) for kind in one.kinds}
        for trait in sorted(set(map(trait_of, words)), key=lambda trait: ([*TRAITS, trait].index(trait), trait)):
            wanted = next((kind for kind in chosen if trait_of(kind) == trait), None)
            emission = is_emission(modality, striatal)
            for group in [range(len(cases))] if learning else ([at] for at in range(len(cases))):
                series = {at: cases[at].scans.get(modality, ()) for at in group}
                own = _words(trait, [one for some in series.values() for one in some])
                held = [(cases[at].subject, own[one]) for at, some in series.items() for one in some]
                if (kind := wanted or _choose(modality, trait, held, emission)) is None:
                    continue
                kinds += [f"{modality}:{kind}"] * (learning and not wanted)
                for at, some in series.items():
                    if others := [one for one in some if own[one] not in (kind, None)]:
                        why = f"its {modality} is {own[others[0]]}, and the kind in use is {kind}; see --kinds"
                        left_out += [LeftOut(f"{modality} of {cases[at].name} ({one.name})", why) for one in others]
                        cases[at] = _without(cases[at], modality, others, why)
    return replace(cohort, cases=tuple(cases), left_out=tuple(left_out), kinds=tuple(kinds))


def _words(trait: str, series: Sequence[Series]) -> dict[Series, str | None]:
    words = {one: next((kind for kind in one.kinds if trait_of(kind) == trait), None) for one in series}
    return {one: kind or UNMARKED.get(trait) for one, kind in words.items()} if any(words.values()) else words


def _choose(modality: str, trait: str, held: list[tuple[str, str | None]], emission: bool) -> str | None:
    """The preferred kind among those that nearly every subject has."""
    order = ("pt", "nm") * emission + (UNMARKED.get(trait), *TRAITS.get(trait, ()))
    found = sorted({kind for _, kind in held if kind}, key=lambda kind: ([*order, kind].index(kind), natural_key(kind)))
    subjects = len({subject for subject, _ in held})
    counts = {kind: len({subject for subject, own in held if own in (kind, None)}) for kind in found}
    common = [kind for kind in found if counts[kind] >= LEAST_COVERED * subjects]
    if found and (not common or (trait == "tracer" and len(common) > 1)):
        tally = Counter(kind for _, kind in set(held) if kind)
        raise InputError(
            f"{modality} holds several kinds of image: {', '.join(f'{kind} in {tally[kind]}' for kind in found)} of "
            f"{subjects} subjects. A model would learn that difference. Choose one, as with --kinds "
            f"'{modality}:{found[0]}', or pass --kinds {modality}:{ANY} if they are alike."
        )
    return common[0] if common else None


def _without(case: Case, modality: str, others: Sequence[Series], why: str) -> Case:
    kept = tuple(one for one in case.scans[modality] if one not in others)
    scans = {name: kept if name == modality else some for name, some in case.scans.items() if kept or name != modality}
    return replace(case, scans=scans, faults=(*case.faults, why) if not kept else case.faults)
