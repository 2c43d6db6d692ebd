"""What a network says of a case when some of its inputs are another's."""

from typing import NamedTuple

import numpy as np

from latentjax.features.examples import Examples
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.models.batches import SCORES
from latentjax.models.network import Network
from latentjax.training.inference import run_network


class Players(NamedTuple):
    """The inputs as users know them. A modality has all that is measured on it, and a column its categories and trend.

    Attributes:
        of_scans: For each input of the network that comes from scans, its position in `names`.
        of_scores: The same for each feature of the scores.
    """

    names: tuple[str, ...]
    of_scans: dict[str, int]
    of_scores: np.ndarray

    def keeping(self, kept: np.ndarray, rest: str) -> "Players":
        """With all but those at the positions `kept` as one last player."""
        moved = np.full(len(self.names), len(kept))
        moved[kept] = np.arange(len(kept))
        of_scans = {name: moved[at] for name, at in self.of_scans.items()}
        return Players((*(self.names[at] for at in kept), rest), of_scans, moved[self.of_scores])


def players_of(preprocessor: Preprocessor) -> Players:
    modalities, columns = preprocessor.modalities, preprocessor.scores.feature_columns
    of_scans = {kind.name: modalities.index(kind.modality) for kind in (*preprocessor.scans, *preprocessor.measures)}
    return Players(preprocessor.names, of_scans, len(modalities) + columns)


def swapped_logits(
    network: Network, players: Players, examples: Examples, cases: np.ndarray, donors: np.ndarray, own: np.ndarray
) -> np.ndarray:
    """The pooled logits of `cases`. Each keeps the players marked in its row of `own`. The rest are its donor's."""
    counts = np.bincount(examples.case)
    firsts, owner, rows = (
        np.cumsum(counts) - counts,
        np.repeat(np.arange(len(cases)), counts[cases]),
        examples.rows(cases),
    )
    given = firsts[donors][owner] + (rows - firsts[cases][owner]) % counts[donors][owner]
    features, index = dict(examples.features), {}
    for name, at in players.of_scans.items():
        index[name] = np.where(own[owner, at, None], examples.index[name][rows], examples.index[name][given])
    if SCORES in features:
        ours, theirs = (features[SCORES][examples.index[SCORES][firsts[some], 0]] for some in (cases, donors))
        features[SCORES], index[SCORES] = np.where(own[:, players.of_scores], ours, theirs), owner[:, None]
    mixed = Examples(features, index, owner)
    return mixed.pool(run_network(network, mixed, np.arange(len(owner))).logits, np.arange(len(cases)))
