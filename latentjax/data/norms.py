"""Scores as standard deviations from the norm, by a table of norms or by a reference group."""

from pathlib import Path

import numpy as np
import pandas as pd

from latentjax.config.reading import Reading
from latentjax.config.subtypes import SubtypeRule
from latentjax.data.tables.cohorts import DEFAULT_NAMES, read_subjects
from latentjax.data.tables.features import categories
from latentjax.data.tables.files import open_table
from latentjax.data.tables.labels import fold_label
from latentjax.data.tables.spelling import fold_name, respell
from latentjax.data.tables.table import Table, listed
from latentjax.errors import InputError

MIN_REFERENCE = 20
_COVARIATES = {"age": DEFAULT_NAMES["age"], "education": ("education", "years_of_education")}
_BANDS = tuple(f"{name}_{end}" for name in _COVARIATES for end in ("min", "max"))


def open_list(
    source: Path | pd.DataFrame, reading: Reading, required: tuple[str, ...], optional: tuple[str, ...]
) -> Table:
    """Opens a table about tests. A column or row that went unread could change labels, so it is an error."""
    table = open_table(source, Reading(encoding=reading.encoding, decimal=reading.decimal))
    for name in required:
        column = table.require(name, f"among the required {listed(required)}")
        if (empty := table.cells[column].isna()).any():
            raise InputError(f"{table.place(column, empty)} is empty. Fill it in.")
    known = (*required, *optional, "notes")
    if unknown := [name for name in table.cells if fold_name(name) not in known]:
        raise InputError(f"{table.name}: the columns {listed(unknown)} mean nothing here. Use {listed(known)}.")
    for item in table.left_out:
        raise InputError(f"{table.name}, {item.what} reads as {item.why}. Complete, move up or remove it.")
    return table


def z_from_norms(
    table: Table, scores: pd.DataFrame, source: Path | pd.DataFrame, rule: SubtypeRule, reading: Reading
) -> pd.DataFrame:
    """Standardises each score by the row of norms that covers the person. NaN where none does."""
    norms = open_list(source, reading, ("test", "mean", "sd"), (*_BANDS, "sex"))
    test, mean, sd = (norms.require(name, "") for name in ("test", "mean", "sd"))
    means, sds = norms.numbers(mean), norms.numbers(sd)
    for column, wrong in ((mean, means.isna()), (sd, ~(sds > 0))):
        if wrong.any():
            raise InputError(f"{norms.place(column, wrong)} cannot be the {column} of a test. Correct it.")
    covers = _coverage(table, norms, rule, reading)
    tests = respell(norms.cells[test], fold_name)
    z = {}
    for name, values in scores.items():
        own = (tests == fold_name(name)).to_numpy()
        if not own.any():
            raise InputError(f"{norms.name} has no norms for the test {name!r}. Add them.")
        matches = covers[:, own]
        if (twice := matches.sum(axis=1) > 1).any():
            first, second, *_ = tests.index[own][matches[twice.argmax()]]
            raise InputError(
                f"{norms.name}, rows {first} and {second} both give norms for {name!r} to row "
                f"{scores.index[twice.argmax()]} of the scores. Bands include both ends: write 70-74, 75-79."
            )
        row = np.flatnonzero(own)[matches.argmax(axis=1)]
        z[name] = ((values - means.to_numpy()[row]) / sds.to_numpy()[row]).where(matches.any(axis=1))
    return pd.DataFrame(z)


def z_from_reference(table: Table, scores: pd.DataFrame, rule: SubtypeRule, reading: Reading) -> pd.DataFrame:
    """Standardises each score by its linear regression on `rule.adjust` within the reference group."""
    if not set(rule.adjust) <= set(_COVARIATES):
        raise InputError(f"--adjust is {listed(rule.adjust)}. Give age, education or both.")
    covariates = [_covariate(table, name, rule, reading, "or take it out of --adjust") for name in rule.adjust]
    design = np.column_stack([np.ones(len(scores)), *covariates])
    usable = _reference_rows(table, rule.reference or "") & np.isfinite(design).all(axis=1)
    people = read_subjects(table, table.role("subject", reading.subject))
    z = {}
    for name, values in scores.items():
        rows = (usable & values.notna()).to_numpy()
        count = people[rows].nunique()
        if count < MIN_REFERENCE:
            raise InputError(
                f"{table.name}: only {count} people in the reference group have "
                f"{listed([name, *rule.adjust])}, and norms need {MIN_REFERENCE}. "
                "Widen --reference, or pass --norms."
            )
        # Each person counts once, however many visits they made.
        weights = 1 / people[rows].map(people[rows].value_counts()).to_numpy(float)
        root = np.sqrt(weights)
        slopes, _, rank, _ = np.linalg.lstsq(design[rows] * root[:, None], values[rows].to_numpy() * root)
        if rank < np.linalg.matrix_rank(design[np.isfinite(design).all(axis=1)]):
            raise InputError(
                f"{table.name}: {listed(rule.adjust)} vary too little in the reference group to adjust "
                f"{name!r} for them. Widen --reference, or shorten --adjust."
            )
        residuals = values - design @ slopes
        spread = np.sqrt(weights @ residuals[rows] ** 2 / (count - rank))
        if spread <= 1e-9 * values[rows].abs().max():
            raise InputError(
                f"{table.name}, column {name!r} does not vary in the reference group, so it has no norm. "
                "Take it out of the domain map, or pass --norms."
            )
        z[name] = residuals / spread
    return pd.DataFrame(z)


def _covariate(table: Table, name: str, rule: SubtypeRule, reading: Reading, otherwise: str) -> pd.Series:
    column = table.role(name, reading.age if name == "age" else rule.education, _COVARIATES[name])
    if column is None:
        raise InputError(f"{table.name} has no column for {name}. Name it with --{name}, {otherwise}.")
    return table.numbers(column)


def _coverage(table: Table, norms: Table, rule: SubtypeRule, reading: Reading) -> np.ndarray:
    """Whether each row of norms applies to each row of scores, its test aside."""
    covers = np.ones((len(table.cells), len(norms.cells)), bool)
    otherwise = f"or give norms that do not depend on it in {norms.name}"
    for band in _BANDS:
        if column := norms.find(band):
            name, end = band.split("_")
            limits = norms.numbers(column).to_numpy()
            values = _covariate(table, name, rule, reading, otherwise).to_numpy()[:, None]
            if not (limits % 1 > 0).any():
                values = np.floor(values)  # Someone of 74.6 belongs to the band 70-74.
            covers &= np.isnan(limits) | (values >= limits if end == "min" else values <= limits)
    if column := norms.find("sex"):
        own = table.role("sex", reading.sex, DEFAULT_NAMES["sex"])
        if own is None:
            raise InputError(f"{table.name} has no column for sex. Name it with --sex, {otherwise}.")
        sexes, wanted = categories(table, own, is_sex=True), categories(norms, column, is_sex=True)
        covers &= wanted.isna().to_numpy() | (sexes.to_numpy()[:, None] == wanted.to_numpy())
    return covers


def _reference_rows(table: Table, reference: str) -> pd.Series:
    if fold_name(reference) == "all":
        return pd.Series(True, index=table.cells.index)
    name, equals, value = reference.partition("=")
    if not equals:
        raise InputError(f"--reference is {reference!r}. Write COLUMN=VALUE, such as group=control, or all.")
    column = table.require(name, "for --reference")
    rows = respell(table.cells[column], fold_label) == fold_label(value)
    if not rows.any():
        found = listed(sorted(table.cells[column].dropna().unique()))
        raise InputError(f"{table.name}, column {column!r} never holds {value!r}. Use one of {found}.")
    return rows
