"""Each input's Shapley value: its part in how far a case's log odds lie from the reference's."""

from typing import NamedTuple

import numpy as np

from latentjax.diagnosis.model import Model
from latentjax.explanation.reference import reference_of
from latentjax.explanation.swapping import players_of, swapped_logits
from latentjax.features.examples import Examples, as_examples, join_examples
from latentjax.runtime import machine
from latentjax.transforms.shapley import shapley_design

# How many examples the network is run on for one case, and for one job.
RUNS_BY_CASE, RUNS_BY_JOB = 1024, 4096
# Time grows with the square of the number of players, so in a wider table the weakest scores are taken together.
MOST_PLAYERS, REST = 512, "(all other scores)"


class Contributions(NamedTuple):
    """For each case, `reference` plus its row of `values` `[cases, players]` is its log odds of the class `codes`."""

    names: tuple[str, ...]
    codes: np.ndarray
    values: np.ndarray
    reference: np.ndarray


def explained_codes(model: Model, predicted: np.ndarray) -> np.ndarray:
    """Of two classes always the same one, so that subjects can be compared. Of more, each one's diagnosis."""
    if len(model.classes) > 2:
        return np.array([model.classes.index(name) for name in predicted], int)
    return np.full(len(predicted), 1 if model.positive_code is None else model.positive_code)


def contributions_of(model: Model, examples: Examples, cases: np.ndarray, codes: np.ndarray) -> Contributions:
    """Each case's are the same whoever else is explained."""
    players, sizes = players_of(model.preprocessor), np.bincount(examples.case)[cases]
    if len(players.names) > MOST_PLAYERS:
        players = players.keeping(strongest_players(model, MOST_PLAYERS - 1), REST)
    examples = join_examples([examples, as_examples(reference_of(model))])
    # A case with many images gets fewer coalitions.
    designs = {size: shapley_design(len(players.names), RUNS_BY_CASE // size) for size in set(sizes.tolist())}
    jobs = []
    for size, design in designs.items():
        alike, count = np.flatnonzero(sizes == size), max(RUNS_BY_JOB // (size * len(design.coalitions)), 1)
        jobs += np.split(alike, range(count, len(alike), count))

    def work(job: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coalitions, weights = designs[sizes[job[0]]]
        each, own = cases[job].repeat(len(coalitions)), np.tile(coalitions, (len(job), 1))
        logits = swapped_logits(model.network, players, examples, each, np.full(len(each), examples.case[-1]), own)
        worths = _log_odds(model, logits, codes[job].repeat(len(coalitions))).reshape(len(job), -1)
        return np.einsum("jc,pc->jp", worths, weights), worths[:, 0]

    values, reference = np.zeros((len(cases), len(players.names))), np.zeros(len(cases))
    for job, found in zip(jobs, machine.side_by_side("Explaining", work, jobs), strict=True):
        values[job], reference[job] = found
    # What is left where an input equals the reference's is rounding.
    return Contributions(players.names, codes, values.round(12) + 0.0, reference)


def _log_odds(model: Model, logits: np.ndarray, codes: np.ndarray) -> np.ndarray:
    logs, own = model.calibration.log_probabilities(logits), codes[:, None] == np.arange(len(model.classes))
    return logs[own] - np.logaddexp.reduce(np.where(own, -np.inf, logs), axis=1)


def strongest_players(model: Model, most: int) -> np.ndarray:
    """The positions of the modalities, and of the scores that move the reference most when they are an exemplar's."""
    players = players_of(model.preprocessor)
    if (count := len(players.names)) <= most:
        return np.arange(count)
    examples = join_examples([as_examples(batch) for batch in (reference_of(model), model.prototypes.exemplars)])

    def effects(block: np.ndarray) -> np.ndarray:
        own, moves = np.append(block, -1)[:, None] != np.arange(count), []
        for donor in examples.case[1:, None]:
            logits = swapped_logits(
                model.network, players, examples, np.zeros(len(own), int), donor.repeat(len(own)), own
            )
            moves.append(np.ptp(logits[:-1] - logits[-1], axis=1))
        return np.sum(moves, axis=0)

    blocks = np.split(np.arange(count), range(127, count, 127))
    strength = np.concatenate(list(machine.side_by_side("Ranking scores", effects, blocks)))
    strength[: len(model.preprocessor.modalities)] = np.inf
    return np.sort(np.argsort(-strength, kind="stable")[:most])
