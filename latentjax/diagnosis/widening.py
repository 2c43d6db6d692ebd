"""Once a model has learnt from further subjects, people like them are no longer unusual to it."""

import dataclasses

import numpy as np

from latentjax.diagnosis.decision import Decision, fit_decision
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import distances
from latentjax.diagnosis.referral import HeldOut, Referral, fit_limits, fit_runner_up
from latentjax.features.examples import case_weights
from latentjax.inputs.kind import EncodedCases, novelty_of
from latentjax.training.inference import run_network


def widened(model: Model, data: EncodedCases, held_out: HeldOut | None) -> Model:
    """`model` with ranges and limits of referral that cover `data`, as well as the people whom they covered.

    `held_out` are the answers that its calibration now rests on. Without any, it is stale.
    """
    (cohort, examples, cases), kinds, known = data, model.preprocessor.kinds, model.referral
    ranges = {kind.name: kind.learn_from(model.ranges[kind.name], data, None) for kind in kinds}
    if known is None:
        return dataclasses.replace(model, ranges=ranges)
    latents = run_network(model.network, examples, examples.rows(cases)).latent
    distance, novelty = fit_limits(
        examples.pool(distances(latents, model.prototypes.centroids), cases).min(axis=1) / model.prototypes.radius,
        [(kind, novelty_of(kind, ranges[kind.name], examples, cases)) for kind in kinds],
        case_weights(cohort.subjects[cases]),
    )
    referral = Referral(
        fit_runner_up(held_out, model.settings.referral_risk, known.runner_up) if held_out else known.runner_up,
        max(known.distance, distance),
        {name: max(known.novelty[name], limit) for name, limit in novelty.items()},
    )
    return dataclasses.replace(
        model, ranges=ranges, referral=referral, held_out=held_out or model.held_out, stale=held_out is None
    )


def refit_decision(model: Model, prior: np.ndarray, held_out: HeldOut | None) -> Decision:
    """At the model's operating point, for a new `prior`. Short of answers, its likelihood ratio stays."""
    settings, known = model.settings, model.decision
    if settings.target in (None, "threshold") or (held_out and len(set(held_out.codes)) == len(prior)):
        return fit_decision(settings, model.positive_code, prior, held_out)
    return Decision(
        tuple(prior.tolist()), tuple((known.offsets + np.log(known.prior / prior)).tolist()), known.balanced
    )
