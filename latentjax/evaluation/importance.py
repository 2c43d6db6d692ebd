"""How much a model relies on each input, measured on people whom it has not seen (Breiman 2001; Fisher et al. 2019)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentjax.data.splits import Labels, Split
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prediction import Diagnoses
from latentjax.evaluation.intervals import Figure, interval
from latentjax.evaluation.metrics import Scorer, in_order
from latentjax.explanation.contributions import explained_codes, strongest_players
from latentjax.explanation.maps import cohort_maps
from latentjax.explanation.swapping import Players, players_of, swapped_logits
from latentjax.features.examples import Examples, case_weights
from latentjax.features.scaling import feature_relevance, known_moments
from latentjax.models.batches import SCORES

MOST_INPUTS = 64
# Each input of each case is swapped with this many donors, or fewer if a fold would take more runs than this.
MOST_DONORS, RUNS_BY_FOLD = 16, 2048


class Reliance(NamedTuple):
    """One model's: for each input, how much each tested case's Brier score rises when it is another person's.

    `maps` are its part of the cohort's maps.
    """

    repeat: int
    cases: np.ndarray
    rises: Mapping[str, np.ndarray]
    maps: Mapping[str, np.ndarray]


def reliance_of(
    model: Model, examples: Examples, labels: Labels, split: Split, diagnoses: Diagnoses, repeat: int = 0
) -> Reliance:
    """`diagnoses` are those of the split's tested cases. Its training cases are the donors."""
    answered, donors = ~diagnoses.unanswered, labels.labelled(split.train)
    cases, table = split.test[answered], diagnoses.table[answered]
    maps, players = {}, players_of(model.preprocessor)
    if repeat == 0:
        everyone = labels.labelled(np.arange(len(labels.codes)))
        weights = case_weights(labels.subjects[split.test])[answered] / len(set(labels.subjects[everyone]))
        maps = cohort_maps(model, examples, cases, explained_codes(model, table["predicted"].to_numpy()), weights)
    if len(players.names) == 1 or not len(cases):
        return Reliance(repeat, cases, {}, maps)
    # Where the donors are the tested subjects, their labels must not choose what is measured.
    lent = np.isin(donors, cases).any()
    chosen = strongest_players(model, MOST_INPUTS) if lent else _candidates(players, examples, labels, donors)
    truth = np.eye(len(model.classes))[labels.codes[cases]]
    draws = int(np.clip(RUNS_BY_FOLD // (len(chosen) * len(examples.rows(cases))), 1, MOST_DONORS))
    rng, chances = np.random.default_rng((model.settings.seed, repeat, cases[0])), case_weights(labels.subjects[donors])
    # Every input comes from the same donors, so luck in drawing them changes the ranking less.
    drawn = rng.choice(donors, draws * len(cases), p=chances / chances.sum())
    before = np.square(table[[f"p_{name}" for name in model.classes]].to_numpy() - truth).sum(axis=1) / 2
    rises: dict[str, np.ndarray] = {}
    for some in np.array_split(chosen, min(len(chosen), len(chosen) * len(drawn) * len(players.names) // 2**22 + 1)):
        own = (some[:, None] != np.arange(len(players.names))).repeat(len(drawn), axis=0)
        each = np.tile(cases, draws * len(some)), np.tile(drawn, len(some))
        after = model.calibration.probabilities(swapped_logits(model.network, players, examples, *each, own))
        errors = np.square(after.reshape(len(some), draws, *truth.shape) - truth).sum(axis=-1).mean(axis=1) / 2
        rises |= {players.names[at]: error - before for at, error in zip(some, errors, strict=True)}
    return Reliance(repeat, cases, rises, maps)


def importance_of(scorer: Scorer, table: pd.DataFrame, parts: Sequence[Reliance]) -> dict[str, Figure]:
    """The most important first. `table` has the predictions, indexed by the cases' positions."""
    answers, found = scorer.answers(table), {}
    order = in_order(table).index[: len(answers.truth)]
    for name in dict.fromkeys(name for part in parts for name in part.rises):
        rises = np.zeros((len(answers.predicted), order.max() + 1))
        for part in parts:
            rises[part.repeat, part.cases] = part.rises.get(name, 0)
        estimate = answers.mean(rises[:, order])
        assert estimate is not None
        # Like a slope it is no count of people, and gets Wald's plain interval.
        found[name] = interval(estimate._replace(kind="slope"), scorer.refitted)
    return dict(sorted(found.items(), key=lambda pair: -pair[1]["value"]))


def joined_maps(parts: Sequence[Reliance]) -> dict[str, np.ndarray]:
    return {
        name: np.sum([part.maps[name] for part in parts if part.maps], axis=0)
        for first in parts[:1]
        for name in first.maps
    }


def _candidates(players: Players, examples: Examples, labels: Labels, cases: np.ndarray) -> np.ndarray:
    """Of a wide table, the scores that differ most between the classes of `cases`. The others count as zero."""
    if len(players.names) <= MOST_INPUTS:
        return np.arange(len(players.names))
    scores, weights = examples.features[SCORES][cases], case_weights(labels.subjects[cases])
    filled = np.where(np.isnan(scores), known_moments(scores, weights)[0], scores)
    strength = np.zeros(len(players.names))
    np.maximum.at(strength, players.of_scores, feature_relevance(filled, labels.codes[cases], weights))
    strength[list(players.of_scans.values())] = np.inf
    return np.sort(np.argsort(-strength, kind="stable")[:MOST_INPUTS])
