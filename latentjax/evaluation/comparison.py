"""Paired differences between finished runs."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

from latentjax.errors import InputError, name_some
from latentjax.evaluation.metrics import Scorer
from latentjax.evaluation.wording import METRICS, cited_methods, show


class Result(NamedTuple):
    predictions: pd.DataFrame
    metrics: Mapping[str, Any]


def compare_runs(runs: Mapping[str, Result]) -> dict[str, Any]:
    """Each pair on the cases that both have. A mismatch that a reader must know of is among its `notes`."""
    (name, first), pairs = next(iter(runs.items())), []
    for other, run in runs.items():
        if set(run.metrics["classes"]) != set(first.metrics["classes"]):
            ours, theirs = (", ".join(one.metrics["classes"]) for one in (first, run))
            raise InputError(f"{name} has the classes {ours}, and {other} has {theirs}. They cannot be paired.")
    positives = {run.metrics["positive"] for run in runs.values()} - {None}
    if len(positives) > 1:
        raise InputError(
            f"The runs differ in their positive class ({', '.join(sorted(positives))}). Use one --positive."
        )
    kinds = {run.metrics["design"]["kind"] for run in runs.values()}
    scorer = Scorer(
        tuple(first.metrics["classes"]),
        next(iter(positives), None),
        refitted=kinds != {"fixed_model"},
        by_site="leave_one_site_out" in kinds,
    )
    for names in itertools.combinations(runs, 2):
        tables = _shared(names, [runs[one].predictions for one in names])
        pairs.append(
            {
                "first": names[0],
                "second": names[1],
                "subjects": tables[0]["subject"].nunique(),
                "figures": [scorer.figures(table) for table in tables],
                "difference": scorer.paired_difference(*tables),
                "notes": list(_mismatches(names, [runs[one] for one in names], tables)),
            }
        )
    synthetic = any(run.metrics["synthetic"] for run in runs.values())
    return {"synthetic": synthetic, "intervals": cited_methods(scorer.refitted, scorer.by_site), "pairs": pairs}


def as_table(comparison: Mapping[str, Any]) -> pd.DataFrame:
    rows = [
        {key: pair[key] for key in ("first", "second", "subjects")}
        | {
            "metric": metric,
            "first_value": pair["figures"][0][metric]["value"],
            "second_value": pair["figures"][1][metric]["value"],
        }
        | {"difference": gap["value"], "low": gap["low"], "high": gap["high"]}
        for pair in comparison["pairs"]
        for metric, gap in pair["difference"].items()
        if gap
    ]
    return pd.DataFrame(rows).assign(**{"synthetic": True} if comparison["synthetic"] else {})


def as_text(comparison: Mapping[str, Any]) -> str:
    lines = []
    for pair in comparison["pairs"]:
        lines.append("{first} minus {second}, on {subjects} subjects. 95% intervals.".format(**pair))
        lines += [f"Note: {note}" for note in pair["notes"]]
        lines += [f"  {METRICS[metric]:<18} {show(gap, '+z.2f')}" for metric, gap in pair["difference"].items()]
    if len(comparison["pairs"]) > 1:
        lines.append("The intervals do not allow for there being several comparisons.")
    return "\n".join(lines)


def _keys(table: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(table.reindex(columns=["subject", "visit"], fill_value="").astype("str").fillna(""))


def _shared(names: tuple[str, ...], tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    keys, both = [_keys(table) for table in tables], " and ".join(names)
    if not keys[0].isin(keys[1]).any():
        why = "Only one of them has visits." if ("visit" in tables[0]) != ("visit" in tables[1]) else "Check --subject."
        raise InputError(f"{both} have no case in common, so they cannot be paired. {why}")
    labels = [table["label"].set_axis(own)[~own.duplicated()] for table, own in zip(tables, keys, strict=True)]
    one, other = labels[0].align(labels[1], join="inner")
    if differing := [subject for subject, _ in one.index[one != other]]:
        raise InputError(f"{both} give different labels to {name_some(differing)}. They are not runs on one cohort.")
    if not all("site" in table for table in tables):
        tables = [table.drop(columns="site", errors="ignore") for table in tables]
    return [table[own.isin(one.index)] for table, own in zip(tables, keys, strict=True)]


def _mismatches(names: tuple[str, ...], runs: list[Result], tables: list[pd.DataFrame]) -> Iterator[str]:
    for name, run, table in zip(names, runs, tables, strict=True):
        if len(
            left := run.predictions.drop(table.index).drop_duplicates(table.columns.intersection(["subject", "visit"]))
        ):
            yield f"{len(left)} case(s) only in {name} are left out ({name_some(list(left['subject'].unique()))})."
    designs = [run.metrics["design"] for run in runs]
    if designs[0]["kind"] != designs[1]["kind"]:
        yield "The runs have different designs, so their models learnt from different people."
    elif (
        "fold" in tables[0]
        and len({frozenset(zip(_keys(one), one["repeat"], one["fold"], strict=True)) for one in tables}) > 1
    ):
        yield "The folds differ, so part of the difference is the luck of the split. Give both one --seed and cohort."
    if ("site" in runs[0].predictions) != ("site" in runs[1].predictions):
        yield "Only one run knows the sites, so both AUCs are pooled over them."
    if len({str(run.metrics.get("decision", {}).get("rule")) for run in runs}) > 1:
        yield "The operating points differ, which bears on every figure but the AUC and the Brier score."
    if any("Each row was taken" in caution for run in runs for caution in run.metrics["cautions"]):
        yield "Subjects are known only by their row numbers, so both tables must have had their rows in one order."
