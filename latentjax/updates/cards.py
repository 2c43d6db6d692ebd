"""The prototypes after an update: new ones for groups far from all others, and counts that include the new subjects."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from scipy.spatial.distance import cdist

from latentjax.data.splits import Labels
from latentjax.diagnosis.exemplars import exemplar_images, score_profiles
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import Prototype, Prototypes, choose_exemplar, distances, lacking_shares
from latentjax.diagnosis.traits import traits_of
from latentjax.features.examples import case_weights
from latentjax.inputs.kind import EncodedCases, novelty_of
from latentjax.models.batches import SCORES
from latentjax.training.inference import run_network
from latentjax.updates.roster import GENERATED, NEW, Roster

FEWEST_IN_GROUP, MOST_PROTOTYPES = 5, 100
# In units of the radius, for a model with no limit of its own.
FAR = 3.0
# The shares of the old subjects, and of generated ones, that a new prototype may take.
MOST_TAKEN = {False: 0.002, True: 0.01}
# In radii: how far out from its group's mean a centroid may be put, to keep clear of the old subjects.
RETREATS = (0.0, 0.25, 0.5, 1.0)


def add_prototypes(model: Model, roster: Roster, everyone: np.ndarray) -> Prototypes:
    """With one more for each group of a class that lies apart. `everyone` are the latents of the lesson's cases."""
    prototypes, labels, (_, examples, cases) = model.prototypes, roster.labels, roster.new
    if not (found := list(_groups_apart(model, roster, everyone))):
        return prototypes
    rows = examples.rows(cases)
    latents = run_network(model.network, examples, rows).latent
    centroids, codes = np.array([centroid for centroid, _ in found], np.float32), [code for _, code in found]
    own = labels.codes[examples.case[rows]]
    apart, lacking = distances(latents, np.vstack([centroids, prototypes.centroids])), lacking_shares(examples, rows)
    places = [
        choose_exemplar(apart[:, at], apart.argmin(axis=1) == at, own == code, lacking) for at, code in enumerate(codes)
    ]
    images, sides = exemplar_images(model.network, model.preprocessor, examples, rows[places])
    lesson, groups = roster.lesson, distances(everyone, np.vstack([prototypes.centroids, centroids])).argmin(axis=1)
    batch, weights = lesson.examples.case_inputs(np.arange(len(everyone))), case_weights(lesson.labels.subjects)
    traits = traits_of(model.preprocessor, batch, weights, groups, np.append(model.prototype_codes, codes))
    cards = [
        Prototype(model.classes[code], 0.0, 0.0, 0, added=True, traits=own, sides=one)
        for code, own, one in zip(codes, traits[len(prototypes.cards) :], sides, strict=True)
    ]
    if model.preprocessor.columns:
        # The other cards measure scores against the old subjects too.
        others = np.flatnonzero((roster.role != NEW) | roster.known)
        reference = (
            lesson.examples.case_inputs(others)[SCORES].values[:, 0],
            case_weights(lesson.labels.subjects[others]),
        )
        profiles = score_profiles(model.preprocessor, examples, rows[places], *reference)
        cards = [dataclasses.replace(card, profile=one) for card, one in zip(cards, profiles, strict=True)]
    before = (prototypes.centroids, dict(prototypes.exemplars), prototypes.latents, dict(prototypes.images))
    after = jax.tree.map(
        lambda *each: np.concatenate(each), before, (centroids, examples.inputs(rows[places]), latents[places], images)
    )
    return Prototypes((*prototypes.cards, *cards), after[0], prototypes.radius, *after[1:])


def count_in(model: Model, new: EncodedCases, labels: Labels, counted: int) -> Prototypes:
    """With `new` added to cards that describe `counted` subjects. Those keep their prototypes, so need no recount."""
    prototypes, (_, examples, cases) = model.prototypes, new
    rows, weights = examples.rows(cases), examples.weights(cases, labels.subjects)
    apart = distances(run_network(model.network, examples, rows).latent, prototypes.centroids)
    nearest, grouping, cards = apart.argmin(axis=1), examples.pool(apart, cases).argmin(axis=1), []
    for at, card in enumerate(prototypes.cards):
        held, before = weights * (nearest == at), card.share * counted
        pure = card.purity * before + held[labels.codes[examples.case[rows]] == model.classes.index(card.label)].sum()
        counts: dict[str, Any] = {
            "share": float((before + held.sum()) / (counted + weights.sum())),
            "purity": float(pure / max(before + held.sum(), 1e-12)),
            "subjects": card.subjects + len(set(labels.subjects[cases[grouping == at]])),
        }
        cards.append(dataclasses.replace(card, **counts))
    return dataclasses.replace(prototypes, cards=tuple(cards))


def _groups_apart(model: Model, roster: Roster, latents: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """The centroid and class of each, largest first. Stragglers who lie far out in all directions are no group."""
    (codes, subjects, _), centroids, radius = roster.lesson.labels, model.prototypes.centroids, model.prototypes.radius
    is_new, weights = (roster.role == NEW) & ~roster.known, case_weights(subjects)
    far, apart = radius * (model.referral.distance if model.referral else FAR), cdist(latents, centroids).min(axis=1)
    untried = is_new & (apart > far)
    # A latent saturates, so someone whose inputs are unlike any in training may lie only a little way out.
    for kind in model.preprocessor.kinds if model.referral and is_new.any() else ():
        assert model.referral
        novelty = novelty_of(kind, model.ranges[kind.name], roster.lesson.examples, np.flatnonzero(is_new))
        untried[is_new] |= (novelty > model.referral.novelty[kind.name]) & (apart[is_new] > radius)
    old = {generated: ~is_new & ((roster.role == GENERATED) == generated) for generated in MOST_TAKEN}
    while len(out := np.flatnonzero(untried)) and len(centroids) < MOST_PROTOTYPES:
        near = (cdist(latents[out], latents[out]) < far) & (codes[out] == codes[out, None])
        members = out[near[(near @ weights[out]).argmax()]]
        if len(set(subjects[members])) < FEWEST_IN_GROUP:
            return
        mean, code, untried[members] = np.average(latents[members], 0, weights[members]), codes[members[0]], False
        outward = mean - centroids[cdist([mean], centroids).argmin()]
        for centroid in mean + np.outer(RETREATS, radius * outward / (np.linalg.norm(outward) + 1e-30)):
            taken = (to_new := np.linalg.norm(latents - centroid, axis=1)) < apart
            clear = all(taken[some].sum() <= MOST_TAKEN[generated] * some.sum() for generated, some in old.items())
            own = len(set(subjects[taken & is_new & (codes == code)]))
            if clear and own >= max(FEWEST_IN_GROUP, weights[members].sum() / 2, weights @ (taken & is_new) / 2):
                apart, centroids = np.minimum(apart, to_new), np.vstack([centroids, centroid])
                untried &= ~taken
                yield centroid, code
                break
