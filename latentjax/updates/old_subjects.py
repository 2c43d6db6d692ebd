"""Which of a model's own subjects an update has been shown."""

from typing import NamedTuple

from latentjax.checks.fingerprints import Fingerprints, seen_subjects
from latentjax.diagnosis.model import Model
from latentjax.errors import InputError, name_some
from latentjax.inputs.kind import EncodedCases


class OldSubjects(NamedTuple):
    """How many subjects the update cannot check, and how many the model will have learnt from after it."""

    unchecked: int
    learnt: int


def count_old_subjects(model: Model, new: EncodedCases, old: EncodedCases | None) -> OldSubjects:
    """Refuses old data that the model was not trained on, as a check on it would vouch for nothing."""
    prints, total = _own_training(model)
    # A subject whose label is corrected comes with the new data.
    again = set(seen_subjects(prints, new.cohort, new.examples)) & _subjects(new)
    shown = set(again)
    if old is not None:
        known = set(seen_subjects(model.fingerprints, old.cohort, old.examples, equal_rows=True))
        if strangers := [name for name in dict.fromkeys(old.cohort.subjects[old.cases]) if name not in known]:
            raise InputError(
                f"--old_data holds {len(strangers)} subject(s) that the model was not trained on "
                f"({name_some(strangers)}). Give the data that it was trained on, and put new subjects in --data."
            )
        if len(prints) < len(model.fingerprints):
            known = set(seen_subjects(prints, old.cohort, old.examples, equal_rows=True))
        shown |= known & _subjects(old)
    return OldSubjects(max(total - len(shown), 0), total + len(_subjects(new) - again))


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
