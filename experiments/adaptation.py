"""Tables V and VI of Kollia et al. (2019), and what else a clinic could do, on the same folds.

    python -m experiments.adaptation --data SCANS --student mri --out adaptation

Each fold trains its own teacher. `adapt` is the product as it comes, and `adapt_own_inputs` the same where
the clinic has nothing but the student's inputs. The other students follow the paper, with each form of the centroid
loss and several values of eta.
"""

import dataclasses
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from latentjax.adaptation.teaching import adapt_model, student_study
from latentjax.api.inputs import open_study
from latentjax.cli.commands import SYNTHETIC_NOTICE
from latentjax.cli.flags import Command
from latentjax.config.adaptation import AdaptSettings
from latentjax.config.evaluation import Folding
from latentjax.config.options import option, required, split_options
from latentjax.config.reading import Reading
from latentjax.config.training import Settings
from latentjax.data.splits import Split, stratified_folds
from latentjax.diagnosis.fitting import fit
from latentjax.diagnosis.prediction import diagnose
from latentjax.errors import InputError
from latentjax.evaluation.cross_validation import make_splits
from latentjax.evaluation.metrics import Scorer
from latentjax.runtime import machine
from latentjax.runtime.outputs import check_free, staged, write_csv
from latentjax.training.study import Study

# A higher rate than the product's, so that the losses move the student far enough to differ.
PAPER = AdaptSettings(inherit=False, adapt_learning_rate=1e-3)
METHODS = {
    "adapt": AdaptSettings(),
    "adapt_own_inputs": AdaptSettings(),
    **{loss: dataclasses.replace(PAPER, loss=loss) for loss in ("printed", "squared", "cross_entropy")},
    **{f"eta_{eta:g}": dataclasses.replace(PAPER, eta=eta) for eta in (0.0, 0.1, 0.9, 1.0)},
}


def predictions(
    study: Study, inputs: Sequence[str], splits: Sequence[Split], repeat: int, apart: int, methods: Sequence[str]
) -> Iterator[pd.DataFrame]:
    """For each fold and method, the test subjects' diagnoses, and their examples counted by prototype."""
    seed = (study.settings.seed, repeat)
    shares = [stratified_folds(study.labels, train, apart, seed)[0] if apart else (train, train) for train, _ in splits]
    teachers = [one.finished(study.cohort) for one in fit(study, [theirs for theirs, _ in shares], repeat)]
    for fold, (split, teacher, (_, ours)) in enumerate(zip(splits, teachers, shares, strict=True), start=1):
        clinic = student_study(teacher, study.cohort, inputs, {})
        models = {"teacher": teacher, "alone": next(fit(clinic, [ours], repeat)).model}
        for name in methods:
            cohort = clinic.cohort if name == "adapt_own_inputs" else study.cohort
            models[name] = adapt_model(teacher, cohort, clinic, METHODS[name], ours)
        for name, model in models.items():
            found = diagnose(model, study.cohort, model.preprocessor(study.cohort), split.test)
            counts = pd.DataFrame(found.counts).rename(columns=lambda at: f"t{at + 1}")
            table = found.table.filter(regex="^(subject|visit|label|predicted|p_.*|prototype.*)$").join(counts)
            yield table.assign(method=name, repeat=repeat + 1, fold=fold)


def summarise(tables: Mapping[str, pd.DataFrame], scorer: Scorer) -> pd.DataFrame:
    """Each method's figures, its paired gain over `alone`, and its prototypes' over its own output."""
    teacher, alone = tables["teacher"], tables["alone"]
    gap = scorer.paired_difference(teacher, alone)["auc"]
    rows = []
    for name, table in tables.items():
        figures, gain = scorer.figures(table), scorer.paired_difference(table, alone)["auc"]
        by_prototype = table.assign(predicted=table["prototype_label"])
        shown = {
            "auc": figures["auc"],
            "auc_gain": None if table is alone else gain,
            "accuracy": figures["accuracy"],
            "prototype_gain": scorer.paired_difference(by_prototype, table)["accuracy"],
        }
        row: dict[str, Any] = {"method": name}
        for metric, figure in shown.items():
            row |= {f"{metric}_{part}".removesuffix("_value"): value for part, value in (figure or {}).items()}
        if gain and gap and gap["value"] > 0:
            row["gap_recovered"] = gain["value"] / gap["value"]
        if name != "alone":
            same = table["prototype"] == teacher["prototype"]
            row["teachers_prototype"] = same.groupby(table["subject"]).mean().mean()
        rows.append(row)
    return pd.DataFrame(rows)


@dataclass
class Flags:
    data: str = required("A labelled folder of scans, or a table, with all of the teacher's inputs.")
    student: tuple[str, ...] = required("Regular expressions for the whole names of the student's inputs.")
    out: str = required("New folder for summary.csv, predictions.csv, table_5.csv and table_6.csv.")
    apart: int = option(
        0, "The clinic gets one in this many training subjects, and the teacher the rest. 0 shares all."
    )
    methods: tuple[str, ...] = option(tuple(METHODS), "What to compare with the teacher and the lone student.")


def run(
    data: str,
    student: tuple[str, ...],
    out: str,
    apart: int = Flags.apart,
    methods: tuple[str, ...] = Flags.methods,
    **options: Any,
) -> None:
    """Compare ways to train a student on fewer inputs, on the same folds."""
    check_free(out)
    if not methods or not set(methods) <= set(METHODS) or apart < 0 or apart == 1:
        raise InputError(f"--methods are among {','.join(METHODS)}; --apart is 0, or at least 2.")
    folding, reading, training = split_options(options, Folding, Reading, Settings)
    study = open_study(data, reading | training)
    names = (*study.preprocessor.modalities, *study.preprocessor.columns)
    if not (inputs := [name for name in names if re.fullmatch("|".join(student), name)]):
        raise InputError(f"--student matches none of the inputs: {', '.join(names)}.")
    repeats, parts = make_splits(study, Folding(**folding)), []
    with machine.progress("Comparing", sum(map(len, repeats)) * (len(methods) + 2), "model") as bar:
        for repeat, splits in enumerate(repeats):
            for part in predictions(study, inputs, splits, repeat, apart, methods):
                parts.append(part)
                bar.update()
    everything = pd.concat(parts)
    tables = {str(name): one.reset_index(drop=True) for name, one in everything.groupby("method", sort=False)}
    summary = summarise(tables, Scorer(study.labels.classes, study.positive))
    with staged(out) as folder:
        folder.mkdir()
        write_csv(summary, folder / "summary.csv")
        write_csv(everything, folder / "predictions.csv")
        for file, name in (("table_5.csv", "alone"), ("table_6.csv", methods[0])):
            first = tables[name].query("repeat == 1 and fold == 1")
            write_csv(first.filter(regex=r"^(subject|visit|label|prototype_label|t\d+)$"), folder / file)
    if study.cohort.synthetic:
        print(SYNTHETIC_NOTICE)
    print(summary.to_string(index=False, float_format="{:.3f}".format))


COMMAND = Command(run, (Flags, Folding, Reading, Settings))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.adaptation", sys.argv[1:]))
