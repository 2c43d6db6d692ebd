"""The default update: a network solved for everyone joins the model's own, and the latents move only where they may."""

import dataclasses
from typing import Any

import numpy as np

from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import distances
from latentjax.diagnosis.referral import FEWEST_HELD_OUT, HeldOut
from latentjax.diagnosis.rehearsal import Solved, solve
from latentjax.diagnosis.widening import refit_decision
from latentjax.features.examples import case_weights
from latentjax.models.batches import Output
from latentjax.models.network import Network
from latentjax.training.inference import run_network, run_on_batch
from latentjax.transforms.calibration import fit_shares, log_softmax
from latentjax.updates.cards import add_prototypes
from latentjax.updates.effect import Trial, estimate_effect
from latentjax.updates.mixing import mix, network_of, parts_of
from latentjax.updates.moves import Latents, fit_move, moved
from latentjax.updates.roster import GENERATED, NEW, OLD, Roster

# The share that the solved network is expected to earn if it learns from everyone's real data. Rehearsal blurs
# what the model knew, so with mostly generated cases the share must be small.
FULL_SHARE = 0.85
# A move is kept if it brings this many more of the new subjects to a prototype of the class that they are given.
LEAST_GAINED, LEAST_GAINED_SHARE = 3, 0.05


def absorb(model: Model, roster: Roster, seed: int) -> tuple[Model, HeldOut | None, dict[str, Any]]:
    """The child, the held-out answers that vouch for it if there are enough, and its entries for the record."""
    lesson, role = roster.lesson, roster.role
    examples, labels, cases = lesson.examples, lesson.labels, lesson.cases
    weights = case_weights(labels.subjects)
    output = run_network(model.network, examples, examples.rows(cases))
    before = model.calibration.log_probabilities(examples.pool(output.logits, cases))
    solved = solve(model.preprocessor, lesson, role == NEW, seed)

    tested = ~np.isnan(solved.held_out[:, 0])
    fair = tested & (role == NEW) & lesson.honest & ~roster.known
    expected = FULL_SHARE * (1 - np.average(role == GENERATED, weights=weights * ~lesson.trial) ** 2)
    evidence = np.stack([before, solved.held_out])
    share = fit_shares(evidence[:, fair], labels.codes[fair], weights[fair], np.array([1 - expected, expected]))[1]
    after = log_softmax(np.where(tested[:, None], (1 - share) * before + share * solved.held_out, 0))

    def answers(log_probabilities: np.ndarray, among: np.ndarray) -> HeldOut:
        return HeldOut.of(np.exp(log_probabilities[among]), labels.codes[among], labels.subjects[among])

    groups = {NEW: fair, GENERATED: tested & (role == GENERATED)}
    trials = {name: Trial(answers(before, some), answers(after, some)) for name, some in groups.items() if some.any()}
    # The model remembers its own subjects, so only the solved network can be tested on them.
    remembered = answers(solved.held_out, tested & lesson.honest & ~fair)
    if model.held_out and GENERATED not in trials and (old := tested & lesson.honest & (role == OLD)).any():
        trials[OLD] = Trial(model.held_out, answers(solved.held_out, old), share)
    old_prior = np.array(model.decision.prior)
    prior = np.exp(log_softmax((1 - share) * np.log(old_prior) + share * lesson.prior))
    effect = estimate_effect(trials, (old_prior, prior))

    held_out = HeldOut.join([answers(after, fair), remembered])
    enough = held_out.size >= FEWEST_HELD_OUT
    if model.held_out and roster.absent:
        held_out = HeldOut.join([held_out, model.held_out.sample(round(roster.absent * tested.mean()))])
    prototypes = add_prototypes(model, roster, examples.pool(output.latent, cases))
    network, calibration = mix(model, solved, share)
    decision = refit_decision(model, prior, held_out if enough else None)
    child = dataclasses.replace(
        model, network=network, calibration=calibration, decision=decision, prototypes=prototypes
    )
    network = _with_move(child, model, solved, share, roster, output)
    record = {"effect": effect, "share": float(share), "moved": network is not child.network}
    return dataclasses.replace(child, network=network), held_out if enough else None, record


def _with_move(child: Model, model: Model, solved: Solved, share: float, roster: Roster, output: Output) -> Network:
    lesson, is_new, prototypes = roster.lesson, (roster.role == NEW) & ~roster.known, child.prototypes
    if not is_new.any():
        return child.network
    examples, weights = lesson.examples, case_weights(lesson.labels.subjects)
    added = run_network(solved.network, examples, examples.rows(lesson.cases))
    logits = (1 - share) * model.calibration.slope * output.logits + share * solved.calibration.slope * added.logits
    cases = Latents(output.latent, added.latent, logits, lambda values: examples.pool(values, lesson.cases))
    predicted = child.decision.of_prototypes(child.calibration.probabilities(cases.pool(logits)))

    def nearest(latents: np.ndarray) -> np.ndarray:
        return cases.pool(distances(latents, prototypes.centroids)).argmin(axis=1)

    def disagreeing(chosen: np.ndarray, among: np.ndarray = is_new) -> float:
        return float(np.average((child.prototype_codes[chosen] != predicted)[among], weights=weights[among]))

    first, least = nearest(output.latent), max(LEAST_GAINED / weights[is_new].sum(), LEAST_GAINED_SHARE)
    if disagreeing(first) - disagreeing(first, ~is_new) < least:
        return child.network
    exemplars = np.hstack([run_on_batch(one.network, prototypes.exemplars).latent for one in (model, solved)])
    if not (move := fit_move(cases, is_new, weights, exemplars, prototypes.centroids)):
        return child.network
    # Where a case has several examples, its promise is only nearly linear, so each is checked.
    second = nearest(moved(move, cases))
    if (second != first)[~is_new].any() or disagreeing(first) - disagreeing(second) < least:
        return child.network
    *earlier, last = parts_of(child.network)
    return network_of([*earlier, last._replace(move=move)])
