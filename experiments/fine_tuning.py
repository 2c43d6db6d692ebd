"""A fine-tuned backbone against the frozen one, on the same folds. This one takes about six CPU-minutes:

python -m experiments.fine_tuning --data glioma_slabs --inputs flair --tune_steps 32 --tune_pairs 4,1
"""

import dataclasses
import sys
import time
from typing import Any

import pandas as pd

from latentjax.api.inputs import open_study
from latentjax.cli.commands import SYNTHETIC_NOTICE
from latentjax.cli.flags import Command
from latentjax.config.evaluation import Folding
from latentjax.config.options import option, required
from latentjax.config.reading import Reading
from latentjax.config.training import Settings
from latentjax.evaluation.cross_validation import make_splits, out_of_fold
from latentjax.evaluation.metrics import Scorer
from latentjax.evaluation.wording import show


@dataclasses.dataclass
class Flags:
    data: str = required("Labelled scans.")
    folds: int = option(5, "Folds of the cross-validation.")
    repeats: int = option(1, "How often it is repeated.")


def run(data: str, folds: int = 5, repeats: int = 1, **options: Any) -> None:
    """Compare fine-tuning, by default of the last stage used and with no inner loop, with none."""
    study = open_study(data, {"inner_folds": 0, **options})
    splits = make_splits(study, Folding(folds, repeats))
    scorer = Scorer(study.labels.classes, study.positive, refitted=True)
    tables, seconds = {}, {}
    for name, stage in {"frozen": 0, "fine-tuned": study.settings.fine_tune or study.settings.stage}.items():
        settings, start = dataclasses.replace(study.settings, fine_tune=stage), time.process_time()
        tables[name] = out_of_fold(dataclasses.replace(study, settings=settings), splits)
        seconds[name] = f"{time.process_time() - start:.0f}"
    figures = {name: scorer.figures(table) for name, table in tables.items()}
    figures["difference"] = scorer.paired_difference(tables["fine-tuned"], tables["frozen"])
    shown = pd.DataFrame(figures).map(lambda figure: show(figure, "z.3f"), na_action="ignore")
    shown.loc["CPU seconds"] = pd.Series(seconds)
    if study.cohort.synthetic:
        print(SYNTHETIC_NOTICE)
    print(shown.to_string(na_rep=""))


COMMAND = Command(run, (Flags, Reading, Settings))

if __name__ == "__main__":
    raise SystemExit(COMMAND.launch("python -m experiments.fine_tuning", sys.argv[1:]))
