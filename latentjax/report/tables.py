"""Each table of a report, as it is written to a CSV file."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from latentjax.data.cohort import Cohort
from latentjax.evaluation.wording import METHODS


def metric_tables(metrics: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
    """Those that apply. A figure has a row, with its `value`, `low` and `high`."""
    classes, referral, covariates = metrics["classes"], metrics["referral"], metrics["covariates"] or {}
    baselines, subgroups = metrics["baselines"].items(), metrics["subgroups"].items()
    tables = {
        "figures": _figures(({"method": name}, metrics[name]) for name in METHODS if name in metrics),
        "by_class": _figures(({"class": name}, figures) for name, figures in metrics["by_class"].items()),
        "baselines": _figures(
            ({"baseline": name, "subjects": one["subjects"], "of": what}, one[key])
            for name, one in baselines
            for key, what in (("figures", "baseline"), ("difference", "network minus baseline"))
        ),
        "subgroups": _figures(
            ({"column": kind, "group": value, "subjects": group["subjects"]}, group["network"])
            for kind, groups in subgroups
            for value, group in groups.items()
        ),
        "referral": _figures(({"class": name}, figures) for name, figures in referral["by_class"].items()),
        "covariates": _figures(
            ({"of": key}, covariates[key]) for key in ("alone", "with_inputs", "added") if covariates
        ),
        "confusion": pd.DataFrame(metrics["confusion"]["network"], columns=[f"predicted {name}" for name in classes]),
        "subjects": pd.json_normalize(
            [_class_row(name, one) for name, one in metrics["subjects"]["by_class"].items()], sep=": "
        ),
        "importance": _figures(({"input": name}, {"brier_rise": one}) for name, one in metrics["importance"].items()),
        "learning_curve": _figures(
            ({"subjects": one["subjects"]}, {"auc": one["auc"]})
            for one in (metrics["learning_curve"] or {}).get("points", ())
        ),
    }
    tables["confusion"].insert(0, "label", classes)
    return {name: table for name, table in tables.items() if len(table)}


def error_table(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each case that was ever wrong or unanswered, with its commonest wrong answer. The worst come first."""
    wrong, rows = table[table["predicted"].ne(table["label"])], dict[int, list[dict[str, Any]]]()
    for case, row in zip(wrong.index, wrong.to_dict("records"), strict=True):
        rows.setdefault(case, []).append(row)
    names, found = list(table.filter(["subject", "visit", "label"])), []
    for own in rows.values():
        answer = max(answers := [row["predicted"] for row in own], key=answers.count)
        probabilities = (
            [row[f"p_{answer}"] for row in own if row["predicted"] == answer] if pd.notna(answer) else [np.nan]
        )
        found.append(
            [
                *(own[0][name] for name in names),
                answer,
                np.mean(probabilities),
                sum(row["refer"] for row in own),
                len(own),
            ]
        )
    errors = pd.DataFrame(found, columns=[*names, "predicted", "probability", "referred", "wrong"])
    errors["repeats"] = len(table) // table.index.nunique()
    return errors.sort_values(["wrong", "probability"], ascending=False, kind="stable")


def score_table(cohort: Cohort, table: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """A row for each score, or category, and class. A subject counts once, by their first case in that class."""
    firsts, parts = table[~table.duplicated(["subject", "label"])], []
    numbers, texts = (select(cohort.scores).groupby(cohort.row_cases) for select in (_numbers, _texts))
    numbers, texts = numbers.mean(), texts.first()
    for name in classes:
        cases = firsts.index[firsts["label"] == name]
        own = numbers.reindex(cases)
        part = (
            own.quantile([0.5, 0.25, 0.75]).T.set_axis(["median", "first_quartile", "third_quartile"], axis=1)
            if own.shape[1]
            else pd.DataFrame()
        )
        rows = [
            {"score": score, "category": category, "count": (column == category).sum(), "missing": column.isna().sum()}
            for score, column in texts.reindex(cases).items()
            for category in sorted(texts[score].dropna().unique())
        ]
        part = pd.concat([part.assign(missing=own.isna().sum()).rename_axis("score").reset_index(), pd.DataFrame(rows)])
        parts.append(part.assign(subjects=len(cases), **{"class": name}))
    order = ["score", "category", "class", "subjects", "missing", "median", "first_quartile", "third_quartile", "count"]
    whole = pd.concat(parts).reindex(columns=order).astype({"missing": int, "count": "Int64", "category": "str"})
    return whole.iloc[np.lexsort((whole["category"].fillna(""), cohort.scores.columns.get_indexer(whole["score"])))]


def prototype_tables(sheets: Sequence[Mapping[str, Any]], classes: Sequence[str]) -> dict[str, pd.DataFrame]:
    """For each fold that the report shows: its cards with their tested cases by label, and each case's examples."""
    cards, cases = [], []
    for fold, sheet in enumerate(sheets, start=1):
        for number, card in enumerate(sheet["cards"], start=1):
            labels = [row["label"] for row in sheet["rows"] if row["prototype"] == number]
            own = {name: getattr(card, name) for name in ("label", "subjects", "share", "purity", "stability")}
            cards.append(
                {"fold": fold, "prototype": number, **own, **{f"tested {name}": labels.count(name) for name in classes}}
            )
        for row in sheet["rows"]:
            own = {name: row[name] for name in ("subject", "visit", "label", "predicted", "prototype") if name in row}
            cases.append(
                {"fold": fold, **own, **{f"nearest {at + 1}": count for at, count in enumerate(row["counts"])}}
            )
    return {"prototypes": pd.DataFrame(cards), "subject_by_prototype": pd.DataFrame(cases).convert_dtypes()}


def _figures(groups: Iterable[tuple[dict[str, Any], Mapping[str, Any]]]) -> pd.DataFrame:
    return pd.DataFrame(
        [{**keys, "metric": name, **(one or {})} for keys, figures in groups for name, one in figures.items()]
    )


def _class_row(name: str, group: Mapping[str, Any]) -> dict[str, Any]:
    ages = dict(zip(("first quartile", "median", "third quartile"), group["age_quartiles"] or (), strict=False))
    return {"class": name, "subjects": group["subjects"], "age": ages, "sex": group["sex"]}


def _numbers(scores: pd.DataFrame) -> pd.DataFrame:
    return scores.select_dtypes("floating")


def _texts(scores: pd.DataFrame) -> pd.DataFrame:
    return scores.select_dtypes(exclude="floating")
