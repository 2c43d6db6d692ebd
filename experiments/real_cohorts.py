"""The default settings on public cohorts, beside logistic regression and a random forest on the same folds.

    python -m experiments.real_cohorts --data FOLDER

third_party/README.md says where each cohort comes from.
"""

import dataclasses
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from latentjax.api.inputs import open_study
from latentjax.cli.flags import Command
from latentjax.config.evaluation import Folding
from latentjax.config.options import option, required
from latentjax.config.training import Settings
from latentjax.evaluation.baselines import conventional_baselines
from latentjax.evaluation.cross_validation import make_splits, out_of_fold
from latentjax.evaluation.metrics import Scorer
from latentjax.training.study import Study

COHORTS: dict[str, tuple[str, dict[str, str]]] = {
    "glioma_slabs": ("glioma_slabs", {}),
    "wu_adrc_al": ("tables/wu_adrc_al.csv", {"label": "group"}),
    "darwin": ("tables/darwin.csv", {"label": "class", "subject": "ID"}),
    "sakar": ("tables/parkinsons_voice_sakar_subset.csv", {"label": "class", "subject": "id"}),
    "oxford": ("tables/parkinsons_voice_oxford.csv", {"label": "status", "subject": "subject"}),
    "paquid": ("tables/paquid.csv", {"label": "dem", "subject": "ID", "ignore": "agedem"}),
}


@dataclass
class Flags:
    data: str = required("Folder that holds glioma_slabs/ and tables/.")
    cohorts: tuple[str, ...] = option(tuple(COHORTS), "Which cohorts to run.")
    seeds: tuple[int, ...] = option((0, 1, 2), "One five-fold cross-validation for each.")
    shuffle: bool = option(False, "Shuffle the labels between people, which must give an AUC near 0.5.")


def run(data: str, **options: Any) -> None:
    """Print the mean AUC by subject, and its value for each seed."""
    cohorts, seeds = options.pop("cohorts", COHORTS), options.pop("seeds", Flags.seeds)
    shuffle = options.pop("shuffle", False)
    for name in cohorts:
        path, columns = COHORTS[name]
        aucs: dict[str, list[float]] = {}
        for seed in seeds:
            study = open_study(Path(data) / path, {**columns, **options, "seed": seed})
            study = shuffled(study, seed) if shuffle else study
            repeats, scorer = (make_splits(study, Folding(repeats=1)), Scorer(study.labels.classes, study.positive))
            tables = {"latentjax": out_of_fold(study, repeats), **conventional_baselines(study, repeats)}
            for method, table in tables.items():
                auc = scorer.figures(table)["auc"]
                aucs.setdefault(method, []).append(auc["value"] if auc else np.nan)
        figures = (f"{method} {np.mean(each):.3f} {np.round(each, 3)}" for method, each in aucs.items())
        print(name, *figures, sep="  ", flush=True)


def shuffled(study: Study, seed: int) -> Study:
    codes = np.random.default_rng(seed).permutation(study.labels.codes)
    cases = tuple(
        dataclasses.replace(case, label=study.labels.classes[code])
        for case, code in zip(study.cohort.cases, codes, strict=True)
    )
    cohort = dataclasses.replace(study.cohort, cases=cases)
    return dataclasses.replace(study, cohort=cohort, labels=study.labels._replace(codes=codes))


COMMAND = Command(run, (Flags, Settings), hidden=("seed",))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.real_cohorts", sys.argv[1:]))
