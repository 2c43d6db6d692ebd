"""What an update did, measured on the real network by the same code that makes predictions."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from latentjax.diagnosis.history import LEAST_KEPT, MOST_DRIFT
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prediction import answer
from latentjax.inputs.kind import EncodedCases
from latentjax.training.inference import run_on_batch
from latentjax.training.study import label_cases
from latentjax.transforms.kmeans import nearest_centroid
from latentjax.updates.mixing import parts_of


def verify(
    before: Model, after: Model, new: EncodedCases, old: EncodedCases | None, unchecked: int = 0
) -> tuple[dict[str, Any], pd.DataFrame]:
    """A record that is fit for JSON and free of identifiers, and a row for each case before and after.

    `unchecked` subjects were trained on, but are in neither group.
    """
    groups = {"new": new, "old": old} if old else {"new": new}
    tables = {name: _compare(before, after, group) for name, group in groups.items()}
    exemplars = _exemplars(after)
    record: dict[str, Any] = {
        "new": _count(tables["new"]),
        "old": _count(tables["old"]) if old else None,
        "exemplars": exemplars,
        "weight_change": _weight_change(before, after),
        "not_checked": [],
    }
    if unchecked:
        why = "they are not in the old data" if old else "no old data"
        record["not_checked"].append(f"whether {unchecked} old subjects keep their prototype and diagnosis ({why})")
    for name, (cohort, _, _) in groups.items():
        if unread := {item.subject for item in cohort.left_out} - {None, *cohort.subjects}:
            record["not_checked"].append(f"{len(unread)} {name} subject(s) who could not be read")
    steady = all(one["kept_prototype"] and one["drift"] <= MOST_DRIFT for one in exemplars)
    checked, changed = (record["old"][name] if old else 0 for name in ("subjects", "changed_prototype"))
    holds = steady and checked - changed >= LEAST_KEPT * checked
    # Those who were not checked may all have changed.
    proven = checked - changed >= LEAST_KEPT * (checked + unchecked)
    record["annotations_valid"] = holds and (proven or None)
    table = pd.concat([pd.DataFrame(columns | {"data": name}) for name, columns in tables.items()], ignore_index=True)
    return record, table if table["visit"].notna().any() else table.drop(columns="visit")


def _compare(before: Model, after: Model, group: EncodedCases) -> dict[str, Any]:
    """The columns of `Update.subjects`."""
    (cohort, examples, cases), classes = group, np.array(after.classes, object)
    was, now = (answer(model, examples, cases) for model in (before, after))
    codes, nearest = label_cases(cohort, after.classes).codes[cases], now.mean_apart.argmin(axis=1)
    return {
        "subject": cohort.subjects[cases],
        "visit": [cohort.cases[at].visit for at in cases],
        "label": np.where(codes >= 0, classes[codes], np.array(None)),
        "predicted": classes[after.decision(now.probabilities)],
        "p_label": np.where(codes >= 0, now.probabilities[np.arange(len(codes)), codes], np.nan),
        "prototype": nearest + 1,
        "prototype_label": classes[after.prototype_codes[nearest]],
        "predicted_before": classes[before.decision(was.probabilities)],
        "prototype_before": was.mean_apart.argmin(axis=1) + 1,
    }


def _count(table: dict[str, Any]) -> dict[str, int]:
    """Counts of subjects. One with several visits is right only if all are, and changed if any is."""

    def subjects(where: np.ndarray) -> int:
        return len(set(table["subject"][where]))

    labelled = pd.notna(table["label"])
    right = {
        name: subjects(labelled) - subjects(labelled & (table[column] != table["label"]))
        for name, column in (
            ("right_before", "predicted_before"),
            ("right", "predicted"),
            ("right_by_prototype", "prototype_label"),
        )
    }
    return {
        "subjects": len(set(table["subject"])),
        **right,
        "changed_prototype": subjects(table["prototype"] != table["prototype_before"]),
        "changed_diagnosis": subjects(table["predicted"] != table["predicted_before"]),
    }


def _exemplars(model: Model) -> list[dict[str, Any]]:
    """Drift is from where each exemplar lay when the prototypes were made, however many updates ago."""
    prototypes = model.prototypes
    latents = run_on_batch(model.network, prototypes.exemplars).latent
    drifts = np.linalg.norm(latents - prototypes.latents, axis=1) / prototypes.smallest_gap
    was, now = (np.asarray(nearest_centroid(each, prototypes.centroids)[0]) for each in (prototypes.latents, latents))
    return [
        {"prototype": at + 1, "drift": float(drift), "kept_prototype": bool(was[at] == now[at])}
        for at, drift in enumerate(drifts)
    ]


def _weight_change(before: Model, after: Model) -> dict[str, float]:
    """The Euclidean norm of the change, and its ratio to that of the old weights. An added network counts whole."""
    was, now = (jax.tree.leaves(model.network.params) for model in (before, after))
    if after.network.module is before.network.module:
        change = [np.float32(new) - old for old, new in zip(was, now, strict=True)]
    else:
        added = parts_of(after.network)[-1]
        change = jax.tree.leaves((added.network.params, added.move))
    norm, whole = (np.linalg.norm([np.linalg.norm(np.float32(leaf)) for leaf in leaves]) for leaves in (change, was))
    return {"norm": float(norm), "relative": float(norm / whole)}
