"""How well the site can be told before and after ComBat, and what it does to the AUC within sites.

python -m experiments.harmonisation --data sex_fcon1000.csv
"""

import sys
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import latentjax
from latentjax.api.inputs import open_study
from latentjax.cli.flags import Command
from latentjax.config.options import required
from latentjax.data.splits import stratified_folds
from latentjax.models.batches import SCORES

OPTIONS = {"label": "dx", "subject": "id", "ignore": "age"}


@dataclass
class Flags:
    data: str = required("A table with the columns dx, id, site and age.")


def run(data: str) -> None:
    """Print the balanced accuracy of guessing the site, out of fold, and the paired difference in AUC."""
    for harmonise in (False, True):
        study = open_study(data, OPTIONS | {"harmonise": harmonise})
        sites = np.array([case.site for case in study.cohort.cases])
        guesses: dict[str, np.ndarray] = {}
        guessers = {
            "logistic": make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=300)),
            "trees": ExtraTreesClassifier(random_state=0),
        }
        for train, test in stratified_folds(study.labels, study.cases, 5, (0,)):
            x = np.nan_to_num(study.adjusted_on(train).examples.features[SCORES])
            for name, guesser in guessers.items():
                guesses.setdefault(name, sites.copy())[test] = guesser.fit(x[train], sites[train]).predict(x[test])
        found = {name: round(balanced_accuracy_score(sites, each), 3) for name, each in guesses.items()}
        print(f"harmonise={harmonise}: the site is told with {found}, where chance is {1 / len(set(sites)):.3f}")
    runs = {
        name: latentjax.cross_validate(data, harmonise=name == "ComBat", baselines=False, repeats=1, **OPTIONS)
        for name in ("ComBat", "plain")
    }
    print(latentjax.compare(runs).differences.round(3).to_string())


COMMAND = Command(run, (Flags,))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.harmonisation", sys.argv[1:]))
