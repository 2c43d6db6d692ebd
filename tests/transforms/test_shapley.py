import itertools

import numpy as np
import pytest

from latentjax.transforms.shapley import shapley_design


@pytest.mark.parametrize("players", [1, 2, 5])
def test_few_players_get_the_mean_over_every_order(players):
    worths, expected = np.random.default_rng(players).normal(size=2**players), np.zeros(players)
    orders = list(itertools.permutations(range(players)))
    for order in orders:
        members = np.cumsum([0, *(1 << player for player in order)])
        expected[list(order)] += np.diff(worths[members]) / len(orders)
    coalitions, weights = shapley_design(players, 1)
    np.testing.assert_allclose(weights @ worths[coalitions @ (1 << np.arange(players))], expected)


@pytest.mark.parametrize(("players", "budget"), [(9, 1), (20, 1024), (100, 1024)])
def test_sampled_values_are_exact_for_pairs_and_always_add_up(players, budget):
    rng, (coalitions, weights) = np.random.default_rng(0), shapley_design(players, budget)
    pairs = rng.normal(size=(players, players))
    worths = np.einsum("ci,ij,cj->c", coalitions, pairs, coalitions)
    np.testing.assert_allclose(weights @ worths, (pairs + pairs.T).sum(axis=1) / 2)
    wild = rng.normal(size=len(coalitions))
    assert not coalitions[0].any() and coalitions[-1].all()
    assert (weights @ wild).sum() == pytest.approx(wild[-1] - wild[0])
