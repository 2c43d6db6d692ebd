"""`latentjax evaluate`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import latentjax
from latentjax.cli.flags import Command
from latentjax.cli.printing import SYNTHETIC_NOTICE
from latentjax.evaluation.options import Scoring
from latentjax.options import FIXED_BY_MODEL, option, required
from latentjax.reading import Reading

if TYPE_CHECKING:
    from latentjax.api.evaluation import Evaluation


@dataclass
class Flags:
    model: str = required("The model's folder.")
    data: str = required("Labelled scans or a table, of subjects that the model was not trained on.")
    out: str = required("New folder for predictions.csv, metrics.json and report.html.")
    same_cohort: bool = option(False, "The training data used the same identifiers, so refuse any it had.")
    positive: str | None = option(None, "The class that counts as disease. Default: the model's.")
    weights: str | None = option(None, "Folder with the ResNet-50 weights that the model was trained on.")


def run(**options: Any) -> None:
    """Score a model on new subjects."""
    print_evaluation(latentjax.evaluate(**options), options["out"])


def print_evaluation(result: "Evaluation", folder: str) -> None:
    if result.metrics["synthetic"]:
        print(SYNTHETIC_NOTICE)
    print(f"{result}\nWrote {folder}. Open report.html there.")


COMMAND = Command(run, (Flags, Scoring, Reading), FIXED_BY_MODEL)
