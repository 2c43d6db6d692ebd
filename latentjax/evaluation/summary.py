"""The content of `metrics.json`. docs/evaluation.md describes it."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict, cast

import numpy as np
import pandas as pd

from latentjax.data.cohort import Cohort
from latentjax.evaluation.metrics import Figures, Scorer, in_order, with_sites
from latentjax.evaluation.wording import BASELINES_NOTES, TARGETS, cautions, cited_methods, decision_rule, findings
from latentjax.features.covariates import as_categories, is_graded, values_of

CALIBRATION_BINS = 5
REFERRED_SHARES = np.linspace(0, 0.8, 17)


class Metrics(TypedDict):
    """`vote` and `single` are those of an ensemble."""

    findings: list[str]
    cautions: list[str]
    synthetic: bool
    design: dict[str, Any]
    intervals: str
    decision: dict[str, Any]
    classes: list[str]
    positive: str | None
    prevalence: float | None
    subjects: dict[str, Any]
    network: Figures
    prototype: Figures
    vote: NotRequired[Figures]
    single: NotRequired[Figures]
    by_class: dict[str, Figures]
    confusion: dict[str, list[list[int]]]
    calibration: dict[str, Any]
    referral: dict[str, Any]
    subgroups: dict[str, Any]
    baselines: dict[str, Any]
    baselines_note: str
    permutation_test: dict[str, Any] | None
    covariates: dict[str, Any] | None
    learning_curve: dict[str, Any] | None
    importance: dict[str, Any]
    settings: dict[str, Any]
    inputs: dict[str, Any]
    versions: dict[str, str]


def summarise(
    scorer: Scorer,
    cohort: Cohort,
    table: pd.DataFrame,
    design: dict[str, Any],
    baselines: Mapping[str, pd.DataFrame],
    subgroups: Sequence[str],
    further: Mapping[str, Any],
) -> Metrics:
    """`table` holds the predictions for labelled cases, indexed by their positions in `cohort`.

    `further` has the entries from `permutation_test` on.
    """
    methods = _methods(scorer, table)
    # Within a site, the site says nothing. So that one baseline is pooled, and set against the pooled network.
    baselines = {name: each if name == "site" else with_sites(each, cohort) for name, each in baselines.items()}
    summary = {
        "synthetic": "synthetic" in table,
        "design": design,
        "intervals": f"Each 95% interval is for {TARGETS[scorer.refitted]}. "
        + cited_methods(scorer.refitted, scorer.by_site),
        "decision": {
            "rule": decision_rule(further["settings"], scorer.positive),
            "thresholds": table["threshold"].agg(["min", "max"]).tolist() if "threshold" in table else None,
        },
        "classes": list(scorer.classes),
        "positive": scorer.positive,
        "prevalence": scorer.prevalence,
        "subjects": _counts(scorer, cohort, table),
        **{name: scorer.figures(answers) for name, answers in methods.items()},
        "by_class": scorer.figures_by_class(table),
        "confusion": {name: _confusion(scorer, answers) for name, answers in methods.items()},
        "calibration": {"state": table["calibration"].iloc[0], "curve": _calibration_curve(scorer, table)},
        "referral": _referral(scorer, table),
        "subgroups": _subgroups(scorer, cohort, table, subgroups),
        "baselines": {
            name: {
                "subjects": baseline["subject"].nunique(),
                "figures": scorer.figures(baseline),
                "difference": scorer.paired_difference(table, baseline),
            }
            for name, baseline in baselines.items()
        },
        "baselines_note": BASELINES_NOTES[scorer.refitted],
        **further,
    }
    return cast(Metrics, {"findings": findings(summary), "cautions": cautions(summary, cohort.identified), **summary})


def _methods(scorer: Scorer, table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """A table for each way in which the model gives an answer."""
    cases = table.filter(["subject", "visit", "label", "repeat", "fold", "site", "refer"])
    methods = {"network": table, "prototype": cases.assign(predicted=table["prototype_label"])}
    if "vote" in table:
        methods["vote"] = cases.assign(predicted=table["vote"])
        methods["single"] = cases.assign(
            predicted=table["single"], **{f"p_{name}": table[f"single_{name}"] for name in scorer.classes}
        )
    return methods


def _counts(scorer: Scorer, cohort: Cohort, table: pd.DataFrame) -> dict[str, Any]:
    cases = [cohort.cases[at] for at in table.index.unique()]
    scored, read = set(table["subject"]), set(cohort.subjects)
    people = pd.DataFrame(
        [(case.subject, case.label, case.age, case.sex) for case in cases], columns=["subject", "label", "age", "sex"]
    ).astype({"age": float})
    by_class = {}
    for name in scorer.classes:
        members = people[people["label"] == name].groupby("subject").first()
        ages = members["age"].dropna()
        by_class[name] = {
            "subjects": len(members),
            "age_quartiles": ages.quantile([0.25, 0.5, 0.75]).tolist() if len(ages) else None,
            "sex": members["sex"].value_counts().sort_index().to_dict(),
        }
    return {
        "evaluated": len(scored),
        "cases": len(cases),
        "by_class": by_class,
        "with_missing_input": table.loc[table["missing"] != "", "subject"].nunique(),
        "unanswered": table.loc[table["predicted"].isna(), "subject"].nunique(),
        "left_out": {
            "unlabelled": len(read - scored),
            "unreadable": len({item.subject for item in cohort.left_out if item.subject} - read),
        },
    }


def _confusion(scorer: Scorer, table: pd.DataFrame) -> list[list[int]]:
    """Subjects by true class (rows) and predicted class: the mean over repeats, rounded so that each row adds up."""
    answers = scorer.answers(table)
    counts = np.zeros((len(scorer.classes),) * 2)
    for predicted in answers.predicted:
        np.add.at(counts, (answers.truth, predicted), answers.weights * (predicted >= 0))
    rests, whole = np.modf(counts / len(answers.predicted))
    largest = np.argsort(np.argsort(-rests, axis=1, kind="stable"), axis=1) < rests.sum(axis=1, keepdims=True).round()
    return (whole + largest).astype(int).tolist()


def _calibration_curve(scorer: Scorer, table: pd.DataFrame) -> list[dict[str, Any]]:
    """Of the positive class, or without one, of the class that each case was given. Bins hold equal numbers."""
    answers = scorer.answers(table)
    assert answers.probabilities is not None
    if scorer.positive is None:
        stated, happened = answers.stated, answers.right
    else:
        code = scorer.classes.index(scorer.positive)
        stated, happened = answers.probabilities[..., code], answers.truth == code
    count = int(np.clip(answers.weights.sum() // 10, 2, CALIBRATION_BINS))
    bins = np.digitize(stated, np.quantile(stated, np.arange(1, count) / count))
    curve = []
    for at in range(count):
        if mean := answers.mean(stated, bins == at):
            observed = scorer.interval(answers.mean(happened, bins == at))
            curve.append({"predicted": mean.value, "observed": observed, "subjects": round(mean.size)})
    return curve


def _referral(scorer: Scorer, table: pd.DataFrame) -> dict[str, Any]:
    """The model's own referrals, and a curve of what referring the least certain subjects would give."""
    answers, ordered = scorer.answers(table), in_order(table)
    assert answers.probabilities is not None
    right, shape = answers.right, answers.predicted.shape
    referred = ordered["refer"].to_numpy(bool).reshape(shape)
    reasons = ordered["refer_reason"].str.get_dummies("; ")
    doubt = -ordered["margin"].fillna(0).to_numpy().reshape(shape)
    weights = np.broadcast_to(answers.weights, shape)
    curve = []
    for limit in np.unique(np.quantile(doubt, 1 - REFERRED_SHARES, weights=weights, method="inverted_cdf")):
        accuracy = scorer.interval(answers.mean(right, doubt <= limit))
        curve.append({"referred": float(np.average(doubt > limit, weights=weights)), "accuracy": accuracy})
    return {
        "referred": scorer.interval(answers.mean(referred)),
        "accuracy_of_rest": scorer.interval(answers.mean(right, ~referred)),
        "accuracy_of_referred": scorer.interval(answers.mean(right, referred)),
        "errors_referred": scorer.interval(answers.mean(referred, ~right)),
        "wrong_and_not_referred": scorer.interval(answers.mean(~right & ~referred)),
        "by_class": {
            name: {
                "referred": scorer.interval(answers.mean(referred, answers.truth == code)),
                "wrong_and_not_referred": scorer.interval(answers.mean(~right & ~referred, answers.truth == code)),
                "accuracy_of_rest": scorer.interval(answers.mean(right, ~referred & (answers.truth == code))),
            }
            for code, name in enumerate(scorer.classes)
        },
        "reasons": {reason: float(np.average(applies, weights=weights.ravel())) for reason, applies in reasons.items()},
        "curve": curve[::-1],
    }


def _subgroups(scorer: Scorer, cohort: Cohort, table: pd.DataFrame, names: Sequence[str]) -> dict[str, Any]:
    subgroups, tested = {}, table.index.unique()
    usual = [name for name in ("sex", "age", "site") if name not in map(str.casefold, names)]
    for kind in (*usual, *names):
        values = values_of([cohort.cases[at] for at in tested], kind).set_axis(tested)
        groups = (_bands(values.astype(float)) if is_graded(values) else as_categories(values)).astype("category")
        groups = groups.cat.add_categories(sorted({"unknown"} - set(groups.cat.categories))).fillna("unknown")
        if groups.nunique() > 1 or (kind in names and values.notna().any()):
            subgroups[kind] = {
                str(value): {
                    "subjects": group["subject"].nunique(),
                    "classes": group["label"].nunique(),
                    **{name: scorer.figures(answers) for name, answers in _methods(scorer, group).items()},
                }
                for value, group in table.groupby(groups.loc[table.index].array, observed=True)
            }
    return subgroups


def _bands(values: pd.Series) -> pd.Series:
    """Three of about equal size, cut at round numbers."""
    digits = -int(np.floor(np.log10(values.std() / 4)))
    cuts = [cut for cut in np.unique(values.quantile([1 / 3, 2 / 3]).round(digits)) if cut > values.min()] or [
        values[values > values.min()].min()
    ]
    names = [
        f"under {cuts[0]:.10g}",
        *(f"{low:.10g} to under {high:.10g}" for low, high in itertools.pairwise(cuts)),
        f"{cuts[-1]:.10g} and over",
    ]
    return pd.cut(values, [-np.inf, *cuts, np.inf], right=False, labels=names)
