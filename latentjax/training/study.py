"""A cohort made ready for fitting: its labels, its settings and its encoded examples."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from latentjax.alignment.cohorts import striatal_among
from latentjax.checks.screening import columns_among
from latentjax.config.decision import check_operating_point
from latentjax.config.reading import Reading
from latentjax.config.training import Settings
from latentjax.data.cohort import Cohort
from latentjax.data.positive_class import name_positive
from latentjax.data.splits import Labels
from latentjax.data.tables.labels import fold_label
from latentjax.data.tables.numbers import to_number
from latentjax.errors import InputError
from latentjax.features.adjustment import fit_adjustment
from latentjax.features.backbones import Backbone, pretrained
from latentjax.features.examples import Examples
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.inputs.scores import columns_of, columns_with_trends
from latentjax.models.batches import SCORES
from latentjax.training.checkpoints import Run
from latentjax.training.learner import Learner

MOST_CLASSES, MOST_GRADES = 50, 12


@dataclass(frozen=True, eq=False)
class Study:
    """Without a `learner`, the built-in one for its inputs is used. `run` keeps the checkpoints."""

    cohort: Cohort
    reading: Reading
    settings: Settings
    preprocessor: Preprocessor
    examples: Examples
    labels: Labels
    positive: str | None
    learner: Learner | None = None
    run: Run = field(default_factory=Run)

    @property
    def cases(self) -> np.ndarray:
        return np.arange(len(self.cohort.cases))

    @property
    def positive_code(self) -> int | None:
        return None if self.positive is None else self.labels.classes.index(self.positive)

    def knowing_only(self, cases: np.ndarray) -> "Study":
        """With only the categories that occur among `cases`, so that any other is unknown to their model."""
        columns = columns_of(self.cohort.scores.iloc[[row for at in cases for row in self.cohort.cases[at].rows]])
        if columns == self.preprocessor.columns:
            return self
        preprocessor = replace(self.preprocessor, columns=columns)
        features = {**self.examples.features, SCORES: preprocessor.scores.encode(self.cohort).features}
        return replace(self, preprocessor=preprocessor, examples=replace(self.examples, features=features))

    def adjusted_on(self, cases: np.ndarray) -> "Study":
        """With the effects of sites and covariates taken out, if that is asked for, as `cases` show them."""
        harmonising, removing, covariates = (
            self.settings.harmonise,
            self.settings.remove_covariates,
            self.reading.covariates,
        )
        if not (harmonising or removing):
            return self
        own = self.preprocessor.narrowed(columns_among(self.cohort, covariates)).score_names
        kept = np.isin(self.preprocessor.score_names, own)
        adjustment = fit_adjustment(
            self.cohort, self.examples, self.labels, cases, covariates, kept, harmonising, removing
        )
        preprocessor = replace(self.preprocessor, adjustment=adjustment)
        return replace(self, preprocessor=preprocessor, examples=adjustment(self.cohort, self.examples))


def prepare(cohort: Cohort, reading: Reading, settings: Settings, backbone: Backbone | None = None) -> Study:
    """Checks the labels, then encodes the cohort. Nothing is fitted here, so folds may share the result."""
    labels = check_labels(cohort, settings)
    positive = choose_positive(labels.classes, settings.positive, reading.label)
    check_operating_point(settings, labels.classes, positive, bool(settings.inner_folds))
    if settings.harmonise and len({case.site for case in cohort.cases} - {None}) < 2:
        raise InputError("--harmonise needs at least two sites. Name their column with --site.")
    if not cohort.modalities:
        backbone = None
    elif backbone is None:
        backbone = pretrained(settings)
    # Settings are stored, and a folder's path would say where, and often by whom, the model was trained.
    if backbone is None or (settings.weights and Path(settings.weights).is_dir()):
        settings = replace(settings, weights=None)
    aligned = cohort.aligned
    preprocessor = Preprocessor(
        cohort.modalities,
        tuple(name for name in cohort.modalities if name in map(str.lower, reading.triplets) and name not in aligned),
        settings.window,
        backbone,
        columns_of(cohort.scores),
        settings.pool_slices,
        aligned,
        striatal_among(aligned, reading),
        columns_with_trends(cohort) if settings.trends else (),
    )
    return Study(cohort, reading, settings, preprocessor, preprocessor(cohort), labels, positive)


def check_labels(cohort: Cohort, settings: Settings) -> Labels:
    """The labels of a cohort that can be trained on."""
    classes = cohort.classes
    if not classes:
        raise InputError(
            "The data has no labels, or a single class. For a table or BIDS, name their column with --label. For "
            "scans, lay the folders out as <label>/<subject>/<modality>, or join a table with --labels."
        )
    if len(classes) == 1:
        raise InputError(f"The data has a single class, '{classes[0]}'. Training needs at least two.")
    if settings.classes:
        classes = tuple(match_class(name, classes) for name in settings.classes)
        if sorted(classes) != sorted(cohort.classes):
            raise InputError(f"--classes must name each class once. They are: {', '.join(cohort.classes)}.")
    if len(classes) > MOST_CLASSES:
        raise InputError(f"The data has {len(classes)} classes, and the limit is {MOST_CLASSES}. Check --label.")
    labels = label_cases(cohort, classes)
    check_training_set(cohort, labels, np.arange(len(cohort.cases)), settings)
    return labels


def refuse_continuous_label(cohort: Cohort, reading: Reading, settings: Settings) -> None:
    """A few well-filled grades, such as those of the CDR, are classes. More are a measure, unless they are named."""
    if settings.classes or not cohort.classes or any(to_number(name) is None for name in cohort.classes):
        return
    counts = label_cases(cohort, cohort.classes).subject_counts(np.arange(len(cohort.cases)))
    if len(counts) > (MOST_GRADES if counts.min() >= 5 else MOST_GRADES // 2):
        raise InputError(
            f"The label{f' {reading.label!r}' if reading.label else ''} has {len(counts)} different numbers, so it "
            "looks like a continuous measure, and only classes are supported. Add a column that cuts it into classes, "
            "and --ignore the measure. If each number is a class, name them all with --classes."
        )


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


def choose_positive(classes: tuple[str, ...], named: str | None, column: str | None = None) -> str | None:
    """The class that counts as disease: the one `named`, or else the one that is called so, if any."""
    return name_positive(classes, column) if named is None else match_class(named, classes)
