"""Kollia et al.'s retraining (Table IV), beside fine-tuning, replay and training from scratch.

python -m experiments.retraining --data glioma_slabs --new_subjects _HT_ --out retraining
"""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax
import pandas as pd

from latentjax.api.inputs import open_study
from latentjax.cli.commands import SYNTHETIC_NOTICE
from latentjax.cli.flags import Command
from latentjax.config.options import option, required
from latentjax.config.reading import Reading
from latentjax.config.training import Settings
from latentjax.config.update import UpdateSettings, make_update_settings
from latentjax.data.splits import stratified_folds
from latentjax.diagnosis.fitting import fit
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prediction import diagnose
from latentjax.errors import InputError
from latentjax.inputs.kind import EncodedCases
from latentjax.models.gram import Change, no_change, visible_layers
from latentjax.runtime import machine
from latentjax.runtime.outputs import check_free, staged, write_csv
from latentjax.training.study import Study
from latentjax.updates.constraints import OutputScores, gather_constraints
from latentjax.updates.descent import Fixed, Sample, changed, draw_sample, layerwise_adam, sample_loss
from latentjax.updates.update import update_model
from latentjax.updates.verification import verify

FOLDS = 3
# More steps and a higher rate than an update has, since here no constraint helps to fit the new subjects.
TUNING_STEPS, TUNING_RATE = 150, 0.3
PAPER = make_update_settings({"preset": "paper"})

Method = Callable[[Model, EncodedCases, EncodedCases], Model]


class Division(NamedTuple):
    """Positions of cases. No subject is in two of these."""

    old: np.ndarray
    new: np.ndarray
    old_test: np.ndarray
    new_test: np.ndarray


def tune(model: Model, new: EncodedCases, old: EncodedCases | None) -> Model:
    """Adam on the cross-entropy of the new subjects, and of the old ones if given. Nothing is held."""
    settings = UpdateSettings(drift_penalty=0)
    cases = gather_constraints(model, new, old, settings)
    start = jax.device_put(Fixed(model.network.params, model.network.constants, {}, OutputScores.of(model)))
    change = no_change(start.params, visible_layers(model.network, model.prototypes.exemplars))
    state, rng = layerwise_adam(0).init(change), np.random.default_rng(settings.seed)
    for rate in TUNING_RATE * (1 + np.cos(np.linspace(0, np.pi, TUNING_STEPS))) / 2:
        sample = draw_sample(rng, cases, settings)
        change, state = _tuning_step(model.network.module, start, change, state, sample, rate)
    return changed(model, start, change)


@functools.partial(jax.jit, static_argnums=0)
def _tuning_step(module: nn.Module, start: Fixed, change: Change, state: Any, sample: Sample, rate: float) -> Any:
    step, state = layerwise_adam(rate).update(jax.grad(sample_loss)(change, module, start, sample), state)
    return optax.apply_updates(change, step), state


METHODS: dict[str, Method] = {
    "before": lambda model, new, old: model,
    "fine_tuning": lambda model, new, old: tune(model, new, None),
    "replay": tune,
    "paper": lambda model, new, old: update_model(model, new, old, PAPER).model,
    "forcing": lambda model, new, old: update_model(model, new, old, UpdateSettings(force_labels=True)).model,
    "update": lambda model, new, old: update_model(model, new, old, UpdateSettings()).model,
    "update_alone": lambda model, new, old: update_model(model, new, None, UpdateSettings()).model,
}


def divide(study: Study, pattern: str | None, repeat: int) -> Iterator[Division]:
    """Those who match `pattern` are new, or else a random third. Each fold of both is tested in turn."""
    labels, seed = study.labels, (study.settings.seed, repeat)
    cases = labels.labelled(study.cases)
    if pattern is None:
        old, new = stratified_folds(labels, cases, 3, seed)[0]
    else:
        matching = [case.subject for case in study.cohort.cases if re.search(pattern, case.site or case.subject)]
        is_new = pd.Index(labels.subjects[cases]).isin(matching)
        old, new = cases[~is_new], cases[is_new]
    for of_old, of_new in zip(*(stratified_folds(labels, part, FOLDS, seed) for part in (old, new)), strict=True):
        yield Division(of_old.train, of_new.train, of_old.test, of_new.test)


def in_turn(method: Method, study: Study, model: Model, division: Division, updates: int) -> tuple[Model, int]:
    """The model after the new subjects arrive in `updates` batches, and how many of those were refused."""
    old, refused = division.old, 0
    subjects = np.random.default_rng(study.settings.seed).permutation(np.unique(study.labels.subjects[division.new]))
    for batch in np.array_split(subjects, min(updates, len(subjects))):
        new = division.new[np.isin(study.labels.subjects[division.new], batch)]
        try:
            model, old = method(model, _group(study, new), _group(study, old)), np.union1d(old, new)
        except InputError:
            refused += 1
    return model, refused


def measure(study: Study, division: Division, first: Model, model: Model) -> dict[str, float]:
    """Against the first model. One from scratch has prototypes of its own, so only its accuracy counts."""
    figures = {}
    for name in ("new", "old_test", "new_test"):
        table = diagnose(model, *_group(study, getattr(division, name))).table
        figures[name] = (table["predicted"] == table["label"]).groupby(table["subject"]).mean().mean()
    if first.prototypes.identity in model.prototypes.identities:
        record, _ = verify(first, model, _group(study, division.new), _group(study, division.old))
        figures["worst_drift"] = max(one["drift"] for one in record["exemplars"])
        figures["old_kept"] = 1 - record["old"]["changed_prototype"] / record["old"]["subjects"]
    return figures


def clusters(study: Study, division: Division, model: Model) -> pd.DataFrame:
    """The paper's Table IV: how many of each new subject's examples are nearest to each prototype."""
    diagnoses = diagnose(model, *_group(study, division.new))
    names = [f"t{at + 1} ({card.label})" for at, card in enumerate(model.prototypes.cards)]
    return diagnoses.table[["subject", "label"]].join(pd.DataFrame(diagnoses.counts, columns=names))


def summarise(splits: pd.DataFrame) -> pd.DataFrame:
    """Means over the splits, which every method shares, and the worst of what must hold in each."""
    means = dict.fromkeys(("new", "old_test", "new_test"), "mean")
    return splits.groupby("method", sort=False).agg(means | {"worst_drift": "max", "old_kept": "min", "refused": "sum"})


def _group(study: Study, cases: np.ndarray) -> EncodedCases:
    return EncodedCases(study.cohort, study.examples, cases)


@dataclass
class Flags:
    data: str = required("A labelled folder of scans, or a table.")
    out: str = required("New folder for summary.csv, splits.csv and clusters.csv.")
    new_subjects: str | None = option(None, "Regular expression for the sites, or else subjects, that are new.")
    repeats: int = option(3, f"Repeats of the {FOLDS} splits.")
    updates: int = option(1, "How many updates in a row the new subjects are shared among.")
    methods: tuple[str, ...] = option((*METHODS, "scratch"), "What to compare.")


def run(
    data: str,
    out: str,
    new_subjects: str | None = Flags.new_subjects,
    repeats: int = Flags.repeats,
    updates: int = Flags.updates,
    methods: tuple[str, ...] = Flags.methods,
    **options: Any,
) -> None:
    """Compare ways to learn new subjects, on the same splits."""
    check_free(out)
    if not set(methods) <= set(Flags.methods) or min(repeats, updates, len(methods)) < 1:
        raise InputError(f"--methods are among {','.join(Flags.methods)}; --repeats and --updates are at least 1.")
    study = open_study(data, options)
    divisions = [division for repeat in range(repeats) for division in divide(study, new_subjects, repeat)]
    everyone = fit(study, [np.union1d(one.old, one.new) for one in divisions]) if "scratch" in methods else iter(())
    rows, tables = [], []
    with machine.progress("Comparing", len(divisions), "split") as bar:
        for split, (division, fitted) in enumerate(
            zip(divisions, fit(study, [one.old for one in divisions]), strict=True)
        ):
            first = fitted.finished(study.cohort)
            for name in methods:
                if name == "scratch":
                    model, refused = next(everyone).model, 0
                else:
                    model, refused = in_turn(METHODS[name], study, first, division, updates)
                figures = measure(study, division, first, model)
                rows.append({"split": split, "method": name, **figures, "refused": refused})
                if split == 0 and name != "scratch":
                    tables.append(clusters(study, division, model).assign(method=name))
            bar.update()
    summary = summarise(pd.DataFrame(rows)).reset_index()
    with staged(out) as folder:
        folder.mkdir()
        write_csv(summary, folder / "summary.csv")
        write_csv(pd.DataFrame(rows), folder / "splits.csv")
        if tables:
            write_csv(pd.concat(tables), folder / "clusters.csv")
    if study.cohort.synthetic:
        print(SYNTHETIC_NOTICE)
    print(summary.to_string(index=False, float_format="{:.3f}".format))


COMMAND = Command(run, (Flags, Reading, Settings))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.retraining", sys.argv[1:]))
