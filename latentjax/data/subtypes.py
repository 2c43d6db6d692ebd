"""MCI subtypes from test scores, by the 1.5 SD rule of Senanayake et al. (ICPRAM 2017, section 2.2)."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from latentjax.config.reading import Reading
from latentjax.config.subtypes import SubtypeRule
from latentjax.data.norms import open_list, z_from_norms, z_from_reference
from latentjax.data.tables.cohorts import read_subjects
from latentjax.data.tables.files import open_table
from latentjax.data.tables.labels import fold_label, unify
from latentjax.data.tables.table import Table, listed
from latentjax.errors import InputError

SUBTYPES = ("CN", "sd-aMCI", "md-aMCI", "sd-naMCI", "md-naMCI")


def label_subtypes(
    data: Path | pd.DataFrame,
    domains: Path | pd.DataFrame,
    norms: Path | pd.DataFrame | None = None,
    *,
    rule: SubtypeRule | None = None,
    reading: Reading | None = None,
) -> pd.DataFrame:
    """Labels each row of `data` with one of `SUBTYPES`, or says why it cannot.

    A row with missing values gets a label only if no values in their place could change it.

    Args:
        domains: Columns `test`, `domain` and, optionally, `higher_is_worse`.
        norms: Columns `test`, `mean`, `sd` and, optionally, `age_min`, `age_max`, `education_min`,
            `education_max` and `sex`. Without it, norms come from `rule.reference`.

    Returns:
        `subject`, `visit` and `synthetic` where the data has them, `subtype`, `impaired_domains` and
        `reason`, in the order of the rows. A DataFrame keeps its index.
    """
    rule, reading = rule or SubtypeRule(), reading or Reading()
    if (norms is None) == (rule.reference is None):
        raise InputError("Norms need exactly one source. Pass either --norms or --reference.")
    if not 0 < rule.cutoff < np.inf:
        raise InputError(f"--cutoff is {rule.cutoff}. Give a positive number of standard deviations.")
    table = open_table(data, reading)
    tests = _read_domains(table, domains, rule, reading)
    scores = pd.DataFrame({name: table.numbers(name) for name in tests.index})
    if norms is None:
        z = z_from_reference(table, scores, rule, reading)
    else:
        z = z_from_norms(table, scores, norms, rule, reading)
    z = z * np.where(tests["higher_is_worse"] == 1, -1, 1)
    _check_directions(table, z, tests.index[tests["higher_is_worse"].isna()])

    verdicts = _judge(scores, z, tests["domain"], _read_criteria(table, rule), rule)
    if rule.with_scores:
        if table.find("subtype"):
            raise InputError(f"{table.name} already has a column called subtype. Rename it.")
        result = table.cells.assign(**scores, subtype=verdicts["subtype"])
    else:
        carried = {"visit": table.role("visit", reading.visit), "synthetic": table.find("synthetic")}
        result = pd.DataFrame(
            {"subject": read_subjects(table, table.role("subject", reading.subject))}
            | {name: table.cells[column] for name, column in carried.items() if column}
        ).join(verdicts)
    return result.set_axis(data.index) if isinstance(data, pd.DataFrame) else result.reset_index(drop=True)


def _read_domains(table: Table, source: Path | pd.DataFrame, rule: SubtypeRule, reading: Reading) -> pd.DataFrame:
    """`domain` and `higher_is_worse` (NaN where unstated), indexed by the test's column in `table`."""
    listing = open_list(source, reading, ("test", "domain"), ("higher_is_worse",))
    test, domain, worse = (listing.require("test", ""), listing.require("domain", ""), listing.find("higher_is_worse"))
    columns = listing.cells[test].map(lambda name: table.require(name, "for the domain map"))
    if columns.duplicated().any():
        raise InputError(f"{listing.place(test, columns.duplicated())} is listed twice. Give it one domain.")
    names = unify(listing.cells[domain])
    keys, memory = set(map(fold_label, names)), set(map(fold_label, rule.memory))
    # `verbal memory` beside `memory` would otherwise count as non-amnestic.
    overlooked = rule.memory == SubtypeRule.memory and any("memory" in key for key in keys - memory)
    if not memory or not memory <= keys or overlooked:
        raise InputError(
            f"{listing.name} has the domains {listed(sorted(set(names)))}, but --memory is "
            f"{listed(rule.memory)}. Pass as --memory every domain that tests memory."
        )
    directions = listing.answers(worse) if worse else np.nan
    return pd.DataFrame({"domain": names, "higher_is_worse": directions}).set_axis(columns.tolist())


def _check_directions(table: Table, z: pd.DataFrame, unstated: Collection[str]) -> None:
    """A timed test that nobody marked would label the fastest people impaired."""
    against = {}
    for name in unstated:
        pairs = pd.DataFrame({"own": z[name], "others": z.drop(columns=name).mean(axis=1)}).dropna()
        against[name] = pairs.corr(method="spearman").iloc[0, 1] * np.sqrt(len(pairs))
    if reversed_tests := sorted((name for name in against if against[name] < -3), key=against.__getitem__):
        raise InputError(
            f"{table.name}: high scores in {listed(reversed_tests)} go with low scores in the other tests. "
            "In the domain map, fill in the column higher_is_worse for them, with yes or no."
        )


def _read_criteria(table: Table, rule: SubtypeRule) -> dict[str, pd.Series]:
    """The clinical criteria that the table has columns for, each 1 where it bars MCI and NaN if unknown."""
    bars = {}
    if column := table.role("dementia", rule.dementia, ("dementia",)):
        bars["dementia"] = table.answers(column)
    if column := table.role("complaint", rule.complaint, ("complaint",)):
        bars["complaint"] = 1 - table.answers(column)
    if column := table.role("adl", rule.adl, ("bayer_adl", "adl")):
        adl = table.numbers(column)
        bars["daily living"] = (adl >= rule.adl_limit).astype(float).where(adl.notna())
    return bars


def _judge(
    scores: pd.DataFrame, z: pd.DataFrame, domains: pd.Series, bars: dict[str, pd.Series], rule: SubtypeRule
) -> pd.DataFrame:
    # The margin keeps a score that is exactly at the cutoff from being lost to rounding.
    impaired = (z <= -rule.cutoff + 1e-9).T.groupby(domains).any().T
    possible = impaired | z.isna().T.groupby(domains).any().T
    # If a label is the same with all unknown domains impaired and with none, the unknown ones cannot change it.
    subtype = _subtype(impaired, rule)
    unsettled = subtype != _subtype(possible, rule)

    reason = pd.Series(np.nan, index=z.index, dtype="str")
    for what, absent in (("no norms for ", z.isna() & scores.notna()), ("no score for ", scores.isna())):
        # A test is not needed where another has already shown its domain impaired.
        needed = _names(absent & ~impaired[domains].to_numpy())
        text = (what + needed).where(unsettled & (needed != ""))
        reason = (text + "; " + reason).fillna(text).fillna(reason)
    texts = {
        "daily living": "impaired, and daily living is not preserved",
        "complaint": "impaired, but with no complaint of decline",
        "dementia": "dementia",
    }
    for name, text in texts.items():
        if name in bars:
            applies = (subtype != "CN") | (name == "dementia")
            reason = reason.mask(applies & bars[name].isna() & reason.isna(), f"no value for {name}")
            reason = reason.mask(applies & (bars[name] == 1), text)
    return pd.DataFrame(
        {"subtype": subtype.where(reason.isna()), "impaired_domains": _names(impaired), "reason": reason}
    )


def _subtype(impaired: pd.DataFrame, rule: SubtypeRule) -> pd.Series:
    is_memory = impaired.columns.map(fold_label).isin([fold_label(name) for name in rule.memory])
    amnestic = impaired.loc[:, is_memory].any(axis=1)
    others = impaired.loc[:, ~is_memory].sum(axis=1)
    conditions = [amnestic & (others == 0), amnestic, others == 1, others > 1]
    return pd.Series(np.select(conditions, SUBTYPES[1:], SUBTYPES[0]), index=impaired.index, dtype="str")


def _names(flags: pd.DataFrame) -> pd.Series:
    """The names of each row's true columns."""
    names = flags.columns.to_numpy()
    return pd.Series([", ".join(names[row]) for row in flags.to_numpy(bool)], index=flags.index, dtype="str")
