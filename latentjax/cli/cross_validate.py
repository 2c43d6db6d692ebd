"""`latentjax cross_validate`."""

from dataclasses import dataclass
from typing import Any

import latentjax
from latentjax.cli.evaluate import print_evaluation
from latentjax.cli.flags import Command
from latentjax.evaluation.options import Folding, Scoring
from latentjax.options import required
from latentjax.reading import Reading
from latentjax.run_options import Running
from latentjax.settings import Settings


@dataclass
class Flags:
    data: str = required("A folder <label>/<subject>/<modality>, a BIDS folder or a table.")
    out: str = required("New folder for predictions.csv, metrics.json and report.html.")


def run(**options: Any) -> None:
    """Measure how well the method does on a cohort, out of fold."""
    print_evaluation(latentjax.cross_validate(**options), options["out"])


COMMAND = Command(run, (Flags, Folding, Scoring, Reading, Settings, Running))
