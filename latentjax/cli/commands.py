"""Each command: its own flags, the groups of options that it shares, and what it prints."""

from dataclasses import fields, make_dataclass
from typing import Any

import latentjax
from latentjax.cli.flags import Command
from latentjax.config.adaptation import FIXED_BY_TEACHER, AdaptSettings
from latentjax.config.decision import OperatingPoint
from latentjax.config.evaluation import Folding, Scoring
from latentjax.config.options import option, required
from latentjax.config.reading import FIXED_BY_MODEL, Placing, Reading
from latentjax.config.running import Running
from latentjax.config.subtypes import SubtypeRule
from latentjax.config.training import ALIGN, TRAINING_GROUPS
from latentjax.config.update import UpdateSettings

SYNTHETIC_NOTICE = "SYNTHETIC DATA: these figures say nothing about clinical accuracy."
DATA = "A folder of scans, such as <label>/<subject>/<modality> or BIDS, or a table."
RESULTS = "New folder for predictions.csv, metrics.json, report.html, and its figures and tables."
WEIGHTS = "Folder with the backbone's weights that the model was trained on."
TABLE_FLAGS = ("subject", "visit", "sex", "age", "missing", "bounds", "sheet", "decimal", "encoding")


def demo(**options: Any) -> None:
    """Run the whole workflow on synthetic scans and scores."""
    latentjax.demo(**options)


def inspect(**options: Any) -> None:
    """Show what is read from the data, and what is left out and why."""
    print(latentjax.inspect(**options))


def train(**options: Any) -> None:
    """Train a model with its prototypes."""
    _print_prototypes(latentjax.train(**options), options["out"])


def predict(**options: Any) -> None:
    """Diagnose each subject."""
    table = latentjax.predict(**options)
    counts = ", ".join(f"{count} {name}" for name, count in table["predicted"].value_counts().items())
    _print(f"{counts}; {table['refer'].sum()} of {len(table)} referred. Wrote {options['out']}.", "synthetic" in table)


def explain(**options: Any) -> None:
    """Show which scores and which parts of the scans drove each answer."""
    result = latentjax.explain(**options)
    _print(f"{result}\nWrote {options['out']}. Open explanation.html there.", "synthetic" in result.predictions)


def evaluate(**options: Any) -> None:
    """Score a model on new subjects."""
    _print_evaluation(latentjax.evaluate(**options), options["out"])


def cross_validate(**options: Any) -> None:
    """Measure how well the method does on a cohort, out of fold."""
    _print_evaluation(latentjax.cross_validate(**options), options["out"])


def compare(**options: Any) -> None:
    """Pair finished runs, and give the differences between them."""
    result = latentjax.compare(**options)
    _print(f"{result}" + (f"\nWrote {options['out']}." if "out" in options else ""), result.metrics["synthetic"])


def annotate(**options: Any) -> None:
    """Attach a clinician's notes to the prototypes."""
    _print_prototypes(latentjax.annotate(**options), options["out"])


def update(**options: Any) -> None:
    """Learn new subjects while the annotated prototypes stay valid, or refuse."""
    result = latentjax.update(**options)
    _print(f"{result}\nWrote {options['out']}.", result.model.synthetic)


def adapt(**options: Any) -> None:
    """Train a student on fewer --inputs that answers with the teacher's prototypes.

    Options for reading and training default to the teacher's own.
    """
    _print_prototypes(latentjax.adapt(**options), options["out"])


def subtypes(**options: Any) -> None:
    """Label MCI subtypes from test scores, by the 1.5 SD rule."""
    counts = latentjax.subtypes(**options)["subtype"].fillna("no label").value_counts()
    print(", ".join(f"{count} {name}" for name, count in counts.items()) + f". Wrote {options['out']}.")
    print("A model that predicts these labels from the same scores is circular.")


def _print(text: str, synthetic: bool) -> None:
    print(f"{SYNTHETIC_NOTICE}\n{text}" if synthetic else text)


def _print_evaluation(result: Any, folder: str) -> None:
    _print(f"{result}\nWrote {folder}. Open report.html there.", result.metrics["synthetic"])


def _print_prototypes(model: Any, folder: str) -> None:
    width = max(5, *map(len, model.classes))
    _print(f"prototype  {'label':<{width}}  share  purity  subjects  annotation", model.synthetic)
    for number, (card, caption) in enumerate(zip(model.prototypes.cards, model.captions, strict=True), start=1):
        figures = f"{card.share:5.0%}  {card.purity:6.0%}  {card.subjects:8}"
        print(f"{number:9}  {card.label:<{width}}  {figures}  {caption}".rstrip())
    print(f"Wrote {folder}. Open prototypes.html there to see and annotate the prototypes.")


def _flags(**own: Any) -> type:
    """A group of a command's own flags. Each has the type of its default, or else is text."""
    kinds = {name: type(field.default) if isinstance(field.default, int) else str for name, field in own.items()}
    return make_dataclass("Flags", [(name, kinds[name], field) for name, field in own.items()])


_DEMO = _flags(
    out=required("New folder for the generated data, the models and the reports."),
    seed=option(0, "Fixes everything that is random."),
    weights=option(None, "ResNet-50 weights: a Hugging Face name or a folder. Default: its makers' own."),
)
_INSPECT = _flags(
    data=required(DATA),
    out=option(None, "New folder for full lists, and contact sheets of the scans."),
    align=option(True, ALIGN),
)
_TRAIN = _flags(data=required(DATA), out=required("New folder for the model."))
_PREDICT = _flags(
    model=required("The model's folder."),
    data=required("Scans or a table. Labels are not needed."),
    out=required("New CSV file for the predictions."),
    page=option(None, "New HTML file with each answer, its reasons and the nearest exemplar."),
    latents=option(False, "Add each subject's latent, as the columns latent_1, latent_2, ..."),
    prevalence=option(None, "Give probabilities for a population in which this share is of the positive class."),
    positive=option(None, "The class that counts as disease. Default: the model's."),
    weights=option(None, WEIGHTS),
)
_EXPLAIN = _flags(
    model=required("The model's folder."),
    data=required("Scans or a table. Labels are not needed."),
    out=required("New folder for attributions.csv, explanation.html and any maps."),
    positive=option(None, "The class that counts as disease. Default: the model's."),
    weights=option(None, WEIGHTS),
)
_EVALUATE = _flags(
    model=required("The model's folder."),
    data=required("Labelled scans or a table, of subjects that the model was not trained on."),
    out=required(RESULTS),
    same_cohort=option(False, "The training data used the same identifiers, so refuse any it had."),
    positive=option(None, "The class that counts as disease. Default: the model's."),
    weights=option(None, WEIGHTS),
)
_CROSS_VALIDATE = _flags(data=required(DATA), out=required(RESULTS))
_COMPARE = _flags(
    results=required("Folders that cross_validate or evaluate wrote, as in first,second."),
    out=option(None, "New folder for differences.csv and comparison.json."),
)
_ANNOTATE = _flags(
    model=required("The model's folder."),
    annotations=required("The file saved from the model's prototypes.html, or several to merge, as in a.json,b.json."),
    out=required("New folder for the annotated model."),
)
_UPDATE = _flags(
    model=required("The model's folder. It is left untouched."),
    data=required("The new subjects, with labels."),
    out=required("New folder for the updated model."),
    old_data=option(None, "What the model was trained on, if it was kept."),
    old_labels=option(None, "The table of an --old_data folder. Default: that of --labels."),
    changes=option(None, "New CSV file for each subject's diagnosis before and after."),
    weights=option(None, WEIGHTS),
)
_ADAPT = _flags(
    teacher=required("The teacher's folder. It is left untouched."),
    data=required("The clinic's own subjects, with any labels that they have."),
    out=required("New folder for the student."),
)
_SUBTYPES = _flags(
    data=required("A table of test scores."),
    domains=required("A table with the columns test, domain and higher_is_worse."),
    out=required("New CSV file for the subtypes."),
    norms=option(None, "A table of norms: test, mean, sd, and bands of age and education."),
)
COMMANDS = {
    "demo": Command(demo, (_DEMO,)),
    "inspect": Command(inspect, (_INSPECT, Placing, Reading)),
    "train": Command(train, (_TRAIN, Placing, Reading, *TRAINING_GROUPS, Running)),
    "predict": Command(
        predict, (_PREDICT, Placing, OperatingPoint, Reading), (*FIXED_BY_MODEL, "covariates", "subgroups")
    ),
    "explain": Command(
        explain, (_EXPLAIN, Placing, OperatingPoint, Reading), (*FIXED_BY_MODEL, "covariates", "subgroups")
    ),
    "evaluate": Command(evaluate, (_EVALUATE, Placing, Scoring, OperatingPoint, Reading), FIXED_BY_MODEL),
    "cross_validate": Command(
        cross_validate, (_CROSS_VALIDATE, Placing, Folding, Scoring, Reading, *TRAINING_GROUPS, Running)
    ),
    "compare": Command(compare, (_COMPARE,)),
    "annotate": Command(annotate, (_ANNOTATE,)),
    "update": Command(update, (_UPDATE, Placing, Reading, UpdateSettings), FIXED_BY_MODEL),
    "adapt": Command(
        adapt,
        (_ADAPT, Placing, AdaptSettings, Reading, *TRAINING_GROUPS),
        (*FIXED_BY_TEACHER, "triplets", "categorical"),
    ),
    "subtypes": Command(
        subtypes,
        (_SUBTYPES, SubtypeRule, Reading),
        [one.name for one in fields(Reading) if one.name not in TABLE_FLAGS],
    ),
}
