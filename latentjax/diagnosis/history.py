"""The records of the steps that made a model. They are fit for JSON and free of identifiers."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np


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
