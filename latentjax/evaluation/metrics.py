"""Figures with intervals for any table of predictions.

A table has a row for each case and repeat, with the columns `subject` and `label`, and `visit`, `repeat` and
`fold` where there are several. Its answers are `p_<class>` for each class, or `predicted`, or both. With neither, a
`score` that rises with the positive class gives an AUC alone. With a `site`, the AUC compares people within one.

A referred row may have no answer. It stays in every figure: as wrong, and with the classes' shares as probabilities.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from latentjax.data.cohort import Cohort
from latentjax.data.tables.labels import fold_label
from latentjax.errors import InputError
from latentjax.evaluation.estimates import Answers, Estimate, against_rest, auc, estimate_all
from latentjax.evaluation.intervals import Figure, difference, interval, predictive_value

# None stands for a figure that these subjects leave undefined, such as sensitivity where nobody is ill.
Figures = dict[str, Figure | None]
COMPARED = ("auc", "accuracy", "balanced_accuracy", "sensitivity", "specificity", "brier")


@dataclass(frozen=True)
class Scorer:
    """Scores tables of predictions.

    Attributes:
        positive: The class that sensitivity, predictive values and calibration are about.
        refitted: True for out-of-fold predictions, whose intervals must allow for the refitting.
        prevalence: Of `positive`, at which predictive values are also given.
        by_site: True where each fold is a site, and so is not drawn at random.
    """

    classes: tuple[str, ...]
    positive: str | None = None
    refitted: bool = True
    prevalence: float | None = None
    by_site: bool = False

    def __post_init__(self) -> None:
        if self.prevalence is not None and self.positive is None:
            raise InputError(f"--prevalence is that of one class. Name it with --positive: {', '.join(self.classes)}.")

    def figures(self, table: pd.DataFrame) -> Figures:
        """Each metric over all subjects and repeats, with its interval."""
        found = self._intervals(self._estimates(table))
        if self.prevalence is not None and "sensitivity" in found:
            hits, rejections, share = found["sensitivity"], found["specificity"], self.prevalence
            found["ppv_at_prevalence"] = hits and rejections and predictive_value(hits, rejections, share)
            found["npv_at_prevalence"] = hits and rejections and predictive_value(rejections, hits, 1 - share)
        return found

    def figures_by_class(self, table: pd.DataFrame) -> dict[str, Figures]:
        """Each class against the rest."""
        answers, found = self.answers(table), {}
        for code, name in enumerate(self.classes):
            estimates = against_rest(answers, code)
            if answers.probabilities is not None:
                estimates["auc"] = auc(answers, answers.probabilities[..., code], answers.truth == code)
            found[name] = self._intervals(estimates)
        return found

    def paired_difference(self, first: pd.DataFrame, second: pd.DataFrame) -> Figures:
        """`first - second`, on the cases that both have."""
        keys = [name for name in ("subject", "visit") if name in first and name in second]
        for key in keys:
            # A CSV file's identifiers may have been read back as numbers, which drops any leading zeros.
            spell = fold_label if any(is_numeric_dtype(table[key]) for table in (first, second)) else str
            first, second = (
                table.assign(**{key: table[key].map(lambda one, f=spell: f(str(one)))}) for table in (first, second)
            )
        if ("site" in first) != ("site" in second):
            first, second = (table.drop(columns="site", errors="ignore") for table in (first, second))
        ours, theirs = (pd.MultiIndex.from_frame(table[keys]) for table in (first, second))
        if not ours.isin(theirs).any():
            raise InputError("The two tables have no subject in common.")
        tables = [
            in_order(table).reset_index(drop=True) for table in (first[ours.isin(theirs)], second[theirs.isin(ours)])
        ]
        (one, other), (a, b) = (
            map(self._estimates, tables),
            (table.filter(regex="^(p_|predicted$|score$)") for table in tables),
        )
        identical = all(a[name].equals(b[name]) for name in a.columns.intersection(b.columns))
        pairs = {name: (one[name], other[name]) for name in COMPARED if name in one and name in other}
        return {name: a and b and difference(a, b, self.refitted, identical) for name, (a, b) in pairs.items()}

    def interval(self, estimate: Estimate | None) -> Figure | None:
        return estimate and interval(estimate, self.refitted)

    def answers(self, table: pd.DataFrame) -> Answers:
        table = in_order(table)
        repeats = table["repeat"].nunique() if "repeat" in table else 1
        subject, truth = pd.factorize(table["subject"])[0], self._codes(table["label"])
        first = slice(len(table) // repeats)
        if not all(np.array_equal(np.tile(column[first], repeats), column) for column in (subject, truth)):
            raise ValueError("Every repeat must hold the same cases.")
        columns, probabilities = [f"p_{name}" for name in self.classes], None
        referred = table["refer"].to_numpy(bool) if "refer" in table else False
        silent = referred & table.filter(["predicted", *columns]).isna().all(axis=1).to_numpy()
        if set(columns) <= set(table.columns):
            shares = np.bincount(truth, minlength=len(columns)) / len(truth)
            probabilities = np.where(silent[:, None], shares, table[columns].to_numpy(np.float64))
            probabilities = probabilities.reshape(repeats, -1, len(columns))
            if not np.isfinite(probabilities).all():
                raise ValueError("A probability is missing or infinite.")
        if "predicted" in table or probabilities is None:
            predicted = self._codes(table["predicted"].astype(object).mask(silent, self.classes[0]))
        else:
            predicted = probabilities.argmax(axis=-1).ravel()
        site = pd.factorize(table["site"], use_na_sentinel=False)[0] if "site" in table else np.zeros(len(table), int)
        predicted = np.where(silent, -1, predicted).reshape(repeats, -1)
        fold = None
        if "fold" in table and self.refitted and not self.by_site:
            fold = pd.factorize(table["fold"], sort=True)[0].reshape(repeats, -1)
        return Answers(truth[first], subject[first], predicted, probabilities, site[first], fold)

    def _codes(self, labels: pd.Series) -> np.ndarray:
        codes = pd.Index(self.classes).get_indexer(labels.astype(str))
        if (codes < 0).any():
            raise ValueError(f"'{labels[codes < 0].iloc[0]}' is not one of the classes {self.classes}.")
        return codes

    def _estimates(self, table: pd.DataFrame) -> dict[str, Estimate | None]:
        positive = None if self.positive is None else self.classes.index(self.positive)
        if "score" in table and "predicted" not in table and f"p_{self.classes[0]}" not in table:
            answers = self.answers(table.assign(predicted=table["label"]))
            scores = in_order(table)["score"].to_numpy().reshape(answers.predicted.shape)
            return {"auc": auc(answers, scores, answers.truth == positive)}
        return estimate_all(self.answers(table), len(self.classes), positive)

    def _intervals(self, estimates: Mapping[str, Estimate | None]) -> Figures:
        return {name: self.interval(estimate) for name, estimate in estimates.items()}


def with_sites(table: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
    """`table`, which is indexed by positions in `cohort`, with the column `site` if there are several."""
    sites = [cohort.cases[at].site for at in table.index]
    return table.assign(site=sites) if len(set(sites)) > 1 else table


def in_order(table: pd.DataFrame) -> pd.DataFrame:
    """The rows in the order of `Answers`: repeat after repeat, each with its cases in one order."""
    return table.sort_values([name for name in ("repeat", "subject", "visit", "label") if name in table])
