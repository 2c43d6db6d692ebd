"""A diagnosis for each case, with its prototype and any reason to refer it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from latentjax.checks.score_profile import LACKING, LEAST_LACKING, OUT_OF_RANGE, lacking_share, score_doubts
from latentjax.checks.screening import NO_INPUT
from latentjax.data.cohort import Cohort
from latentjax.data.examples import Examples
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import distances
from latentjax.diagnosis.referral import far_scans, novelty
from latentjax.diagnosis.study import find_class
from latentjax.models.autoencoders import SCORES, Ensemble
from latentjax.training.inference import run_network

FAR_OUTSIDE = "an input is far outside anything seen in training"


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
        withheld = table.filter(regex=r"^(predicted|p_.*|prototype.*|distance|annotation|vote|single_.*)$")
        return table.assign(**withheld.mask(pd.Series(self.unanswered), axis=0))


def diagnose(
    model: Model, cohort: Cohort, examples: Examples, cases: np.ndarray | None = None, own_cohort: bool = False
) -> Diagnoses:
    """Diagnoses `cases`, by default all. `examples` is what the model's encoder made of `cohort`.

    If it is the model's `own_cohort`, as in cross-validation, an extreme score is a part of what is being
    measured, so that case is referred and still answered.
    """
    cases = np.arange(len(cohort.cases)) if cases is None else cases
    rows = examples.rows(cases)
    logits, latents = run_network(model.network, examples, rows)
    probabilities = model.calibration.probabilities(examples.pool(logits, cases))
    apart = distances(latents, model.prototypes.centroids)
    mean_apart = examples.pool(apart, cases)
    nearest = mean_apart.argmin(axis=1)
    cards = [model.prototypes.cards[at] for at in nearest]
    chosen = [cohort.cases[at] for at in cases]
    table = pd.DataFrame(
        {
            "subject": [case.subject for case in chosen],
            "visit": [case.visit for case in chosen],
            "label": [case.label and _spelling(case.label, model) for case in chosen],
            "predicted": np.array(model.classes)[probabilities.argmax(axis=1)],
            **{f"p_{name}": probabilities[:, at] for at, name in enumerate(model.classes)},
            "prototype": nearest + 1,
            "prototype_label": [card.label for card in cards],
            "distance": mean_apart.min(axis=1),
            "annotation": [str(card.annotation) for card in cards],
        }
    )
    table = table.drop(columns=[name for name in ("visit", "label") if table[name].isna().all()])
    missing, blank = _missing(model, examples, cases)
    novelties = novelty(model.spans, examples, cases)
    reasons, far = _doubts(model, table, probabilities, novelties), np.zeros(len(cases), bool)
    if model.encoder.columns:
        doubts, far = _score_doubts(model, cohort, cases)
        reasons |= {reason: reasons.get(reason, False) | applies for reason, applies in doubts.items()}
        far &= not own_cohort
    for name, reach in model.reach.items():
        far |= far_scans(model.spans[name], reach, novelties[name], examples, name, cases)
    reasons = {reason: applies & ~blank for reason, applies in {FAR_OUTSIDE: far, **reasons}.items()}
    reasons = {NO_INPUT: blank, **reasons}
    table["refer"] = np.any(list(reasons.values()), axis=0)
    table["refer_reason"] = _joined(reasons)
    table["missing"] = missing
    table["calibration"] = "none" if model.referral is None else "stale" if model.stale else "fitted"
    if isinstance(model.network.module, Ensemble):
        table = table.assign(**_members(model, examples, cases))
    if model.synthetic or cohort.synthetic:
        table["synthetic"] = True

    sizes = np.bincount(examples.case)[cases]
    owner = np.repeat(np.arange(len(cases)), sizes)
    counts = np.zeros(mean_apart.shape, int)
    np.add.at(counts, (owner, apart.argmin(axis=1)), 1)
    typical = rows[np.lexsort((apart[np.arange(len(rows)), nearest[owner]], owner))[np.cumsum(sizes) - sizes]]
    return Diagnoses(table, examples.pool(latents, cases), mean_apart, counts, typical, blank | far)


def _spelling(label: str, model: Model) -> str:
    """The model's spelling of a label. Prediction does not need labels, so an unknown one passes through."""
    return find_class(label, model.classes) or label


def _score_doubts(model: Model, cohort: Cohort, cases: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """As `score_doubts`. Without a profile, only the number of missing scores can be judged."""
    chosen, places, columns = cohort.select(cases), np.unique(cases, return_inverse=True)[1], model.encoder.columns
    if model.profile is None:
        lacking = lacking_share(chosen, columns, np.zeros(len(columns))) > LEAST_LACKING
        return {LACKING: lacking[places]}, np.zeros(len(cases), bool)
    doubts, far = score_doubts(model.profile, chosen, columns)
    return {reason: applies[places] for reason, applies in doubts.items()}, far[places]


def _doubts(
    model: Model, table: pd.DataFrame, probabilities: np.ndarray, novelties: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    doubts = {}
    if referral := model.referral:
        for name, values in novelties.items():
            reason = OUT_OF_RANGE if name == SCORES else f"{name} is unlike the training scans"
            doubts[reason] = values > referral.novelty[name]
        doubts["far from every prototype"] = table["distance"] > referral.distance * model.prototypes.radius
        doubts["uncertain"] = np.sort(probabilities, axis=1)[:, -2] >= referral.runner_up
    doubts["network and prototype disagree"] = table["predicted"] != table["prototype_label"]
    return {reason: np.asarray(applies) for reason, applies in doubts.items()}


def _missing(model: Model, examples: Examples, cases: np.ndarray) -> tuple[list[str], np.ndarray]:
    """What each case lacks, in words, and whether that is everything."""
    lacks = {name: ~examples.has(name)[cases] for name in model.encoder.modalities}
    blank = np.all([np.ones(len(cases), bool), *lacks.values()], axis=0)
    if model.encoder.columns:
        gaps = np.isnan(examples.banks[SCORES][examples.index[SCORES][examples.rows(cases), 0]])
        widths = [len(categories or "1") for categories in model.encoder.columns.values()]
        absent = examples.pool(gaps[:, np.cumsum(widths) - 1], cases) == 1
        lacks |= dict(zip(model.encoder.columns, absent.T, strict=True))
        blank &= absent.all(axis=1)
    return _joined(lacks), blank


def _members(model: Model, examples: Examples, cases: np.ndarray) -> dict[str, np.ndarray]:
    """The ensemble's majority vote, and the answer of its best member alone. A tie goes to the likelier class."""
    logits = examples.pool(run_network(model.network, examples, examples.rows(cases), "member_logits"), cases)
    probabilities = model.calibration.probabilities(logits)
    chosen = probabilities[:, model.network.constants["weights"] > 0]
    votes = np.eye(len(model.classes))[chosen.argmax(axis=-1)].sum(axis=1)
    single = probabilities[:, model.network.constants["best"]]
    return {
        "vote": np.array(model.classes)[(votes + chosen.mean(axis=1) / 2).argmax(axis=1)],
        **{f"single_{name}": single[:, at] for at, name in enumerate(model.classes)},
    }


def _joined(flags: dict[str, np.ndarray]) -> list[str]:
    names = np.array(list(flags), dtype=object)
    return ["; ".join(names[row]) for row in np.array(list(flags.values())).T]
