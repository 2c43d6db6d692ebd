"""The update that forces every new label (Kollia et al. 2019, III.B), or names the subjects in conflict."""

from collections.abc import Iterable

import numpy as np

from latentjax.config.update import UpdateSettings
from latentjax.diagnosis.model import Model
from latentjax.errors import InputError, name_some
from latentjax.inputs.kind import EncodedCases
from latentjax.updates.constraints import NEW, Constraints, gather_constraints
from latentjax.updates.descent import retrain

# Each step solves a dense system with a row for every inequality that is close to binding.
MOST_NEW_CASES = 5000


def force_labels(
    model: Model, new: EncodedCases, old: EncodedCases | None, settings: UpdateSettings
) -> tuple[Model, str]:
    """A child that gives every new case its label, or else `InputError`. Also the refusal, should it fail a check."""
    count = len(new.examples.rows(new.cases) if settings.constrain == "examples" else new.cases)
    if count > MOST_NEW_CASES:
        raise InputError(
            f"An update forces the labels of at most {MOST_NEW_CASES:,} new {settings.constrain}, not {count:,}. "
            "Update in several parts, or without forcing."
        )
    required = gather_constraints(model, new, old, settings)
    if pairs := required.contradictions():
        raise InputError(
            f"The same inputs cannot have two diagnoses: {_name_pairs(model, required, pairs)}. "
            "No model was written. Correct a label, or leave one of each pair out."
        )
    child = retrain(model, required, settings)
    # A label that leads by almost nothing could flip with the rounding of other hardware, so it does not count.
    least = np.where(required.role[required.case] == NEW, settings.margin / 10, 0)
    unmet = ~(required.leads(child) >= least)
    refusal = _refusal(model, required, np.unique(required.case[unmet])) if unmet.any() else ""
    if unmet[required.winner < len(model.classes)].any():
        raise InputError(refusal)
    return child, refusal


def _refusal(model: Model, required: Constraints, unmet: np.ndarray) -> str:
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
        "Check these labels, or leave such subjects out. If they are right, try more --steps, or update "
        "without forcing."
    )


def _name_pairs(model: Model, required: Constraints, pairs: Iterable[tuple[int, int]]) -> str:
    def name(case: int) -> str:
        target = required.targets[case]
        return required.name(case) + (f" ({model.classes[target]})" if target >= 0 else "")

    return name_some(list(dict.fromkeys(f"{name(one)} against {name(other)}" for one, other in pairs)))
