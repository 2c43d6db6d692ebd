"""How often the checks stop or refer honest data: each table is halved, and one half is tested on the other.

python -m experiments.false_alarms --data SUITE

SUITE is a folder of CSV files with the columns `id` and `dx`.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import latentjax
from latentjax.checks.score_profile import LACKING, ODD, OUT_OF_RANGE
from latentjax.cli.flags import Command
from latentjax.config.options import option, required
from latentjax.diagnosis.prediction import FAR_OUTSIDE


@dataclass
class Flags:
    data: str = required("Folder of tables.")
    seeds: tuple[int, ...] = option((0, 1, 2), "One halving for each.")


def halving(table: pd.DataFrame, seed: int) -> dict[str, float]:
    """Whether it was stopped, and the shares referred in all, only by a check of the scores, and unanswered."""
    people = np.random.default_rng(seed).permutation(table["id"].unique())
    trained_on = table["id"].isin(people[: len(people) // 2])
    try:
        model = latentjax.train(table[trained_on], label="dx", subject="id", seed=seed)
        found = latentjax.evaluate(model, table[~trained_on], baselines=False).predictions
    except latentjax.InputError as error:
        print(error)
        return {"stopped": 1}
    # The range of a single row is also checked as the network's input, so it is new only among several rows.
    checks = {FAR_OUTSIDE, LACKING, ODD} | (set() if table["id"].is_unique else {OUT_OF_RANGE})
    by_checks = found["refer"] & found["refer_reason"].str.split("; ").map(checks.issuperset)
    shares = {"referred": found["refer"], "by_checks_alone": by_checks, "unanswered": found["predicted"].isna()}
    return {"stopped": 0, **{name: marked.mean() for name, marked in shares.items()}}


def run(data: str, seeds: tuple[int, ...] = Flags.seeds) -> None:
    """Print each table's means over the halvings."""
    tables = {path.stem: pd.read_csv(path) for path in sorted(Path(data).glob("*.csv"))}
    means = {name: pd.DataFrame([halving(table, seed) for seed in seeds]).mean() for name, table in tables.items()}
    results = pd.DataFrame(means).T
    print(pd.concat([results, results.agg(["mean", "max"])]).round(3).to_string())


COMMAND = Command(run, (Flags,))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.false_alarms", sys.argv[1:]))
