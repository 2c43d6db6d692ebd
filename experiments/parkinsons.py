"""Tables I to III and Figure 2 of Kollia et al. (2019), on the NTUA download or any folder of scans.

python -m experiments.parkinsons --flagfile experiments/parkinsons.flags --data NTUA --out DIR
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.centroid_figure import write_centroid_figure
from latentjax.api.inputs import open_study
from latentjax.api.training import save_model
from latentjax.cli.flags import Command
from latentjax.config.options import option, required
from latentjax.config.reading import Reading
from latentjax.config.training import Settings
from latentjax.data.splits import Split, hold_out
from latentjax.diagnosis.fitting import Fitted, fit
from latentjax.diagnosis.prediction import diagnose
from latentjax.errors import InputError
from latentjax.evaluation.metrics import Scorer
from latentjax.evaluation.wording import show
from latentjax.runtime.outputs import staged, write_csv
from latentjax.training.inference import run_network
from latentjax.training.study import Study


@dataclass
class Flags:
    data: str = required("The NTUA data set as downloaded, or another folder of scans in two classes.")
    out: str = required("New folder for the tables, the figure and both models.")
    test_subjects: tuple[int, ...] = option((2, 4), "How many controls and patients to test on.")


def run(data: str, out: str, test_subjects: tuple[int, ...] = (2, 4), **options: Any) -> None:
    """Reproduce Tables I to III and Figure 2 of Kollia et al. (2019)."""
    with staged(out) as folder:
        folder.mkdir()
        rows = []
        for head in ("cnn", "cnn_rnn"):
            study = open_study(data, {"preset": "paper", **options, "head": head})
            split = fixed_split(study, test_subjects)
            (fitted,) = fit(study, [split.train])
            save_model(fitted.finished(study.cohort), folder / head)
            rows.append(_accuracy(study, fitted, split))
        tables = {"table_1": pd.DataFrame(rows), **_cluster_tables(study, fitted, split, folder)}
        for name, table in tables.items():
            table = table.assign(synthetic=True) if study.cohort.synthetic else table
            write_csv(table, folder / f"{name}.csv")
            print(f"{name}\n{table.to_string(index=False)}\n")


def fixed_split(study: Study, counts: tuple[int, ...]) -> Split:
    """Test subjects who have every modality. The paper does not name its six; `--seed` does not change ours."""
    labels, cohort = study.labels, study.cohort
    if len(labels.classes) != 2 or len(counts) != 2 or study.positive is None:
        raise InputError(
            "This launch needs two classes, of which --positive names the disease, and two numbers in --test_subjects."
        )
    complete = np.array([len(case.scans) == len(cohort.modalities) for case in cohort.cases])
    rng, tested = np.random.default_rng(2019), []
    for code, name in enumerate(labels.classes):
        count, people = (counts[name == study.positive], np.unique(labels.subjects[complete & (labels.codes == code)]))
        if not 0 < count < len(people):
            raise InputError(f"'{name}' has {len(people)} subjects with every modality. Change --test_subjects.")
        tested += list(rng.choice(people, count, replace=False))
    return hold_out(labels, study.cases, np.array(tested, dtype=object))


def _accuracy(study: Study, fitted: Fitted, split: Split) -> dict[str, Any]:
    model, examples = fitted.model, fitted.trained.examples
    rows = examples.rows(split.test)
    answers = model.calibration.probabilities(run_network(model.network, examples, rows).logits).argmax(axis=1)
    table = diagnose(model, study.cohort, examples, split.test).table
    figures = Scorer(model.classes, model.positive, refitted=False).figures(table)
    return {
        "head": model.settings.head,
        "dense": "-".join(map(str, model.settings.dense)),
        "recurrent": "-".join(map(str, model.settings.recurrent)),
        "test_subjects": len(split.test),
        "accuracy_by_subject": show(figures["accuracy"]),
        "accuracy_by_example_as_in_paper": round(np.mean(answers == study.labels.codes[examples.case[rows]]), 3),
    }


def _cluster_tables(study: Study, fitted: Fitted, split: Split, folder: Path) -> dict[str, pd.DataFrame]:
    model, examples = fitted.model, fitted.trained.examples
    trained, tested = (diagnose(model, study.cohort, examples, cases) for cases in split)
    write_centroid_figure(model, folder / "figure_2.png", trained.latents, trained.table["label"].to_numpy())
    shares = [
        {"prototype": number, "label": card.label, "share": round(card.share, 3), "purity": round(card.purity, 3)}
        for number, card in enumerate(model.prototypes.cards, start=1)
    ]
    counts = pd.DataFrame(tested.counts).rename(columns=lambda at: f"t{at + 1}")
    return {"table_2": pd.DataFrame(shares), "table_3": tested.table[["subject", "label"]].join(counts)}


COMMAND = Command(run, (Flags, Reading, Settings), hidden=("head",))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.parkinsons", sys.argv[1:]))
