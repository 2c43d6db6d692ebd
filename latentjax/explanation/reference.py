"""The typical training subject, against whom every contribution is measured."""

import numpy as np

from latentjax.diagnosis.model import Model
from latentjax.features.scaling import known_moments
from latentjax.features.score_encoding import weighted_quantiles
from latentjax.models.batches import SCORES, Input


def reference_of(model: Model) -> dict[str, Input]:
    """A batch of one, with each number's median, each text's commonest category and the mean features of scans."""
    batch = {}
    for name, (exemplars, _) in model.prototypes.exemplars.items():
        values = _typical_scores(model) if name == SCORES else model.ranges[name].centre
        batch[name] = Input(
            np.broadcast_to(values, (1, *exemplars.shape[1:])).astype(np.float32), np.ones(1, np.float32)
        )
    return batch


def describe_reference(model: Model) -> str:
    among = "the training subjects" if model.population else "the exemplars"
    parts = [f"the median, or the commonest category, of each score among {among}"] * bool(model.preprocessor.columns)
    return " and ".join(parts + ["the mean features of the training scans"] * bool(model.preprocessor.modalities))


def _typical_scores(model: Model) -> np.ndarray:
    """A model from before format 4 knows no medians but those of its exemplars."""
    table = model.prototypes.exemplars[SCORES].values[:, 0]
    weights = np.array([card.share for card in model.prototypes.cards]) + 1e-9
    if model.population and (quantiles := model.population.inputs[SCORES].quantiles) is not None:
        table, weights = quantiles, np.ones(len(quantiles))
    typical = weighted_quantiles(table, weights[:, None] * ~np.isnan(table), np.array([0.5]))[:, 0]
    shares, scores = known_moments(table.clip(0, 1), weights)[0], model.preprocessor.scores
    for categories, start in zip(scores.columns.values(), scores.starts, strict=True):
        if categories:
            own = slice(start, start + len(categories))
            typical[own] = np.arange(len(categories)) == shares[own].argmax()
    return typical
