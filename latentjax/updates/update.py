"""Teaching a model new subjects while its annotations stay valid: a verified model, or a refusal."""

import dataclasses
from typing import Any, NamedTuple, cast

import pandas as pd
from threadpoolctl import threadpool_limits

from latentjax.checks.fingerprints import take_fingerprints
from latentjax.config.update import UpdateSettings
from latentjax.diagnosis.history import MOST_DRIFT, UpdateRecord, subjects_on_cards
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.widening import widened
from latentjax.errors import InputError, name_some
from latentjax.features.population import summarise
from latentjax.inputs.kind import EncodedCases
from latentjax.storage.folders import identity
from latentjax.training.study import label_cases
from latentjax.updates.absorption import absorb
from latentjax.updates.cards import count_in
from latentjax.updates.effect import GROUPS
from latentjax.updates.roster import GENERATED, OLD, call_roster
from latentjax.updates.verification import verify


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

    @property
    def doubtful(self) -> list[str]:
        """The new subjects that the model still gets wrong, the surest first. Their labels are worth checking."""
        table = self.subjects.query("data == 'new' and predicted != label").sort_values("p_label", kind="stable")
        return table["subject"].unique().tolist()

    def __repr__(self) -> str:
        record, old = self.record, self.subjects[self.subjects["data"] == "old"]
        lines = ["New subjects diagnosed right: {right} of {subjects} ({right_before} before).".format(**record["new"])]
        if self.doubtful:
            lines.append(f"Still wrong, so check these labels: {name_some(self.doubtful)}.")
        for name, figures in record["effect"].items():
            changes = [
                f"{word} {figures[f'{key}_before']:.3f} to {figures[key]:.3f}"
                for key, word in (("auc", "AUC"), ("brier", "Brier score"))
                if figures[key] is not None
            ]
            lines.append(f"Estimated on {figures['subjects']} {GROUPS[name]}: {', '.join(changes)}.")
        drift = max(one["drift"] for one in record["exemplars"])
        lines.append(f"No exemplar drifted more than {drift:.3%} of the smallest gap between centroids.")
        if added := record["added_prototypes"]:
            lines.append(f"New prototypes, not yet annotated: {', '.join(map(str, added))}.")
        if record["old"]:
            for what, column in (("prototype", "prototype"), ("diagnosis", "predicted")):
                names = old["subject"][old[column] != old[f"{column}_before"]].unique().tolist()
                count = f"{len(names)} of {record['old']['subjects']}" + f" ({name_some(names)})" * bool(names)
                lines.append(f"Old subjects that changed {what}: {count}.")
        lines += [f"Not checked: {what}." for what in record["not_checked"]]
        if self.model.stale:
            lines.append("Calibration and referral are stale, as too few real subjects could be held out.")
        if record["annotations_valid"] is None:
            lines.append("The annotations hold for the exemplars. For the old subjects not checked, that is unknown.")
        elif not record["annotations_valid"]:
            lines.append("The latents moved, so the annotations may no longer hold. Have them reviewed.")
        return "\n".join(lines)


def update_model(model: Model, new: EncodedCases, old: EncodedCases | None, settings: UpdateSettings) -> Update:
    """A child of `model` that has learnt from `new` and kept its promises, or else `InputError`."""
    _check_labelled(new)
    parent, (model, new) = identity(model), _knowing_sites(model, new)
    roster, refusal = call_roster(model, new, old, settings.seed), ""
    own: dict[str, Any]
    if settings.force_labels:
        from latentjax.updates.forcing import force_labels  # Slow to import.

        child, refusal = force_labels(model, new, roster.old, settings)
        held_out, own = None, {"effect": {}}
    else:
        # Networks are solved side by side, so the threads of NumPy's products would only wait for each other.
        with threadpool_limits(1, "blas"):
            child, held_out, own = absorb(model, roster, settings.seed)
    strangers, lesson = roster.strangers, roster.lesson
    if len(strangers.cases):
        prototypes = count_in(child, strangers, roster.labels, subjects_on_cards(model.history))
        child = dataclasses.replace(child, prototypes=prototypes)
    found, subjects = verify(model, child, new, roster.old, roster.unchecked)
    if settings.hold == "latents" and found["annotations_valid"] is False:
        raise InputError(refusal or _drifted(found))
    if not {OLD, GENERATED} & set(own["effect"]):
        found["not_checked"].append("the effect on people like the old subjects")

    groups = [new, roster.old] if roster.old else [new]
    facts: dict[str, Any] = {
        "added_prototypes": list(range(len(model.prototypes.cards) + 1, len(child.prototypes.cards) + 1)),
        "subjects_counted": len(set(new.cohort.subjects[strangers.cases])),
        "subjects_learnt": roster.learnt,
        "settings": dataclasses.asdict(settings),
    }
    record = cast(UpdateRecord, {"step": "update", "parent": parent, **found, **own, **facts})
    child = dataclasses.replace(
        widened(child, new, held_out),
        population=summarise(lesson.examples, lesson.labels, lesson.taught).of_size(roster.everyone),
        fingerprints=(*model.fingerprints, *(take_fingerprints(*group) for group in groups)),
        history=(*model.history, record),
        synthetic=model.synthetic or any(group.cohort.synthetic for group in groups),
        parent=record["parent"],
    )
    return Update(child, record, subjects)


def _knowing_sites(model: Model, new: EncodedCases) -> tuple[Model, EncodedCases]:
    preprocessor = model.preprocessor.with_sites_of(new.cohort, label_cases(new.cohort, model.classes), new.cases)
    if preprocessor is model.preprocessor:
        return model, new
    return dataclasses.replace(model, preprocessor=preprocessor), new._replace(examples=preprocessor(new.cohort))


def _check_labelled(new: EncodedCases) -> None:
    cases = [new.cohort.cases[at] for at in new.cases]
    if unlabelled := list(dict.fromkeys(case.subject for case in cases if case.label is None)):
        raise InputError(
            f"An update learns from labels, and {len(unlabelled)} new subject(s) have none "
            f"({name_some(unlabelled)}). Label them, or leave them out."
        )


def _drifted(record: dict[str, Any]) -> str:
    return (
        f"An exemplar lies {max(one['drift'] for one in record['exemplars']):.1%} of the smallest gap between "
        f"centroids from where it was annotated, and the limit is {MOST_DRIFT:.0%}. No model was written. Start from a "
        "model whose latents were always held, or go on with --hold=outputs."
    )
