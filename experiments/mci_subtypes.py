"""The twelve tasks of Senanayake et al. (2017), for each wave: Figures 1 to 3 and Table 4.

    python -m experiments.mci_subtypes --data scores.csv --label diagnosis --subject id --visit wave --out DIR

Without --data it runs on a generated cohort of the paper's shape.
"""

import dataclasses
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from latentjax.cli.flags import Command
from latentjax.config.evaluation import Folding
from latentjax.config.options import option, required, split_options
from latentjax.config.reading import Reading
from latentjax.config.training import Settings, make_settings
from latentjax.data.cohort import Cohort
from latentjax.data.sources import read_cohort, warn_of_left_out
from latentjax.data.subtypes import SUBTYPES, label_subtypes
from latentjax.data.synthetic_scores import synthetic_domains, synthetic_norms, synthetic_waves
from latentjax.errors import InputError
from latentjax.evaluation.baselines import conventional_baselines
from latentjax.evaluation.cross_validation import make_splits, out_of_fold
from latentjax.evaluation.metrics import Scorer
from latentjax.runtime import machine
from latentjax.runtime.outputs import staged, write_csv
from latentjax.training.study import Study, find_class, prepare

AMNESTIC, NON_AMNESTIC = {"sd-aMCI", "md-aMCI"}, {"sd-naMCI", "md-naMCI"}
GROUPS = {name: {name} for name in SUBTYPES} | {"aMCI": AMNESTIC, "naMCI": NON_AMNESTIC, "MCI": AMNESTIC | NON_AMNESTIC}
REST = "rest"
# Table 3 of the paper. The first of each pair counts as disease.
TASKS = (
    *(("MCI", "CN"), ("aMCI", "CN"), ("naMCI", "CN"), ("aMCI", "naMCI")),
    *(("md-aMCI", "sd-aMCI"), ("md-naMCI", "sd-naMCI")),
    *((name, REST) for name in ("aMCI", "naMCI", "sd-naMCI", "md-naMCI", "sd-aMCI", "md-aMCI")),
)
CIRCULAR = "Labels that were derived from these scores make the tasks circular: they show no clinical accuracy."


@dataclass
class Flags:
    out: str = required("New folder for results.csv.")
    data: str | None = option(None, "A table whose --label holds the five subtypes; --visit names the wave.")
    rule_labels: str | None = option(None, "Output of `latentjax subtypes` for it, to show the rule as a baseline.")
    folds: int = option(5, "Folds of the cross-validation.")


def run(out: str, data: str | None = None, rule_labels: str | None = None, folds: int = 5, **options: Any) -> None:
    """Reproduce the twelve binary tasks of Senanayake et al. (2017)."""
    machine.keep_compiled_code()
    reading_options, training = split_options(options, Reading, Settings)
    reading, settings = Reading(**reading_options), make_settings({"decision": "likeliest"} | training, has_scans=False)
    with staged(out) as folder:
        waves = _generated(settings.seed) if data is None else _read(data, rule_labels, reading)
        rows = [
            {"wave": wave, "task": " vs ".join(task), **row, "synthetic": cohort.synthetic}
            for wave, cohort, rule in waves
            for task in TASKS
            for row in run_task(cohort, rule, task, settings, folds)
        ]
        results = pd.DataFrame(rows).assign(caution=CIRCULAR)
        folder.mkdir()
        write_csv(results, folder / "results.csv")
    print("SYNTHETIC DATA. " * bool(results["synthetic"].any()) + CIRCULAR)
    for metric in {"accuracy", "auc"} & set(results):
        shown = results.pivot_table(metric, ["wave", "task"], "method", sort=False)
        print(f"\n{metric}\n{shown.round(3).to_string()}")
    for row in results[results["note"] != ""].itertuples():
        print(f"wave {row.wave}, {row.task}: {row.note}")


def run_task(
    cohort: Cohort, rule: dict[str, str], task: tuple[str, str], settings: Settings, folds: int
) -> Iterator[dict[str, Any]]:
    """A row for each method. `rule` gives subjects' subtypes by the plain rule, where known."""
    sizes = {name: len({c.subject for c in cohort.cases if side(c.label, task) == name}) for name in task}
    counts = {"positives": sizes[task[0]], "negatives": sizes[task[1]]}
    if (smallest := min(sizes.values())) < max(folds, 4):
        yield {**counts, "method": "", "note": f"not run: a class has {smallest} subjects, too few for {folds} folds"}
        return
    study = task_study(cohort, task, settings)
    repeats = make_splits(study, Folding(folds=folds, repeats=1))
    table = out_of_fold(study, repeats)
    who = table[["subject", "label"]]
    methods = {
        "single": who.assign(**{f"p_{name}": table[f"single_{name}"] for name in task}),
        "ensemble": table,
        "vote": who.assign(predicted=table["vote"]),
        **conventional_baselines(study, repeats),
    }
    if rule:
        # Where the rule names neither side, it has not found the disease.
        methods["rule"] = who.assign(predicted=[side(rule.get(name), task) or task[1] for name in who["subject"]])
    scorer = Scorer(study.labels.classes, task[0])
    for method, answers in methods.items():
        figures = scorer.figures(answers)
        row = {**counts, "method": method, "note": ""}
        for metric in ("accuracy", "balanced_accuracy", "auc"):
            if figure := figures.get(metric):
                row |= {metric: figure["value"], f"{metric}_low": figure["low"], f"{metric}_high": figure["high"]}
        yield row


def task_study(cohort: Cohort, task: tuple[str, str], settings: Settings) -> Study:
    """Subjects on neither side lose their label, and so serve only for pretraining."""
    cases = tuple(dataclasses.replace(case, label=side(case.label, task)) for case in cohort.cases)
    return prepare(dataclasses.replace(cohort, cases=cases), Reading(), settings)


def side(label: str | None, task: tuple[str, str]) -> str | None:
    subtype = find_class(label, SUBTYPES) if isinstance(label, str) else None
    return subtype and next((name for name in task if name == REST or subtype in GROUPS[name]), None)


def _generated(seed: int) -> Iterator[tuple[str, Cohort, dict[str, str]]]:
    for wave, table in enumerate(synthetic_waves(seed=seed), start=1):
        rule = label_subtypes(table, synthetic_domains(wave), synthetic_norms(), reading=Reading(subject="subject"))
        yield str(wave), generated_cohort(table), dict(zip(rule["subject"], rule["subtype"], strict=True))


def generated_cohort(table: pd.DataFrame) -> Cohort:
    reading = Reading(label="diagnosis", subject="subject", visit="wave", ignore=("age", "sex", "education"))
    return read_cohort(table, reading)


def _read(data: str, rule_labels: str | None, reading: Reading) -> Iterator[tuple[str, Cohort, dict[str, str]]]:
    cohort = read_cohort(data, reading)
    warn_of_left_out(cohort)
    if not cohort.classes or any(find_class(label, SUBTYPES) is None for label in cohort.classes):
        raise InputError(
            f"--label must name a column that holds only {', '.join(SUBTYPES)}, and it holds: "
            f"{', '.join(cohort.classes) or 'nothing'}. latentjax subtypes --with_scores makes such a table."
        )
    rule = pd.read_csv(rule_labels, dtype=str) if rule_labels else pd.DataFrame(columns=["subject", "subtype"])
    for wave in sorted({case.visit or "" for case in cohort.cases}):
        cases = tuple(case for case in cohort.cases if (case.visit or "") == wave)
        given = cohort.scores.iloc[[row for case in cases for row in case.rows]].notna().any()
        own = rule[rule["visit"] == wave] if "visit" in rule else rule
        of_wave = dataclasses.replace(cohort, cases=cases, scores=cohort.scores.loc[:, given])
        yield wave or "1", of_wave, dict(zip(own["subject"], own["subtype"], strict=True))


COMMAND = Command(run, (Flags, Reading, Settings))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.mci_subtypes", sys.argv[1:]))
