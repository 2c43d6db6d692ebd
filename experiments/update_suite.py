"""Updates beside training anew, on real cohorts: 40% to train on, 20% to update with, and the rest to test.

python -m experiments.update_suite --data FOLDER
"""

import dataclasses
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.further_cohorts import HEADS, encoded, groups_of, interval, score, studies, train_on
from latentjax.api.inputs import open_study
from latentjax.cli.flags import Command
from latentjax.config.options import option, required
from latentjax.config.training import Settings
from latentjax.config.update import UpdateSettings
from latentjax.data.splits import stratified_folds
from latentjax.diagnosis.model import Model
from latentjax.errors import InputError
from latentjax.training.study import Study, label_cases
from latentjax.updates.update import update_model

# Each is the old site and the new one, of the five largest in sex_fcon1000.
SITES = [
    ("Beijing_Zang", "Cambridge_Buckner"),
    ("Cambridge_Buckner", "Beijing_Zang"),
    ("Oulu", "ICBM"),
    ("ICBM", "NewYork_a"),
    ("NewYork_a", "Beijing_Zang"),
    ("Cambridge_Buckner", "Oulu"),
]
FACTORS = (0.4, 2.5)
SCENARIOS = {
    "same": "the new subjects are like the old",
    "rescaled": f"at a second site, half of the graded columns are multiplied by {FACTORS[0]} or {FACTORS[1]}",
    "wrong": "a tenth of the new labels are wrong",
    "swapped": "all the new labels are wrong, which should be refused",
    "ten": "the new subjects come in ten updates",
    "sites": "pairs of real sites",
}


@dataclass
class Flags:
    data: str = required("Folder that holds suite/ and tables/.")
    cohorts: tuple[str, ...] = option((), "Tables, folders of scans, or paths of tables of heads. Default: all tables.")
    scenarios: tuple[str, ...] = option(tuple(SCENARIOS), "Which to run.")
    seeds: tuple[int, ...] = option((0, 1, 2), "One split for each.")


def run(
    data: str, cohorts: tuple = (), scenarios: tuple = Flags.scenarios, seeds: tuple = Flags.seeds, **options: Any
) -> None:
    """Print each method's figures on unseen people, as means over cohorts."""
    show(pd.DataFrame(measure(Path(data), cohorts, scenarios, seeds, options)))


def measure(
    data: Path, cohorts: tuple, scenarios: tuple, seeds: tuple, options: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    for name, study in studies(data, cohorts, options) if set(scenarios) - {"sites"} else ():
        for seed in seeds:
            folds = [split.test for split in stratified_folds(study.labels, study.cases, 5, (seed,))]
            old, new, test = (np.sort(np.concatenate(some)) for some in (folds[:2], folds[2:3], folds[3:]))
            first = train_on(study, old)
            for scenario in (one for one in scenarios if one != "sites"):
                second = altered(study, scenario, new, np.r_[new, test], np.random.default_rng(seed))
                for row in compare(study, second, first, (old, new, test, test), 10 if scenario == "ten" else 1):
                    yield {"scenario": scenario, "cohort": name, **row}
    if "sites" in scenarios:
        yield from between_sites(open_study(data / "tables/sex_fcon1000.csv", HEADS | options), seeds)


def show(rows: pd.DataFrame) -> None:
    for scenario, table in rows.groupby("scenario", sort=False):
        print(f"\n== {SCENARIOS[str(scenario)]}")
        report(table.drop(columns="scenario"))


def between_sites(study: Study, seeds: tuple[int, ...]) -> Iterator[dict[str, Any]]:
    sites = np.array([case.site for case in study.cohort.cases])
    for pair, seed in ((pair, seed) for pair in SITES for seed in seeds):
        (old, old_test), (new, new_test) = (
            stratified_folds(study.labels, study.cases[sites == site], folds, (seed,))[0]
            for site, folds in zip(pair, (3, 2), strict=True)
        )
        for row in compare(study, study, train_on(study, old), (old, new, old_test, new_test), 1):
            yield {"scenario": "sites", "cohort": " to ".join(pair), **row}


def altered(study: Study, scenario: str, new: np.ndarray, shifted: np.ndarray, rng: np.random.Generator) -> Study:
    cohort, labels = study.cohort, study.labels
    if scenario == "rescaled":
        scores = cohort.scores.copy()
        graded = [name for name, column in scores.select_dtypes("floating").items() if column.nunique() > 2]
        for name in rng.permutation(graded)[: (len(graded) + 1) // 2]:
            scores[name] *= np.where(np.isin(cohort.row_cases, shifted), rng.choice(FACTORS), 1)
        cohort = dataclasses.replace(cohort, scores=scores)
        return dataclasses.replace(study, cohort=cohort)
    cases = list(cohort.cases)
    for at in rng.permutation(new)[: {"wrong": round(len(new) / 10), "swapped": len(new)}.get(scenario, 0)]:
        cases[at] = dataclasses.replace(cases[at], label=labels.classes[labels.codes[at] - 1])
    cohort = dataclasses.replace(cohort, cases=tuple(cases))
    return dataclasses.replace(study, cohort=cohort, labels=label_cases(cohort, labels.classes))


def compare(
    study: Study, second: Study, first: Model, parts: tuple[np.ndarray, ...], updates: int
) -> Iterator[dict[str, Any]]:
    """`second` is the cohort as the new site records it."""
    old, new, old_test, new_test = parts
    models = {
        "before": first,
        "anew": train_on(second, np.r_[old, new]),
        "update": in_turn(second, first, old, new, updates, True),
        "without old data": in_turn(second, first, old, new, updates, False),
    }
    prototypes = score(first, study.cohort, old)[1]["prototype"]
    for method, updated in models.items():
        model = updated or first
        figures, table = score(model, second.cohort, new_test)
        row = {"method": method, **figures, "old_auc": score(model, study.cohort, old_test)[0]["auc"]}
        row["unusual"] = table["refer_reason"].str.contains("unlike|range|together|far").mean()
        if (record := model.history[-1])["step"] == "update":
            kept = (score(model, study.cohort, old)[1]["prototype"] == prototypes).mean()
            row |= {"kept": kept, "drift": max(one["drift"] for one in record["exemplars"]), "share": record["share"]}
            row |= {"moved": float(record["moved"]), "added": len(model.prototypes.cards) - len(first.prototypes.cards)}
        yield row | {"refused": updated is None}


def in_turn(study: Study, model: Model, old: np.ndarray, new: np.ndarray, updates: int, shown: bool) -> Model | None:
    """None if any update was refused."""
    for batch in np.array_split(np.random.default_rng(0).permutation(new), min(updates, len(new))):
        try:
            model = update_model(
                model,
                encoded(model, study.cohort, batch),
                encoded(model, study.cohort, old) if shown else None,
                UpdateSettings(),
            ).model
        except InputError:
            return None
        old = np.r_[old, batch]
    return model


def report(table: pd.DataFrame) -> None:
    by_method = table.groupby("method", sort=False)
    worst = (
        {
            "least_kept": by_method["kept"].min(),
            "drift": by_method["drift"].max(),
            "refused": by_method["refused"].sum(),
        }
        if "kept" in table
        else {}
    )
    means = table.groupby(["cohort", "method"], sort=False).mean()
    print(means.groupby("method", sort=False).mean().assign(**worst).round(3).to_string())
    auc = means["auc"].unstack(sort=False)
    for title, chosen in groups_of(auc.index).items():
        for method in ("update", "without old data"):
            gain, gap = (auc.loc[chosen, name] - auc.loc[chosen, "before"] for name in (method, "anew"))
            print(
                f"{title}, {method}: AUC {interval(gain)} against before, and {interval(gain - gap)} against anew, "
                f"{gain.mean() / gap.mean():.0%} of the gap"
            )
    if len(auc) <= len(SITES):
        print(auc.round(3).to_string())


COMMAND = Command(run, (Flags, Settings))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.update_suite", sys.argv[1:]))
