"""The records of the steps that made a model. They are fit for JSON and free of identifiers."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

import numpy as np

# Annotations stay valid while no exemplar drifts more than this part of the smallest centroid gap,
MOST_DRIFT = 0.01
# and this share of the old subjects keep their prototype.
LEAST_KEPT = 0.99


class TrainingRecord(TypedDict):
    """`subjects` are counted by class. Only a student's has the keys from `parent` on."""

    step: Literal["train", "adapt"]
    subjects: dict[str, int]
    unlabelled_subjects: int
    learner: NotRequired[str]
    parent: NotRequired[str]
    inherited: NotRequired[bool]
    teacher_columns: NotRequired[dict[str, list[str] | None]]
    teacher_had_all_inputs: NotRequired[bool]
    settings: NotRequired[dict[str, Any]]


class UpdateRecord(TypedDict):
    """docs/update.md describes each key. Older formats lack those from `subjects_learnt` on."""

    step: Literal["update"]
    parent: str
    new: dict[str, int]
    old: dict[str, int] | None
    exemplars: list[dict[str, Any]]
    weight_change: dict[str, float]
    not_checked: list[str]
    annotations_valid: bool | None
    settings: dict[str, Any]
    subjects_learnt: NotRequired[int]
    subjects_counted: NotRequired[int]
    added_prototypes: NotRequired[list[int]]
    effect: NotRequired[dict[str, dict[str, Any]]]
    share: NotRequired[float]
    moved: NotRequired[bool]


class AnnotationRecord(TypedDict):
    step: Literal["annotate"]


Record = TrainingRecord | UpdateRecord | AnnotationRecord


def subjects_by_class(history: Sequence[Record], classes: Sequence[str]) -> np.ndarray:
    """How many the network has learnt from, its teacher's too if it builds on that. An update's are shared out."""
    counts = np.zeros(len(classes))
    for record in history:
        if record["step"] == "update":
            counts *= 1 + record["new"]["subjects"] / counts.sum()
        elif record["step"] != "annotate":
            counts = counts * record.get("inherited", False) + [record["subjects"][name] for name in classes]
    return counts


def subjects_on_cards(history: Sequence[Record]) -> int:
    """How many subjects the prototypes' cards describe: the first model's, and those that updates added."""
    first = sum(sum(record["subjects"].values()) for record in history if record["step"] == "train")
    return first + sum(record.get("subjects_counted", 0) for record in history if record["step"] == "update")


class Standing(NamedTuple):
    """How one card came through the updates since it was made.

    Attributes:
        drift: Its exemplar's largest, as a part of the smallest gap between centroids.
        fault: Why its note may no longer hold, or nothing if it does.
        proven: Whether each update could check that the old subjects kept their prototype.
    """

    updates: int = 0
    drift: float = 0.0
    fault: str = ""
    proven: bool = True


def standings(history: Sequence[Record], cards: int) -> list[Standing]:
    """A fault stays. Writing the note anew would not bring the exemplar back to its group."""
    found = [Standing()] * cards
    for record in history:
        if record["step"] != "update":
            continue
        old, added = record["old"], record.get("added_prototypes", ())
        for one in (one for one in record["exemplars"] if one["prototype"] not in added):
            was, fault = found[one["prototype"] - 1], ""
            if not one["kept_prototype"]:
                fault = "its exemplar moved to another prototype"
            elif one["drift"] > MOST_DRIFT:
                fault = f"its exemplar drifted by {one['drift']:.1%} of the smallest gap between prototypes"
            elif old and old["subjects"] - old["changed_prototype"] < LEAST_KEPT * old["subjects"]:
                fault = f"{old['changed_prototype']} of {old['subjects']} old subjects changed prototype"
            elif not old and record["annotations_valid"] is False:
                fault = "other exemplars drifted, and its subjects could not be checked"
            proven = was.proven and record["annotations_valid"] is not None
            found[one["prototype"] - 1] = Standing(
                was.updates + 1, max(was.drift, one["drift"]), was.fault or fault, proven
            )
    return found
