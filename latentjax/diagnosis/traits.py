"""What sets each prototype's group of subjects apart. It describes the training data, and tests nothing."""

from collections.abc import Iterator, Mapping

import numpy as np

from latentjax.alignment.brains import voxel_names
from latentjax.alignment.ratios import RATIOS
from latentjax.diagnosis.prototypes import Trait
from latentjax.features.population import FEWEST
from latentjax.features.scaling import known_moments, standardising
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.models.batches import SCORES, Input, is_images, measure_name

MOST_TRAITS = 4
# About this many neighbouring voxels vary together.
ALIKE_VOXELS = 27
# In standard deviations: of one measure, and of a backbone's features in the root mean square.
LEAST_EFFECT, LEAST_IMAGE_EFFECT = 0.4, 0.2


def traits_of(
    preprocessor: Preprocessor, cases: Mapping[str, Input], weights: np.ndarray, groups: np.ndarray, codes: np.ndarray
) -> list[tuple[Trait, ...]]:
    """For each prototype, whose class is in `codes`. `cases` is a batch, and `groups` has the prototype of each."""
    members = groups == np.arange(len(codes))[:, None]
    others = {False: ~members, True: ~members & (codes[groups] == codes[:, None])}
    found: list[list[Trait]] = [[] for _ in codes]
    for name, (values, present) in cases.items():
        values = np.where(present[:, None], values.mean(axis=1), np.nan).astype(float)
        values = np.hstack([values, np.isnan(values)]) if name == SCORES else values
        known, filled, spread = (
            ~np.isnan(values),
            np.nan_to_num(values),
            (known_moments if name == SCORES else standardising)(values, weights)[1],
        )
        for within_class, rest in others.items():
            counts = np.array([members, rest]) * weights @ known + 1e-9
            means = np.array([members, rest]) * weights @ filled / counts
            # A mean of fewer people would come close to giving their own values away.
            shown = (counts >= FEWEST).all(axis=0) & (spread > 1e-6 * abs(means[0]))
            effects = np.where(shown, (means[0] - means[1]) / (spread + 1e-30), 0)
            for at, own in enumerate(found):
                chance = np.sqrt((1 / counts[:, at].clip(FEWEST)).sum(axis=0))
                own += _traits(preprocessor, name, effects[at], chance, means[:, at], within_class)
    ranked = [sorted(own, key=lambda one: -abs(one.effect)) for own in found]
    return [
        tuple(one for side in others for one in [one for one in own if one.within_class == side][:MOST_TRAITS])
        for own in ranked
    ]


def _traits(
    preprocessor: Preprocessor,
    name: str,
    effects: np.ndarray,
    chance: np.ndarray,
    means: np.ndarray,
    within_class: bool,
) -> Iterator[Trait]:
    """Those of one input that pass the largest difference which chance would give among as many features."""
    if is_images(name):
        if (beyond := np.mean(effects**2 - chance**2)) > LEAST_IMAGE_EFFECT**2:
            yield Trait(f"{name.upper()} images", "overall", float(beyond**0.5), None, None, within_class)
        return
    modality = name.rpartition("/")[0]
    tries = len(effects) / (ALIKE_VOXELS if (is_voxels := name == measure_name(modality, "voxels")) else 1)
    clear = abs(effects) > np.maximum(chance * np.sqrt(2 * np.log(tries + 8)), LEAST_EFFECT)
    if is_voxels:
        if clear[at := abs(effects * clear).argmax()]:
            yield Trait(f"{modality.upper()} {voxel_names(at)}", "mean", float(effects[at]), None, None, within_class)
        return
    names, shares = [f"{modality}_{ratio}" for ratio in RATIOS], np.zeros(len(effects), bool)
    if name == SCORES:
        scores = preprocessor.scores
        columns, names = list(scores.columns), scores.feature_names
        shares = np.array(
            [scores.columns[columns[at]] is not None for at in scores.feature_columns] + [True] * len(names)
        )
        # A column lacks all of its categories at once, which is said once.
        clear[len(names) :] &= np.isin(np.arange(len(names)), scores.starts)
        names += [f"{columns[at]} missing" for at in scores.feature_columns]
    # Where one category is rarer another is commoner, and that one is named.
    for at in np.flatnonzero(clear & ~(shares & (effects < 0))):
        group, others = means[:, at].tolist()
        yield Trait(names[at], "share" if shares[at] else "mean", float(effects[at]), group, others, within_class)
