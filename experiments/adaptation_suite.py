"""Students beside models trained alone, on real cohorts. A student has a third of the columns, or MRI alone.

python -m experiments.adaptation_suite --data FOLDER
"""

import dataclasses
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.further_cohorts import groups_of, interval, score, studies, train_on
from latentjax.adaptation.teaching import adapt_model, student_study
from latentjax.cli.flags import Command
from latentjax.config.adaptation import AdaptSettings
from latentjax.config.options import option, required
from latentjax.config.training import Settings
from latentjax.data.cohort import Cohort
from latentjax.data.splits import Labels, stratified_folds
from latentjax.diagnosis.model import Model
from latentjax.training.study import Study

SMALLEST, LARGEST = 20, 60
SCENARIOS = {
    "same": "the teacher's own subjects",
    "small": f"a clinic of {SMALLEST} to {LARGEST} other people, with the student's inputs alone",
    "unlabelled": f"a clinic as large as the teacher's, in which {SMALLEST} people have labels",
}


@dataclass
class Flags:
    data: str = required("Folder that holds suite/ and tables/.")
    cohorts: tuple[str, ...] = option((), "Tables, folders of scans, or paths of tables of heads. Default: all tables.")
    scenarios: tuple[str, ...] = option(tuple(SCENARIOS), "Which to run.")
    seeds: tuple[int, ...] = option((0, 1, 2), "One split, and one choice of columns, for each.")


def run(
    data: str, cohorts: tuple = (), scenarios: tuple = Flags.scenarios, seeds: tuple = Flags.seeds, **options: Any
) -> None:
    """Print each method's figures on a quarter of the people, as means over cohorts."""
    show(pd.DataFrame(measure(Path(data), cohorts, scenarios, seeds, options)))


def measure(
    data: Path, cohorts: tuple, scenarios: tuple, seeds: tuple, options: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    for name, study in studies(data, cohorts, options):
        for seed in seeds:
            columns = np.random.default_rng(seed).permutation(list(study.preprocessor.columns)).tolist()
            inputs = columns[: max(round(len(columns) / 3), 1)] or ["mri"]
            rest, test = stratified_folds(study.labels, study.cases, 4, (seed,))[0]
            for scenario in scenarios:
                theirs = None
                for method, model in models(study, scenario, inputs, rest, seed):
                    figures, table = score(model, study.cohort, test)
                    theirs = table["prototype"] if theirs is None else theirs
                    if model.history[-1]["step"] == "adapt":
                        figures["teacher's prototype"] = (table["prototype"] == theirs).mean()
                    yield {"scenario": scenario, "cohort": name, "method": method, **figures}


def models(study: Study, scenario: str, inputs: list[str], cases: np.ndarray, seed: int) -> Iterator[tuple[str, Model]]:
    """The teacher first. `pooled` has the raw data of both, which no student has, and so bounds what one can gain."""
    theirs, ours, cohort = cases, cases, study.cohort
    if scenario == "small":
        ours, theirs = _some(study.labels, cases, int(np.clip(len(cases) // 4, SMALLEST, LARGEST)), seed)
    elif scenario == "unlabelled":
        ours, theirs = _some(study.labels, cases, len(cases) // 2, seed)
        cohort = _unlabelled(cohort, _some(study.labels, ours, SMALLEST, seed)[1])
    teacher, narrow = train_on(study, theirs), cohort.with_inputs(inputs)

    def student(clinic: Cohort, inherit: bool | None = None) -> Model:
        clinic = clinic.select(ours)
        return adapt_model(teacher, clinic, student_study(teacher, clinic, inputs, {}), AdaptSettings(inherit))

    alone = dataclasses.replace(study, cohort=narrow)
    yield from {"teacher": teacher, "alone": train_on(alone, ours)}.items()
    yield "adapt", student(cohort if scenario == "same" else narrow)
    if scenario == "unlabelled":
        yield "adapt, all inputs at hand", student(cohort)
        return
    yield "paper", student(cohort if scenario == "same" else narrow, False)
    if scenario == "small":
        yield from {"adapt, no labels": student(_unlabelled(narrow, ours)), "pooled": train_on(alone, cases)}.items()


def show(rows: pd.DataFrame) -> None:
    for scenario, table in rows.groupby("scenario", sort=False):
        means = table.drop(columns="scenario").groupby(["cohort", "method"], sort=False).mean()
        print(f"\n== {SCENARIOS[str(scenario)]}\n{means.groupby('method', sort=False).mean().round(3).to_string()}")
        auc = means["auc"].unstack(sort=False)
        if len(auc) < 5:
            print(auc.round(3).to_string())
        for title, chosen in groups_of(auc.index).items():
            gains = auc.loc[chosen].sub(auc.loc[chosen, "alone"], axis=0)
            for method in gains.columns.drop(["teacher", "alone"]):
                share = gains[method].mean() / gains["teacher"].mean()
                print(f"{title}, {method}: AUC {interval(gains[method])} against alone, {share:.0%} of the gap")


def _some(labels: Labels, cases: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """About `count` of `cases`, or at most half, with at least two of each class; and the others."""
    rng, share, chosen = np.random.default_rng(seed), min(count / len(cases), 0.5), []
    for code in range(len(labels.classes)):
        members = rng.permutation(cases[labels.codes[cases] == code])
        chosen += members[: max(round(share * len(members)), 2)].tolist()
    return np.sort(chosen), np.setdiff1d(cases, chosen)


def _unlabelled(cohort: Cohort, cases: np.ndarray) -> Cohort:
    blank = (dataclasses.replace(case, label=None) if at in cases else case for at, case in enumerate(cohort.cases))
    return dataclasses.replace(cohort, cases=tuple(blank))


COMMAND = Command(run, (Flags, Settings))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.adaptation_suite", sys.argv[1:]))
