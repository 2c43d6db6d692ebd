"""The records of the steps that made a model. They are fit for JSON and free of identifiers."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict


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
    """docs/update.md describes each key. Format 1 has no `subjects_learnt`."""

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


class AnnotationRecord(TypedDict):
    step: Literal["annotate"]


Record = TrainingRecord | UpdateRecord | AnnotationRecord


def labelled_subjects(history: Sequence[Record]) -> int:
    """How many labelled subjects the network has learnt from, its teacher's too if it builds on that network."""
    total = 0
    for record in history:
        if record["step"] == "update":
            total += record["new"]["subjects"]
        elif record["step"] != "annotate":
            total = sum(record["subjects"].values()) + total * record.get("inherited", False)
    return total
