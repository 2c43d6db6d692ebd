"""The default on real clinical tables, beside classical learners on the same folds and features.

    python -m experiments.table_suite --data FOLDER

third_party/README.md says where the tables come from. The peers' answers are cached, as they take ten minutes.
"""

import hashlib
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.utils.parallel import Parallel, delayed

from experiments.benchmarks.table_peers import BLENDED, peers
from experiments.real_cohorts import COHORTS, shuffled
from latentjax.api.inputs import open_study
from latentjax.cli.flags import Command
from latentjax.config.evaluation import Folding
from latentjax.config.options import option, required
from latentjax.config.training import Settings
from latentjax.data.splits import Split
from latentjax.evaluation.cross_validation import make_splits, out_of_fold
from latentjax.models.batches import SCORES
from latentjax.runtime import machine
from latentjax.runtime.cache import Cache

# Every third table of the suite. No setting was chosen on these.
SET_ASIDE = ("arrhythmia", "dermatology", "ercp_pancreatitis", "icu_death", "pd_rbd_speech", "subarachnoid_outcome")
SMALL = 130
OURS = "latentjax"


@dataclass
class Flags:
    data: str = required("Folder that holds suite/ and tables/.")
    tables: tuple[str, ...] = option((), "Which tables to run. Default: all.")
    seeds: tuple[int, ...] = option((0, 1, 2), "One five-fold cross-validation for each.")
    shuffle: bool = option(False, "Shuffle the labels between people, and run no peers. AUC must be near 0.5.")


def run(
    data: str, tables: tuple[str, ...] = (), seeds: tuple = Flags.seeds, shuffle: bool = False, **options: Any
) -> None:
    """Print AUC within folds, log loss, rank and time, with the standard error of each difference from ours."""
    rows = []
    for name, (path, columns) in sources(Path(data)).items():
        for seed in seeds if name in tables or not tables else ():
            rows += [{"table": name, **row} for row in compare(path, columns | options | {"seed": seed}, shuffle)]
    means = pd.DataFrame(rows).groupby(["table", "method"], sort=False).mean()
    auc, people = means["auc"].unstack(sort=False), means["people"].groupby("table", sort=False).first()
    print(
        auc.assign(behind=auc.drop(columns=OURS).max(axis=1) - auc[OURS], people=people.astype(int))
        .round(3)
        .to_string()
    )
    groups = {
        "all": people > 0,
        f"of at most {SMALL} people": people <= SMALL,
        "set aside": people.index.isin(SET_ASIDE),
    }
    for title, chosen in groups.items():
        if chosen.any():
            print(f"\n{chosen.sum()} tables, {title}\n{summary(means.loc[people.index[chosen]]).round(3).to_string()}")


def sources(data: Path) -> dict[str, tuple[Path, dict[str, str]]]:
    suite = {path.stem: (path, {"label": "dx", "subject": "id"}) for path in sorted((data / "suite").glob("*.csv"))}
    return suite | {name: (data / path, columns) for name, (path, columns) in COHORTS.items() if path.endswith(".csv")}


def compare(path: Path, options: dict[str, Any], shuffle: bool) -> Iterator[dict[str, Any]]:
    study = open_study(path, options)
    study = shuffled(study, study.settings.seed) if shuffle else study
    (splits,), codes = make_splits(study, Folding(repeats=1)), study.labels.codes
    start = time.process_time()
    table = out_of_fold(study, [splits]).reindex(study.cases)
    answers = {OURS: (table[[f"p_{name}" for name in study.labels.classes]].to_numpy(), time.process_time() - start)}
    if not shuffle:
        answers |= peer_answers(study.examples.features[SCORES], codes, splits, study.settings.seed)
    for method, (probabilities, seconds) in answers.items():
        yield {"method": method, **figures(probabilities, codes, splits), "seconds": seconds, "people": len(codes)}


def peer_answers(x: np.ndarray, codes: np.ndarray, splits: Any, seed: int) -> dict[str, tuple[np.ndarray, float]]:
    """Each peer's out-of-fold probabilities, and its CPU seconds."""
    least = min(np.bincount(codes[train]).min() for train, _ in splits)
    key = hashlib.sha256(b"".join(each.tobytes() for each in (x, codes, *(test for _, test in splits)))).hexdigest()
    answers = {}
    for name, model in peers(x.shape[1], least, seed).items():
        cache = Cache("peers", (name, seed), np.dtype(float))
        if (stored := cache.get(key)) is None:
            folds = Parallel(machine.cores())(delayed(_fit)(model, x, codes, split) for split in splits)
            probabilities = np.zeros((len(x), codes.max() + 1))
            probabilities[np.concatenate([test for _, test in splits])] = np.vstack([each for each, _ in folds])
            cache.put(key, stored := np.append(probabilities, sum(seconds for _, seconds in folds)))
        answers[name] = stored[:-1].reshape(len(x), -1), stored[-1]
    blended, seconds = zip(*(answers[name] for name in BLENDED), strict=True)
    return answers | {"blend": (np.mean(blended, axis=0), sum(seconds))}


def _fit(model: Any, x: np.ndarray, codes: np.ndarray, split: Split) -> tuple[np.ndarray, float]:
    start = time.process_time()
    return model.fit(x[split.train], codes[split.train]).predict_proba(x[split.test]), time.process_time() - start


def figures(probabilities: np.ndarray, codes: np.ndarray, splits: Any) -> dict[str, float]:
    """AUC is the mean over folds and classes. A forest can say 0, so the log loss counts nothing as under 0.001."""
    truth, tested = np.eye(probabilities.shape[1])[codes], np.concatenate([test for _, test in splits])
    auc = np.mean([roc_auc_score(truth[test], probabilities[test]) for _, test in splits])
    clipped = probabilities[tested].clip(1e-3)
    return {"auc": auc, "log_loss": log_loss(codes[tested], clipped / clipped.sum(axis=1, keepdims=True))}


def summary(means: pd.DataFrame) -> pd.DataFrame:
    """A difference is ours less the method's, paired by table."""
    auc, loss, seconds = (means[name].unstack(sort=False) for name in ("auc", "log_loss", "seconds"))
    gain, saving = (each.rsub(each[OURS], axis=0) for each in (auc, loss))
    columns = {"auc": auc.mean(), "difference": gain.mean(), "se": gain.sem()}
    columns |= {"log loss": loss.mean(), "its difference": saving.mean(), "its se": saving.sem()}
    return pd.DataFrame(columns | {"rank": auc.rank(axis=1, ascending=False).mean(), "CPU s": seconds.mean()})


COMMAND = Command(run, (Flags, Settings), hidden=("seed",))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.table_suite", sys.argv[1:]))
