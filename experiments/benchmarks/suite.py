"""The default study of each table in a folder, beside CatBoost's defaults on as many folds. As a module, that peer."""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

PATIENCE = 45


def run(tables: str | None) -> Iterator:
    from experiments.benchmarks.study import beside
    from experiments.benchmarks.timing import Row

    ratios = []
    for path in sorted(Path(tables).glob("*.csv")) if tables else ():
        row = beside(path.stem, "CatBoost", 1, path, ("--label=dx", "--subject=id"), (__name__,), PATIENCE)
        ratios.append(row.ratio)
        yield row
    if ratios:
        yield Row("geometric mean over the tables", "CatBoost", geometric_mean(ratios), 2)


def catboost_auc(path: str) -> float:
    """Categories are given as columns of 0 and 1, and a wide table's columns are sampled, as both are faster."""
    import pandas as pd
    from catboost import CatBoostClassifier
    from sklearn.model_selection import StratifiedGroupKFold, cross_val_score

    table = pd.read_csv(path)
    x = pd.get_dummies(table.drop(columns=["id", "dx"]), dtype=float).to_numpy()
    model = CatBoostClassifier(verbose=False, allow_writing_files=False, rsm=min(1, 100 / x.shape[1]))
    repeats = (StratifiedGroupKFold(5, shuffle=True, random_state=seed) for seed in range(3))
    folds = [fold for one in repeats for fold in one.split(x, table["dx"], table["id"])]
    return cross_val_score(model, x, table["dx"], cv=folds, scoring="roc_auc_ovr").mean()


if __name__ == "__main__":
    print(catboost_auc(sys.argv[1]))
