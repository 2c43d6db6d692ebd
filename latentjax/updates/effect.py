"""What an update does for people whom it did not learn from."""

from typing import Any, NamedTuple

import numpy as np

from latentjax.diagnosis.referral import HeldOut
from latentjax.errors import InputError
from latentjax.evaluation.estimates import Answers, auc
from latentjax.evaluation.intervals import Estimate, average, interval

# An update is clearly worse if the Brier score of balanced classes rises by this much, and two standard errors more.
TOLERANCE = 0.02
# Generated cases are labelled by the old model, so any change counts against the new one, even for the better.
GENERATED_TOLERANCE = 0.03
GROUPS = {"new": "held-out new subjects", "old": "held-out old subjects", "generated": "generated old cases"}


class Trial(NamedTuple):
    """Answers of the old model, and of the new one or of a network that has `share` in it."""

    before: HeldOut
    after: HeldOut
    share: float = 1.0


def estimate_effect(trials: dict[str, Trial], priors: tuple[np.ndarray, np.ndarray]) -> dict[str, dict[str, Any]]:
    """Figures for each of `GROUPS` that was tried, or `InputError` if one is clearly worse.

    `priors` are the classes' shares before and after. They are taken out, as a batch of patients alone changes them.
    """
    effect: dict[str, dict[str, Any]] = {}
    # Labels that run against the model are a cause for harm, so no allowance is then made for chance.
    against = "new" in trials and _runs_against(trials["new"].before)
    for name, (before, after, share) in trials.items():
        (was, _), (now, error) = (_balanced_brier(*pair) for pair in zip((before, after), priors, strict=True))
        allowance = 0 if against else 2 * share * error + GENERATED_TOLERANCE * (name == "generated")
        if share * (now - was) > TOLERANCE + allowance:
            raise InputError(
                f"The update would make the model clearly worse: on {GROUPS[name]}, the Brier score of balanced "
                f"classes would rise from {was:.2f} to {was + share * (now - was):.2f}. No model was written. Check "
                "that the new labels and columns mean what the old ones did. If so, train a model for the new subjects."
            )
        effect[name] = {"subjects": after.size}
        for metric, measure in (("auc", _auc), ("brier", _brier)):
            one, other = measure(before), measure(after)
            effect[name] |= {
                f"{metric}_before": one,
                metric: None if one is None or other is None else one + share * (other - one),
            }
    return effect


def _answers(held_out: HeldOut) -> Answers:
    probabilities, codes, subjects = held_out
    return Answers(codes, subjects, probabilities.argmax(axis=1)[None], probabilities[None], np.zeros_like(codes))


def _errors(probabilities: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return ((probabilities - np.eye(probabilities.shape[1])[codes]) ** 2).sum(axis=1) / 2


def _brier(held_out: HeldOut) -> float:
    return float(np.average(_errors(*held_out[:2]), weights=held_out.weights))


def _mean_auc(held_out: HeldOut) -> Estimate | None:
    answers = _answers(held_out)
    each = [auc(answers, scores[None], held_out.codes == code) for code, scores in enumerate(held_out.probabilities.T)]
    return average([one for one in each if one]) if any(each) else None


def _auc(held_out: HeldOut) -> float | None:
    return found.value if (found := _mean_auc(held_out)) else None


def _runs_against(held_out: HeldOut) -> bool:
    return (found := _mean_auc(held_out)) is not None and interval(found)["high"] < 0.5


def _balanced_brier(held_out: HeldOut, prior: np.ndarray) -> tuple[float, float]:
    """With its standard error. The spread of errors in a class of few is not known, so a wide one is assumed."""
    odds, answers = held_out.probabilities / prior, _answers(held_out)
    errors = _errors(odds / odds.sum(axis=1, keepdims=True), held_out.codes)
    each = [one for code in range(len(prior)) if (one := answers.mean(errors, held_out.codes == code))]
    variance = sum(one.variance + (0.5 / one.size) ** 2 for one in each)
    return float(np.mean([one.value for one in each])), variance**0.5 / len(each)
