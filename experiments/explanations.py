"""Checks of explanations on real data: planted scores, removal, agreement with SHAP, and speed.

python -m experiments.explanations --tables ../shared/data/suite
"""

import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import latentjax
from latentjax.api.inputs import open_data
from latentjax.cli.flags import Command
from latentjax.config.options import option, required
from latentjax.explanation.contributions import Contributions, contributions_of
from latentjax.explanation.reference import reference_of
from latentjax.explanation.swapping import players_of, swapped_logits
from latentjax.features.examples import as_examples, join_examples

NAMES = ("diabetes_pima", "heart_cleveland", "duchenne_carriers", "pd_voice_sakar2013", "glioma_grade", "liver_ilpd")
READING: dict[str, Any] = {"label": "dx", "subject": "id"}
EXPLAINED = 20


@dataclass(frozen=True)
class Flags:
    tables: str = required("A folder of tables with the columns id and dx.")
    names: tuple[str, ...] = option(NAMES, "The tables, each of two classes.")


def run(tables: str, names: tuple[str, ...] = NAMES) -> None:
    """Prints a row for each table."""
    every = {name: pd.read_csv(Path(tables) / f"{name}.csv") for name in names}
    rows = {name: planted(table) | beside_shap(table) for name, table in every.items()}
    print(pd.DataFrame(rows).round(3).to_string())


def planted(table: pd.DataFrame) -> dict[str, float]:
    """The real scores become noise, as labels are drawn anew from three of them."""
    rng, table = np.random.default_rng(0), table.drop_duplicates("id")
    numbers = table.drop(columns=["id", "dx"]).select_dtypes("number").dropna(axis=1)
    chosen = numbers.nunique().nlargest(3).index
    risk = (numbers[chosen].rank(pct=True) - 0.5).sum(axis=1) * 8 + rng.logistic(size=len(table))
    noise = {f"noise_{at}": rng.normal(size=len(table)).round(3) for at in range(10)}
    table = table.assign(dx=np.where(risk > 0, "patient", "control"), **noise)
    found = latentjax.cross_validate(table, baselines=False, **READING).metrics["importance"]
    return {
        "planted among the first three": len(set(list(found)[:3]) & set(chosen)),
        "planted above zero": sum(found[name]["low"] > 0 for name in chosen),
        "noise above zero, of 10": sum(found[name]["low"] > 0 for name in noise),
    }


def beside_shap(table: pd.DataFrame) -> dict[str, float]:
    """SHAP is given the same compiled network and the same single reference. Both are timed warm."""
    import shap

    tested = table["id"].isin(table["id"].drop_duplicates().sample(EXPLAINED, random_state=0))
    model = latentjax.train(table[~tested], **READING)
    examples = open_data(model, table[tested], {}, "predict")[1]
    players, cases = players_of(model.preprocessor), np.arange(EXPLAINED)
    joined, count = join_examples([examples, as_examples(reference_of(model))]), len(players.names)

    def log_odds(case: Any, own: np.ndarray) -> np.ndarray:
        each = np.full(len(own), case), np.full(len(own), EXPLAINED)
        return np.diff(
            model.calibration.log_probabilities(swapped_logits(model.network, players, joined, *each, own > 0.5))
        )[:, 0]

    def ours() -> Contributions:
        return contributions_of(model, examples, cases, np.ones(EXPLAINED, int))

    def theirs(kind: str, **options: Any) -> np.ndarray:
        found = []
        for case in cases:
            explainer = getattr(shap, kind)(lambda own, case=case: log_odds(case, own), np.zeros((1, count)))
            found.append(explainer.shap_values(np.ones((1, count)), silent=True, **options)[0])
        return np.array(found)

    ours()
    np.random.seed(0)
    truth, result = theirs("KernelExplainer", nsamples=16_384, l1_reg=False), {"inputs": float(count)}
    methods: dict[str, Any] = {
        "ours": lambda: ours().values,
        "sampler": lambda: theirs("SamplingExplainer"),
        "sampler at 1,024 runs": lambda: theirs("SamplingExplainer", nsamples=1024, min_samples_per_feature=20),
        "kernel": lambda: theirs("KernelExplainer", l1_reg=False),
    }
    for name, method in methods.items():
        start, values = time.perf_counter(), method()
        result[f"{name}: ms a subject"] = 1000 * (time.perf_counter() - start) / EXPLAINED
        result[f"{name}: % error"] = float(100 * np.linalg.norm(values - truth) / np.linalg.norm(truth))
    ranks, rng = (-abs(ours().values)).argsort(axis=1).argsort(axis=1), np.random.default_rng(0)
    for name, order in (("leading", ranks), ("random", rng.permuted(ranks, axis=1))):
        moves = [np.diff(log_odds(case, np.stack([order[case] >= 0, order[case] >= 1]))) for case in cases]
        result[f"move without the {name} input"] = float(np.abs(moves).mean())
    return result


COMMAND = Command(run, (Flags,))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.explanations", sys.argv[1:]))
