"""Whole commands on generated tables, from a cold cache: a usual one beside CatBoost, and ever wider ones."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.benchmarks.timing import Row, run_command, seconds

FLAGS = ("--label=dx", "--subject=id")
CATBOOST = """
import sys, pandas
from catboost import CatBoostClassifier
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
table = pandas.read_csv(sys.argv[1])
model = CatBoostClassifier(verbose=False, allow_writing_files=False)
folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0)
cross_val_score(model, table.drop(columns=["id", "dx"]), table["dx"], cv=folds, scoring="roc_auc")
"""


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:

        def timed(command: str, people: int, columns: int, cache: str, *flags: str) -> tuple[float, float]:
            data, out = _write(Path(name), people, columns), Path(tempfile.mkdtemp(dir=name), "out")
            return run_command(command, f"--data={data}", f"--out={out}", *FLAGS, *flags, cache=Path(name, cache))

        peer = seconds(
            lambda: subprocess.run([sys.executable, "-c", CATBOOST, _write(Path(name), 302, 13)], check=True)
        )
        (cold, _), (bare, _) = (
            timed("cross_validate", 302, 13, "a"),
            timed("cross_validate", 302, 13, "b", "--nobaselines"),
        )
        compiled = len(list(Path(name, "a", "compiled").iterdir()))
        similar, _ = timed("cross_validate", 280, 19, "a")
        anew = len(list(Path(name, "a", "compiled").iterdir())) - compiled
        long, _ = timed("cross_validate", 3020, 13, "c")
        (narrow, _), (wide, peak) = timed("train", 200, 2000, "d"), timed("train", 200, 20_000, "e")
    return [
        Row(
            "cross_validate of 302 x 13",
            "CatBoost's defaults",
            peer / cold,
            2,
            f"{cold:.1f} s; {bare:.1f} s with no baselines",
        ),
        Row(
            "then of 280 x 19",
            "CatBoost on the first",
            peer / similar,
            None,
            f"{similar:.1f} s, {anew} programs compiled",
        ),
        Row("ten times the people", "ten times the time", 10 * cold / long, 1, f"{long:.0f} s"),
        Row(
            "train on 200 x 20,000",
            "a budget of 30 s",
            30 / wide,
            1,
            f"{wide:.0f} s and {peak:.1f} GB; {narrow:.0f} s for a tenth",
        ),
    ]


def _write(folder: Path, people: int, columns: int) -> Path:
    ill, values = np.arange(people) % 2, np.random.default_rng(0).normal(size=(people, columns))
    values[:, :8] += 0.6 * ill[:, None]
    table = pd.DataFrame(values.round(4)).add_prefix("score")
    facts = pd.DataFrame({"id": [f"p{at}" for at in range(people)], "dx": np.where(ill, "patient", "control")})
    pd.concat([facts, table], axis=1).to_csv(path := folder / f"{people}x{columns}.csv", index=False)
    return path
