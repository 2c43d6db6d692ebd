"""A diagnosis for each case, with its prototype and any reason to refer it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from latentjax.alignment.cohorts import ratio_columns
from latentjax.checks.screening import NO_INPUT
from latentjax.data.cohort import Cohort
from latentjax.diagnosis.decision import prevalence_shift
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import distances
from latentjax.diagnosis.referral import CLOSE_CALL
from latentjax.features.examples import Examples
from latentjax.inputs.kind import EncodedCases, novelty_of
from latentjax.models.autoencoders import Ensemble
from latentjax.models.updated import Updated
from latentjax.training.inference import run_network
from latentjax.training.study import find_class

FAR_OUTSIDE = "an input is far outside anything seen in training"


class Reply(NamedTuple):
    """Each case's probabilities; its examples' latents and distances from each prototype; and the mean of those."""

    probabilities: np.ndarray
    latents: np.ndarray
    apart: np.ndarray
    mean_apart: np.ndarray


class Diagnoses(NamedTuple):
    """Each field has an entry for each case.

    Attributes:
        table: The rows of `predictions.csv`.
        latents: The mean latent of the case's examples.
        distances: Their mean distance from each prototype.
        counts: How many of them are nearest to each prototype, as in the paper's Table III.
        typical: The one nearest to the case's prototype, as a row of the `Examples`.
        unanswered: Whether it has no input, or one so unlike the training data that no answer means anything.
    """

    table: pd.DataFrame
    latents: np.ndarray
    distances: np.ndarray
    counts: np.ndarray
    typical: np.ndarray
    unanswered: np.ndarray

    @property
    def answers(self) -> pd.DataFrame:
        """`table` as users get it, in which an unanswered case has only its reasons."""
        if not self.unanswered.any():
            return self.table
        table = self.table.astype({"prototype": "Int64"})
        withheld = table.filter(regex=r"^(predicted|p_.*|prototype.*|distance|margin|annotation|vote|single.*)$")
        return table.assign(**withheld.mask(pd.Series(self.unanswered), axis=0))


def answer(model: Model, examples: Examples, cases: np.ndarray) -> Reply:
    logits, latents = run_network(model.network, examples, examples.rows(cases))
    apart = distances(latents, model.prototypes.centroids)
    return Reply(
        model.calibration.probabilities(examples.pool(logits, cases)), latents, apart, examples.pool(apart, cases)
    )


def diagnose(
    model: Model, cohort: Cohort, examples: Examples, cases: np.ndarray | None = None, own_cohort: bool = False
) -> Diagnoses:
    """Diagnoses `cases`, by default all. `examples` is what the model's preprocessor made of `cohort`.

    If it is the model's `own_cohort`, as in cross-validation, an extreme score is a part of what is being
    measured, so that case is referred and still answered.
    """
    cases = np.arange(len(cohort.cases)) if cases is None else cases
    rows = examples.rows(cases)
    probabilities, latents, apart, mean_apart = answer(model, examples, cases)
    nearest = mean_apart.argmin(axis=1)
    cards = [model.prototypes.cards[at] for at in nearest]
    chosen = [cohort.cases[at] for at in cases]
    # Prediction does not need labels, so an unknown one passes through.
    spellings = {label: find_class(label, model.classes) or label for label in cohort.classes}
    table = pd.DataFrame(
        {
            "subject": [case.subject for case in chosen],
            "visit": [case.visit for case in chosen],
            "label": [spellings.get(case.label or "") for case in chosen],
            "predicted": np.array(model.classes)[model.decision(probabilities)],
            **{f"p_{name}": probabilities[:, at] for at, name in enumerate(model.classes)},
            "prototype": nearest + 1,
            "prototype_label": [card.label for card in cards],
            "distance": mean_apart.min(axis=1),
            "annotation": np.array(model.captions, object)[nearest],
        }
    )
    table["threshold"] = model.threshold
    table["margin"] = np.diff(np.log(np.sort(model.decision.weighed(probabilities))[:, -2:] + 1e-300))[:, 0]
    table = table.drop(columns=[name for name in ("visit", "label", "threshold") if table[name].isna().all()])
    lacks = {name: each for kind in model.preprocessor.kinds for name, each in kind.missing(examples, cases).items()}
    blank = np.all(list(lacks.values()), axis=0)
    reasons, far = _doubts(model, EncodedCases(cohort, examples, cases), table, probabilities, own_cohort)
    reasons = {reason: applies & ~blank for reason, applies in {FAR_OUTSIDE: far, **reasons}.items()}
    failures = [case.failures for case in chosen]
    unaligned = {why: np.array([why in own for own in failures]) for some in failures for why in some}
    reasons = {NO_INPUT: blank, **dict(sorted(unaligned.items())), **reasons}
    table["refer"] = np.any(list(reasons.values()), axis=0)
    table["refer_reason"] = _joined(reasons)
    table["missing"] = _joined(lacks)
    table["calibration"] = "none" if model.referral is None else "stale" if model.stale else "fitted"
    table = table.assign(**ratio_columns(chosen, model.preprocessor.striatal))
    table = table.assign(**_members(model, examples, cases))
    if model.synthetic or cohort.synthetic:
        table["synthetic"] = True

    sizes = np.bincount(examples.case)[cases]
    owner = np.repeat(np.arange(len(cases)), sizes)
    counts = np.zeros(mean_apart.shape, int)
    np.add.at(counts, (owner, apart.argmin(axis=1)), 1)
    typical = rows[np.lexsort((apart[np.arange(len(rows)), nearest[owner]], owner))[np.cumsum(sizes) - sizes]]
    return Diagnoses(table, examples.pool(latents, cases), mean_apart, counts, typical, blank | far)


def at_prevalence(table: pd.DataFrame, model: Model, prevalence: float) -> pd.DataFrame:
    """With its probabilities moved by Bayes' rule. The diagnoses stay, and so the threshold moves too."""
    assert model.positive_code is not None
    factors, table = np.exp(prevalence_shift(model.decision, model.positive_code, prevalence)), table.copy()
    for prefix in ("p", "single") if "single" in table else ("p",):
        moved = table[columns := [f"{prefix}_{name}" for name in model.classes]] * factors
        table[columns] = moved.div(moved.sum(axis=1), axis=0)
    if model.threshold is not None:
        table["threshold"] = expit(logit(model.threshold) + np.log(factors[model.positive_code]))
    return table


def _doubts(
    model: Model, data: EncodedCases, table: pd.DataFrame, probabilities: np.ndarray, own_cohort: bool
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """For each case: the reasons to refer it, and whether an input is too far out for any answer."""
    referral, far = model.referral, np.zeros(len(table), bool)
    doubts: dict[str, np.ndarray] = {}
    of_inputs: dict[str, np.ndarray] = {}
    for kind in model.preprocessor.kinds:
        known = model.ranges[kind.name]
        novelties = novelty_of(kind, known, data.examples, data.cases)
        further, outside = kind.doubts(known, data, novelties, own_cohort)
        of_inputs |= {reason: of_inputs.get(reason, False) | applies for reason, applies in further.items()}
        far |= outside
        if referral:
            doubts[kind.unusual] = doubts.get(kind.unusual, False) | (novelties > referral.novelty[kind.name])
    if referral:
        doubts["far from every prototype"] = table["distance"].to_numpy() > referral.distance * model.prototypes.radius
        others = np.arange(len(model.classes)) != model.decision(probabilities)[:, None]
        possible = (probabilities >= referral.runner_up) | (model.decision.weighed(probabilities) >= CLOSE_CALL)
        doubts["uncertain"] = (others & possible).any(axis=1)
    nearest = model.prototype_codes[table["prototype"] - 1]
    doubts["network and prototype disagree"] = model.decision.of_prototypes(probabilities) != nearest
    if (adjustment := model.preprocessor.adjustment) and adjustment.sites is not None and not own_cohort:
        doubts["the site is not one that was harmonised"] = adjustment.places(data.cohort)[data.cases] < 0
    return doubts | {reason: doubts.get(reason, False) | applies for reason, applies in of_inputs.items()}, far


def _members(model: Model, examples: Examples, cases: np.ndarray) -> dict[str, np.ndarray]:
    """The ensemble's majority vote, and the answer of its best member alone. A tie goes to the likelier class."""
    module, constants = model.network.module, model.network.constants
    if isinstance(module, Updated):
        module, constants = module.parts[-1], constants[f"parts_{len(module.parts) - 1}"]
    if not isinstance(module, Ensemble):
        return {}
    logits = examples.pool(run_network(model.network, examples, examples.rows(cases), "member_logits"), cases)
    probabilities = model.calibration.probabilities(logits)
    chosen = model.decision.weighed(probabilities[:, constants["weights"] > 0])
    votes = np.eye(len(model.classes))[chosen.argmax(axis=-1)].sum(axis=1)
    single = probabilities[:, constants["best"]]
    return {
        "vote": np.array(model.classes)[(votes + chosen.mean(axis=1) / 2).argmax(axis=1)],
        "single": np.array(model.classes)[model.decision(single)],
        **{f"single_{name}": single[:, at] for at, name in enumerate(model.classes)},
    }


def _joined(flags: dict[str, np.ndarray]) -> list[str]:
    names = np.array(list(flags), dtype=object)
    return ["; ".join(names[row]) for row in np.array(list(flags.values())).T]
