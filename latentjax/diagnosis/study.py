"""A cohort made ready for fitting: its labels, its settings and its encoded examples."""

import re
from dataclasses import dataclass

import numpy as np

from latentjax.data.cohort import Cohort
from latentjax.data.examples import Encoder, Examples, columns_of
from latentjax.data.features import Backbone
from latentjax.data.splits import Labels
from latentjax.data.tables.labels import fold_label
from latentjax.errors import InputError
from latentjax.reading import Reading
from latentjax.settings import Settings

MOST_CLASSES = 50
_UNAFFECTED = re.compile(
    r"0|no|false|neg(ative)?|h|hc|cn|nc|cu|ctrl?|co|clear|well|unaffected|unimpaired"
    r"|.*\b(healthy|controls?|normal)\b.*|(non|not|no)\b.*|npd"
)

_DISEASE = re.compile(r"^(pd|ad)\b|parkinson|alzheimer|dement")


@dataclass(frozen=True, eq=False)
class Study:
    cohort: Cohort
    reading: Reading
    settings: Settings
    encoder: Encoder
    examples: Examples
    labels: Labels
    positive: str | None

    @property
    def cases(self) -> np.ndarray:
        return np.arange(len(self.cohort.cases))


def prepare(cohort: Cohort, reading: Reading, settings: Settings) -> Study:
    """Checks the labels, then encodes the cohort. Nothing is fitted here, so folds may share the result."""
    labels = check_labels(cohort, settings)
    positive = choose_positive(cohort.classes, settings.positive)
    backbone = None
    if cohort.modalities:
        backbone = Backbone.pretrained(settings.weights, settings.stage, settings.pooling, settings.precision)
    triplets = tuple(name for name in cohort.modalities if name in map(str.lower, reading.triplets))
    encoder = Encoder(cohort.modalities, triplets, settings.window, backbone, columns_of(cohort.scores))
    return Study(cohort, reading, settings, encoder, encoder(cohort), labels, positive)


def check_labels(cohort: Cohort, settings: Settings) -> Labels:
    """The labels of a cohort that can be trained on."""
    classes = cohort.classes
    if not classes:
        raise InputError(
            "The data has no labels. For a table or BIDS, name their column with --label. For scans, lay the folders "
            "out as <label>/<subject>/<modality>."
        )
    if len(classes) == 1:
        raise InputError(f"The data has a single class, '{classes[0]}'. Training needs at least two.")
    if len(classes) > MOST_CLASSES:
        raise InputError(f"The data has {len(classes)} classes, and the limit is {MOST_CLASSES}. Check --label.")
    labels = label_cases(cohort, classes)
    check_training_set(cohort, labels, np.arange(len(cohort.cases)), settings)
    return labels


def check_training_set(cohort: Cohort, labels: Labels, cases: np.ndarray, settings: Settings) -> None:
    counts, least = labels.subject_counts(cases), 2 if settings.inner_folds else 1
    if counts.min() < least:
        raise InputError(
            f"Class '{labels.classes[counts.argmin()]}' has {counts.min()} subject(s) to train on, and needs at "
            f"least {least}. Add subjects, or merge or drop that class."
        )
    for modality in cohort.modalities:
        having = np.array([case for case in cases if modality in cohort.cases[case].scans], int)
        if (counts := labels.subject_counts(having)).min() == 0:
            raise InputError(
                f"No training subject of class '{labels.classes[counts.argmin()]}' has {modality}, so its "
                f"absence would give the label away. Add such scans, or use --ignore={modality}."
            )


def label_cases(cohort: Cohort, classes: tuple[str, ...]) -> Labels:
    """The cohort's labels as positions in `classes`, whatever their spelling."""
    codes = {label: classes.index(match_class(label, classes)) for label in cohort.classes}
    return Labels(np.array([codes.get(case.label or "", -1) for case in cohort.cases]), cohort.subjects, classes)


def find_class(label: str, classes: tuple[str, ...]) -> str | None:
    return next((name for name in classes if fold_label(name) == fold_label(label)), None)


def match_class(label: str, classes: tuple[str, ...]) -> str:
    if (name := find_class(label, classes)) is None:
        raise InputError(f"'{label}' is not one of the model's classes, which are: {', '.join(classes)}.")
    return name


def choose_positive(classes: tuple[str, ...], named: str | None) -> str | None:
    """The class that counts as disease. Unless named: of two, the one so called, or else the last."""
    if named is not None:
        return match_class(named, classes)
    if len(classes) > 2:
        return None
    affected = [name for name in classes if not _UNAFFECTED.fullmatch(re.sub("[_-]", " ", name.casefold()))]
    diseased = [name for name in affected if _DISEASE.search(name.casefold())]
    return (diseased or affected or classes)[-1]
