"""The gate between reading data and using it. Every command passes through here.

Each stop names a column, and `--trust` with that column overrules it.
"""

import dataclasses
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from latentjax.checks.duplicates import find_duplicate_rows, find_duplicate_scans
from latentjax.checks.leaks import find_leaks, sites_give_label_away
from latentjax.checks.record_numbers import find_record_numbers
from latentjax.checks.repeated_people import find_repeated_people, find_replicates
from latentjax.checks.score_profile import ScoreProfile, influence_of, numbers_of
from latentjax.checks.units import find_other_units
from latentjax.config.reading import SUBJECTS, Reading
from latentjax.data.cohort import Cohort, LeftOut
from latentjax.data.tables.cohorts import DEFAULT_NAMES
from latentjax.data.tables.spelling import fold_name
from latentjax.errors import InputError, name_some
from latentjax.features.examples import Examples, case_weights

NO_INPUT = "no usable input"


def screen_study(cohort: Cohort, reading: Reading) -> Cohort:
    """A cohort that is to be trained on, less what cannot serve, or `InputError` if its results would be false."""
    cohort = usable_part(cohort, reading)
    refuse_same_people(cohort, reading)
    refuse_leaks(cohort, reading)
    return cohort


def usable_part(cohort: Cohort, reading: Reading) -> Cohort:
    """Without the columns that are record numbers, and the cases that have no input."""
    named = columns_among(cohort, (*reading.trust, *reading.inputs))
    numbers = {name: why for name, why in find_record_numbers(cohort).items() if name not in named}
    if numbers and len(numbers) == cohort.scores.shape[1] and not cohort.modalities:
        name, why = next(iter(numbers.items()))
        raise InputError(f"There is no column to diagnose from: {name!r} is {why}. If it is a measure, pass --trust.")
    first_rows = [case.rows[0] for case in cohort.cases if numbers]
    moved = {name: cohort.scores[name].to_numpy()[first_rows] for name in numbers}
    cohort = dataclasses.replace(
        cohort,
        scores=cohort.scores.drop(columns=list(numbers)),
        other_columns=cohort.other_columns.assign(**moved),
        left_out=(
            *cohort.left_out,
            *(LeftOut(f"column {name}", f"{why}; --trust keeps it") for name, why in numbers.items()),
        ),
    )
    return without_blank_cases(cohort)


def without_blank_cases(cohort: Cohort, testing: bool = False) -> Cohort:
    """A case with no input could only be guessed at, and a network would learn from its being blank.

    In `testing`, a case whose scans could not be aligned or used stays, since that failure is the method's own.
    """
    kept = has_input(cohort) | [testing and bool(case.failures) for case in cohort.cases]
    if kept.all():
        return cohort
    if not kept.any():
        raise InputError("Nobody in the data has any input. Check the columns, and --inputs or --ignore.")
    accounted, left_out = set(cohort.subjects[kept]), list(cohort.left_out)
    for case in (case for case, has in zip(cohort.cases, kept, strict=True) if not has):
        what = f"subject {case.subject}" + (f", visit {case.visit}" if case.visit else "")
        left_out.append(
            LeftOut(what, "; ".join(case.failures) or NO_INPUT, None if case.subject in accounted else case.subject)
        )
        accounted.add(case.subject)
    return dataclasses.replace(cohort.keep(kept), left_out=tuple(left_out))


def has_input(cohort: Cohort) -> np.ndarray:
    measured = cohort.scores.notna().any(axis=1).to_numpy()
    return np.array([bool(case.scans) or measured[list(case.rows)].any() for case in cohort.cases])


def refuse_same_people(cohort: Cohort, reading: Reading, inputs: Collection[str] = ()) -> None:
    """Stops where one person counts as several subjects, by a column that names them or by copied scores."""
    pairs = [] if _trusts_subjects(reading) else find_duplicate_rows(cohort)
    # Among many copies any score seems to name people. Otherwise a column that does is the better advice.
    if len(pairs) < 0.05 * len(cohort.cases):
        refuse_repeated_people(cohort, reading, inputs)
    _refuse_duplicates(pairs, "scores")


def refuse_repeated_people(cohort: Cohort, reading: Reading, inputs: Collection[str] = ()) -> None:
    """`inputs` are a model's scores, which were screened when it was trained."""
    exempt = {fold_name(name) for name in (*reading.trust, *reading.categorical, *inputs)}
    subject = reading.subject if cohort.identified and SUBJECTS not in reading.trust else None
    names = [*cohort.scores, *cohort.other_columns, subject or ""]
    trusted = {name for name in names if fold_name(name) in exempt}
    if SUBJECTS not in reading.trust and (counter := find_replicates(cohort, trusted)):
        raise InputError(
            f"The column {counter!r} counts up and starts again, so each person seems to have several rows. Add a "
            f"column that names the person and pass it as --subject, or pass --trust {counter!r} if each row is "
            "another person."
        )
    if found := find_repeated_people(cohort, subject, trusted):
        column, harm = repr(found.column), "Taking them for different people would test on people seen in training."
        if found.example:
            raise InputError(
                f"The column {column} seems to name several recordings of each person, such as {found.example!r}. "
                f"{harm} Add a column that names the person and pass it as --subject, or pass --trust {column} if "
                "each is another person."
            )
        raise InputError(
            f"The column {column} seems to name people, and some have several rows. {harm} Pass --subject {column}, "
            "with --visit if labels change. If it does not name people, name it with --site, --ignore or --trust."
        )


def refuse_duplicate_scans(cohort: Cohort, examples: Examples, reading: Reading) -> None:
    if not _trusts_subjects(reading):
        _refuse_duplicates(find_duplicate_scans(cohort, examples), "scan")


def refuse_leaks(cohort: Cohort, reading: Reading) -> None:
    for message in leak_messages(cohort, reading):
        raise InputError(message)


def leak_messages(cohort: Cohort, reading: Reading) -> Iterator[str]:
    if leaks := dict(find_leaks(cohort, columns_among(cohort, (*reading.trust, *reading.inputs)))):
        (name, why), names = next(iter(leaks.items())), ",".join(list(leaks)[:20])
        also = f" So do {name_some(list(leaks)[1:])}." if len(leaks) > 1 else ""
        yield (
            f"The column {name!r} gives the label away: {why}.{also} Pass --ignore {names!r}, or --trust {names!r} "
            "for a measure that is taken of everyone, before the diagnosis and apart from it."
        )
    site = [reading.site] if reading.site else DEFAULT_NAMES["site"]
    if sites_give_label_away(cohort) and not set(map(fold_name, site)) & set(map(fold_name, reading.trust)):
        yield (
            "No site has more than one class, so the disease cannot be told from the site. Add people of another "
            "class from some site. To go on all the same, name the site's column with --trust."
        )


def refuse_other_units(
    cohort: Cohort, reading: Reading, profile: ScoreProfile, columns: Mapping[str, object], learning: bool
) -> None:
    """`profile` is of a model's `columns`. Data that it is `learning` from may lie further from what it knows."""
    names = [name for name, categories in columns.items() if categories is None]
    if not names:
        return
    numbers, trusted = numbers_of(cohort, columns), columns_among(cohort, reading.trust)
    # One clinic sees children and another the old.
    ages = columns_among(cohort, [reading.age] if reading.age else DEFAULT_NAMES["age"])
    tolerant = np.array([learning or name in ages for name in names])
    weights, influence = case_weights(cohort.row_subjects), influence_of(profile, columns)
    found = find_other_units(profile.ranges, numbers, weights, names, influence, tolerant)
    if wrong := {name: how for name, how in found if name not in trusted}:
        name, how = next(iter(wrong.items()))
        also = f" So do {name_some(list(wrong)[1:])}." if len(wrong) > 1 else ""
        raise InputError(
            f"The column {name!r} seems to be in other units than the model knows: {how}.{also} Convert the values, "
            f"or pass --trust {','.join(list(wrong)[:20])!r} if they are right."
        )


def _refuse_duplicates(pairs: list[tuple[str, str]], what: str) -> None:
    if pairs:
        more = f", as do {len(pairs) - 1} more pairs" if len(pairs) > 1 else ""
        raise InputError(
            f"Subjects {pairs[0][0]!r} and {pairs[0][1]!r} have the same {what}, or all but the same{more}. One person "
            "would count twice, and be both trained and tested on. Remove the copies, or give each person one name "
            f"(--subject). If these are different people, pass --trust {SUBJECTS}."
        )


def _trusts_subjects(reading: Reading) -> bool:
    return bool({SUBJECTS, fold_name(reading.subject or SUBJECTS)} & set(map(fold_name, reading.trust)))


def columns_among(cohort: Cohort, names: Collection[str]) -> set[str]:
    """The scores that go by `names`, in the cohort's spelling."""
    keys = set(map(fold_name, names))
    return {name for name in cohort.scores if fold_name(name) in keys}
