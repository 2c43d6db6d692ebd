"""An evaluation job that starts from any checkpoint of a run, finished or not."""

import sys
from dataclasses import dataclass

import numpy as np

from latentjax.api.checkpoints import open_checkpoint
from latentjax.api.evaluation import evaluate
from latentjax.cli.commands import SYNTHETIC_NOTICE
from latentjax.cli.flags import Command
from latentjax.config.options import option, required
from latentjax.config.training import DEFAULT_WEIGHTS
from latentjax.data.splits import hold_out
from latentjax.diagnosis.prediction import diagnose
from latentjax.errors import InputError
from latentjax.evaluation.metrics import Scorer, with_sites
from latentjax.evaluation.wording import show


@dataclass
class Flags:
    checkpoint: str = required("A folder OUT.checkpoints/NETWORK/step_N.")
    data: str = required("The data that the run was given.")
    test_data: str | None = option(None, "New subjects. Default: those of --data that the network never saw.")
    weights: str = option(DEFAULT_WEIGHTS, "The ResNet-50 weights that the run was given.")


def run(checkpoint: str, data: str, test_data: str | None = None, weights: str = DEFAULT_WEIGHTS) -> None:
    """Score one checkpoint's network, uncalibrated, on subjects that it was not trained on."""
    study, fitted = open_checkpoint(checkpoint, data, weights)
    if study.cohort.synthetic:
        print(SYNTHETIC_NOTICE)
    if test_data is not None:
        print(evaluate(fitted.model, test_data, baselines=False))
        return
    subjects = study.labels.subjects
    unseen = np.array(list(set(subjects) - set(subjects[fitted.trained.training_set.cases])), dtype=object)
    cases = hold_out(study.labels, study.cases, unseen).test
    if not len(cases):
        raise InputError("This network was trained on everyone in --data. Give others with --test_data.")
    table = diagnose(fitted.model, study.cohort, fitted.trained.examples, cases, own_cohort=True).answers
    table = with_sites(table.set_axis(cases), study.cohort)
    print(f"{len(set(subjects[cases]))} subjects outside the network's training set")
    for name, figure in Scorer(study.labels.classes, study.positive, refitted=False).figures(table).items():
        print(f"{name:<20}{show(figure)}")


COMMAND = Command(run, (Flags,))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.evaluate_checkpoint", sys.argv[1:]))
