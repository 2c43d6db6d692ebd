"""How often the AUC's interval covers with the real network, on subsamples of a large real table.

    python -m experiments.real_coverage --data nhanes_cognition_2011_2014.csv

The task is to tell who went to college by test scores. The truth is the folds' models' AUC on everyone else.
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from latentjax.cli.flags import Command
from latentjax.config.options import option, required
from latentjax.data.splits import Labels, stratified_folds
from latentjax.evaluation.metrics import Scorer
from latentjax.features.examples import as_examples
from latentjax.models.batches import SCORES, Input
from latentjax.runtime import machine
from latentjax.training.closed_form import solve_ensemble
from latentjax.training.inference import run_network

TESTS = ["CFDCST1", "CFDCST2", "CFDCST3", "CFDCSR", "CFDAST", "CFDDS"]
CLASSES, REPEATS = ("school", "college"), 3


@dataclass
class Flags:
    data: str = required("The NHANES table of cognitive scores.")
    subjects: tuple[int, ...] = option((30, 100, 300), "Sizes of the subsamples.")
    folds: int = option(5, "Folds of each cross-validation.")
    runs: int = option(100, "Subsamples of each size.")
    shuffle: bool = option(False, "Shuffle the labels, so that there is no signal.")


def run(
    data: str, subjects: tuple = Flags.subjects, folds: int = Flags.folds, runs: int = Flags.runs, shuffle: bool = False
) -> None:
    """Print the coverage and the median width for each size."""
    machine.keep_compiled_code()
    table = pd.read_csv(data).dropna(subset=["CFDAST"]).query("DMDEDUC2 <= 5")
    x, codes = table[TESTS].to_numpy(np.float32), (table["DMDEDUC2"] >= 4).to_numpy(int)
    for size in subjects:
        with threadpool_limits(1):
            found = [_one(x, codes, size, folds, shuffle, np.random.default_rng((size, at))) for at in range(runs)]
        low, truth, high = np.array(found).T
        covers = np.mean((low <= truth) & (truth <= high))
        print(f"{size} subjects: covers {covers:.0%}, width {np.median(high - low):.2f}, true AUC {truth.mean():.2f}")


def _one(x: np.ndarray, codes: np.ndarray, size: int, folds: int, shuffle: bool, rng: np.random.Generator) -> tuple:
    labels = Labels(rng.permutation(codes) if shuffle else codes, np.arange(len(x)), CLASSES)
    cases = np.sort(
        [rng.choice(np.flatnonzero(labels.codes == code), size // 2, replace=False) for code in (0, 1)], None
    )
    others = np.setdiff1d(labels.subjects, cases)
    examples, parts, truths = as_examples({SCORES: Input(x[:, None], np.ones(len(x), np.float32))}), [], []
    for repeat in range(REPEATS):
        for fold, (train, test) in enumerate(stratified_folds(labels, cases, folds, (repeat,))):
            network = solve_ensemble(x, labels, train, (repeat, fold))
            p = softmax(run_network(network, examples, np.r_[test, others]).logits, axis=1)
            truths.append(roc_auc_score(labels.codes[others], p[len(test) :, 1]))
            part = pd.DataFrame(p[: len(test)], columns=[f"p_{name}" for name in CLASSES])
            parts.append(
                part.assign(subject=test, label=np.array(CLASSES)[labels.codes[test]], repeat=repeat, fold=fold)
            )
    figure = Scorer(CLASSES).figures(pd.concat(parts))["auc"]
    assert figure is not None
    return figure["low"], np.mean(truths), figure["high"]


COMMAND = Command(run, (Flags,))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.real_coverage", sys.argv[1:]))
