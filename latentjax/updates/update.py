"""Teaching a model new subjects while its annotations stay valid: a verified model, or a refusal."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from latentjax.checks.fingerprints import take_fingerprints
from latentjax.config.update import UpdateSettings
from latentjax.diagnosis.history import UpdateRecord
from latentjax.diagnosis.model import Model
from latentjax.errors import InputError, name_some
from latentjax.inputs.kind import EncodedCases
from latentjax.storage.folders import identity
from latentjax.updates.constraints import NEW, Constraints, gather_constraints
from latentjax.updates.descent import retrain
from latentjax.updates.old_subjects import count_old_subjects
from latentjax.updates.verification import MOST_DRIFT, verify

# Each step solves a dense system with a row for every inequality that is close to binding.
MOST_NEW_CASES = 5000


class Update(NamedTuple):
    """The result of an update.

    Attributes:
        record: Counts and measurements, which are also the last entry of `model.history`.
        subjects: A row for each new and old subject (or visit), before and after. It names people, so
            the model does not hold it.
    """

    model: Model
    record: UpdateRecord
    subjects: pd.DataFrame

    def __repr__(self) -> str:
        record, old = self.record, self.subjects[self.subjects["data"] == "old"]
        drifts = ", ".join(f"{one['drift']:.3%}" for one in record["exemplars"])
        lines = [
            "New subjects diagnosed right: {right} of {subjects} ({right_before} before).".format(**record["new"]),
            f"Drift of each exemplar, against the smallest gap between centroids: {drifts}.",
        ]
        if record["old"]:
            for what, column in (("prototype", "prototype"), ("diagnosis", "predicted")):
                names = old["subject"][old[column] != old[f"{column}_before"]].unique().tolist()
                count = f"{len(names)} of {record['old']['subjects']}" + f" ({name_some(names)})" * bool(names)
                lines.append(f"Old subjects that changed {what}: {count}.")
        lines += [f"Not checked: {what}." for what in record["not_checked"]]
        lines.append(f"The weights changed by {record['weight_change']['relative']:.1%}.")
        if record["annotations_valid"] is None:
            lines.append("The annotations hold for the exemplars. For the old subjects not checked, that is unknown.")
        elif not record["annotations_valid"]:
            lines.append("The latents moved, so the annotations may no longer hold. Have them reviewed.")
        return "\n".join(lines)


def update_model(model: Model, new: EncodedCases, old: EncodedCases | None, settings: UpdateSettings) -> Update:
    """A child of `model` that gives every new case its label, or else `InputError`."""
    _check_new(new, settings)
    counts = count_old_subjects(model, new, old)
    required = gather_constraints(model, new, old, settings)
    if pairs := required.contradictions():
        raise InputError(
            f"The same inputs cannot have two diagnoses: {_name_pairs(model, required, pairs)}. "
            "No model was written. Correct a label, or leave one of each pair out."
        )
    child = retrain(model, required, settings)
    found, subjects = verify(model, child, new, old, counts.unchecked)
    # A label that leads by almost nothing could flip with the rounding of other hardware, so it does not count.
    least = np.where(required.role[required.case] == NEW, settings.margin / 10, 0)
    unmet = ~(required.leads(child) >= least)
    misdiagnosed = unmet[required.winner < len(model.classes)].any()
    learnt = found["new"]["right"] == found["new"]["subjects"] and not misdiagnosed
    if not learnt or (settings.hold == "latents" and found["annotations_valid"] is False):
        raise InputError(_refusal(model, required, np.unique(required.case[unmet]), found))

    groups = [new, old] if old else [new]
    record = cast(UpdateRecord, {"step": "update", "parent": identity(model), **found})
    record.update({"settings": dataclasses.asdict(settings), "subjects_learnt": counts.learnt})
    child = dataclasses.replace(
        child,
        ranges={kind.name: kind.learn_from(model.ranges[kind.name], new, None) for kind in model.preprocessor.kinds},
        fingerprints=(*model.fingerprints, *(take_fingerprints(*group) for group in groups)),
        history=(*model.history, record),
        synthetic=model.synthetic or any(group.cohort.synthetic for group in groups),
        stale=True,
        parent=record["parent"],
    )
    return Update(child, record, subjects)


def _check_new(new: EncodedCases, settings: UpdateSettings) -> None:
    cases = [new.cohort.cases[at] for at in new.cases]
    if unlabelled := list(dict.fromkeys(case.subject for case in cases if case.label is None)):
        raise InputError(
            f"An update learns from labels, and {len(unlabelled)} new subject(s) have none "
            f"({name_some(unlabelled)}). Label them, or leave them out."
        )
    count = len(new.examples.rows(new.cases) if settings.constrain == "examples" else new.cases)
    if count > MOST_NEW_CASES:
        raise InputError(
            f"An update constrains at most {MOST_NEW_CASES:,} new {settings.constrain}, not {count:,}. "
            "Update in several parts, or train a new model."
        )


def _refusal(model: Model, required: Constraints, unmet: np.ndarray, record: dict[str, Any]) -> str:
    if not len(unmet):
        drift = max(one["drift"] for one in record["exemplars"])
        return (
            f"An exemplar lies {drift:.1%} of the smallest gap between centroids from where it was "
            f"annotated, and the limit is {MOST_DRIFT:.0%}. No model was written. Start from a model whose "
            "latents were always held, or go on with --hold=outputs."
        )
    # A case is in conflict with its nearest neighbour that must get another diagnosis. One of the two is new.
    latents = required.examples.pool(required.latents, np.arange(len(required.role)))
    is_new, targets, pairs = required.role == NEW, required.targets, {}
    for case in unmet:
        apart = np.linalg.norm(latents - latents[case], axis=1)
        opposed = (targets >= 0) & (targets != targets[case]) & (is_new | is_new[case])
        other = np.lexsort((apart, ~opposed, np.arange(len(apart)) == case))[0]
        pairs[min(case, other), max(case, other)] = apart[other]
    return (
        "The new subjects could not all be learnt without losing others. The closest conflicts are: "
        f"{_name_pairs(model, required, sorted(pairs, key=pairs.__getitem__))}. No model was written. "
        "Check these labels, or leave such subjects out. If they are right, try more --steps, or train a "
        "new model."
    )


def _name_pairs(model: Model, required: Constraints, pairs: Iterable[tuple[int, int]]) -> str:
    def name(case: int) -> str:
        target = required.targets[case]
        return required.name(case) + (f" ({model.classes[target]})" if target >= 0 else "")

    return name_some(list(dict.fromkeys(f"{name(one)} against {name(other)}" for one, other in pairs)))
