"""Shapley values as a fixed linear function of a few coalitions' worths."""

import math
from typing import NamedTuple

import numpy as np

# Up to this many players, every coalition is tried and the values are exact.
MOST_EXACT = 8
MOST_PAIRS = 16


class Design(NamedTuple):
    """The values are `weights @ worths`, given a worth for each row of `coalitions` `[coalitions, players]`.

    The first coalition is empty and the last is full. The values always add up to the difference between those two.
    """

    coalitions: np.ndarray
    weights: np.ndarray


def shapley_design(players: int, budget: int) -> Design:
    """With about `budget` coalitions, or as few more as will do."""
    return _exact(players) if players <= MOST_EXACT else _sampled(players, budget)


def _exact(players: int) -> Design:
    coalitions = (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)
    others = coalitions.sum(axis=1, keepdims=True) - coalitions
    chances = np.array([1 / (players * math.comb(players - 1, size)) for size in range(players)])
    return Design(coalitions, (np.where(coalitions, 1, -1) * chances[others]).T)


def _sampled(players: int, budget: int) -> Design:
    """Players join in random orders, and in their reverses. Such a pair is exact for all interactions of two."""
    rng, pairs = np.random.default_rng(0), min(max(budget // (2 * players), 1), MOST_PAIRS)
    turns = np.stack([rng.permutation(players) for _ in range(pairs)])
    turns = np.vstack([turns, players - 1 - turns])
    steps = turns[:, None] < np.arange(1, players)[:, None]
    coalitions = np.vstack([np.zeros(players, bool), *steps, np.ones(players, bool)])
    # Where each order's coalition of each size is among those. All orders share the empty one and the full one.
    rows = np.pad(1 + np.arange(len(coalitions) - 2).reshape(len(turns), -1), ((0, 0), (1, 1)))
    rows[:, -1] = len(coalitions) - 1
    weights = np.zeros((players, len(coalitions)))
    for row, turn in zip(rows, turns, strict=True):
        weights[np.arange(players), row[turn + 1]] += 1 / len(turns)
        weights[np.arange(players), row[turn]] -= 1 / len(turns)
    return Design(coalitions, weights)
