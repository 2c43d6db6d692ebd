"""Who an update learns from: the new subjects, the old ones that it is shown, and generated ones for the rest."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from latentjax.checks.fingerprints import Fingerprints, seen_subjects, take_fingerprints
from latentjax.data.splits import Labels
from latentjax.diagnosis.history import subjects_by_class
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.rehearsal import FOLDS, Lesson, rehearse
from latentjax.errors import InputError, name_some
from latentjax.features.population import Population, summarise
from latentjax.inputs.kind import EncodedCases
from latentjax.training.study import label_cases

NEW, OLD, GENERATED = "new", "old", "generated"
REHEARSED_CASES = 600


class Roster(NamedTuple):
    """The cases of `lesson` are those of `new`, the labelled ones of `old`, and then the generated ones.

    Attributes:
        old: Without anyone who is also in `new`, as a subject whose label is corrected comes with the new data.
        labels: Of the cohort of `new`.
        role: For each case of the lesson.
        known: For each case of the lesson, whether it came as new although the model has learnt from it.
        population: The model's, or for one of an older format, a likeness of the subjects at hand.
        absent: How many labelled subjects the model has learnt from, that are in neither data set.
        unchecked: The same for its own training, labelled or not, and without its teacher's.
        learnt: How many that training will have had after the update.
    """

    new: EncodedCases
    old: EncodedCases | None
    labels: Labels
    lesson: Lesson
    role: np.ndarray
    known: np.ndarray
    population: Population
    absent: int
    unchecked: int
    learnt: int

    @property
    def everyone(self) -> int:
        """The labelled subjects that the child will have learnt from."""
        return self.absent + len(set(self.lesson.labels.subjects[self.role != GENERATED]))

    @property
    def strangers(self) -> EncodedCases:
        return self.new._replace(cases=self.new.cases[~self.known[: len(self.new.cases)]])


def call_roster(model: Model, new: EncodedCases, old: EncodedCases | None, seed: int) -> Roster:
    prints, total = _own_training(model)
    again = set(seen_subjects(model.fingerprints, new.cohort, new.examples)) & _subjects(new)
    shown = again if len(prints) == len(model.fingerprints) else again & set(seen_subjects(prints, *new[:2]))
    learnt, labels = total + len(_subjects(new) - shown), label_cases(new.cohort, model.classes)
    parts = {NEW: Lesson.of(new.examples, labels, new.cases)}
    if old is not None:
        own = _own_subjects(model, prints, old)
        repeated = seen_subjects([take_fingerprints(*new)], old.cohort, old.examples) if again else []
        old = old._replace(cases=old.cases[~pd.Index(old.cohort.subjects[old.cases]).isin([*repeated, *again])])
        shown, old_labels = shown | (own & _subjects(old)), label_cases(old.cohort, model.classes)
        # A fine-tuned backbone remembers the old subjects, whichever network reads its features.
        parts[OLD] = Lesson.of(old.examples, old_labels, old_labels.labelled(old.cases), not model.settings.fine_tune)
    real = Lesson.join(list(parts.values()))
    population = model.population or summarise(real.examples, real.labels, real.cases)._replace(
        subjects=subjects_by_class(model.history, model.classes)
    )
    at_hand = len(again) + (len(set(parts[OLD].names)) if old else 0)
    absent = max(round(population.subjects.sum()) - at_hand, 0)
    if absent or real.labels._replace(subjects=real.names).subject_counts(real.cases[real.honest]).min() < FOLDS:
        parts[GENERATED] = rehearse(model, population, absent, REHEARSED_CASES, np.random.default_rng((seed, 1)))
    lesson = Lesson.join(list(parts.values())) if GENERATED in parts else real
    role = np.repeat(list(parts), [len(part.names) for part in parts.values()])
    known = (role == NEW) & pd.Index(lesson.names).isin(again)
    old = old if old and len(old.cases) else None
    return Roster(new, old, labels, lesson, role, known, population, absent, max(total - len(shown), 0), learnt)


def _own_subjects(model: Model, prints: tuple[Fingerprints, ...], old: EncodedCases) -> set[str]:
    """Those of `old` in `prints`. Strangers to the model are refused, as a check on them would vouch for nothing."""
    known = set(seen_subjects(model.fingerprints, old.cohort, old.examples, equal_rows=True))
    if strangers := [name for name in dict.fromkeys(old.cohort.subjects[old.cases]) if name not in known]:
        raise InputError(
            f"--old_data holds {len(strangers)} subject(s) that the model was not trained on "
            f"({name_some(strangers)}). Give the data that it was trained on, and put new subjects in --data."
        )
    if len(prints) < len(model.fingerprints):
        return set(seen_subjects(prints, old.cohort, old.examples, equal_rows=True))
    return known


def _own_training(model: Model) -> tuple[tuple[Fingerprints, ...], int]:
    """The fingerprints of the model's own training and updates, not its teachers', and their number of subjects."""
    rounds = total = 0
    for record in model.history:
        if record["step"] == "update":
            rounds += 2 if record["old"] else 1
            total = record.get("subjects_learnt", total + record["new"]["subjects"])
        elif record["step"] != "annotate":
            rounds, total = 1, sum(record["subjects"].values()) + record["unlabelled_subjects"]
    return model.fingerprints[len(model.fingerprints) - rounds :], total


def _subjects(group: EncodedCases) -> set[str]:
    return set(group.cohort.subjects[group.cases])
