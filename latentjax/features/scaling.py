"""Centring and scaling backbone features for a head, from one training set.

With thousands of features and tens of subjects, gradient descent cannot find out which features and modalities
tell of the class. So the scale also says how relevant each is.
"""

import numpy as np

from latentjax.data.splits import Labels
from latentjax.features.examples import Examples, case_weights

# Added to every feature's statistic, so that one that only matters with others still gets through.
FLOOR = 0.5
# The weakest modality still counts this much, beside the strongest, for subjects who have no other.
LEAST_WEIGHT = 0.03
CANDIDATES = 48
MOST_CASES = 400


def fit_scaling(
    examples: Examples, labels: Labels, cases: np.ndarray, modalities: tuple[str, ...], by_relevance: bool
) -> dict[str, np.ndarray]:
    """The constants of a `ScanHead`, from the labelled `cases`."""
    centres, scales, standardised = [], [], []
    codes, weights = labels.codes[cases], case_weights(labels.subjects[cases])
    for modality in modalities:
        centre, spread = feature_moments(examples, labels, cases, modality)
        scale, has = 1 / spread, examples.has(modality)[cases]
        standardised.append(np.zeros((len(cases), len(centre)), np.float32))
        if by_relevance and has.any():
            standardised[-1][has] = (examples.means(modality, cases[has]) - centre) * scale
            scale = scale * feature_relevance(standardised[-1][has], codes[has], weights[has])
        centres.append(centre)
        scales.append(scale)
    factors = np.ones(len(modalities))
    if by_relevance and len(modalities) > 1:
        factors = modality_relevance(standardised, codes)
    return {
        **{f"centre_{at}": centre for at, centre in enumerate(centres)},
        **{f"scale_{at}": scale.astype(np.float32) for at, scale in enumerate(scales)},
        "weights": factors.astype(np.float32),
    }


def item_weights(examples: Examples, labels: Labels, cases: np.ndarray, name: str) -> np.ndarray:
    """A weight for each row of the input's features. They sum to 1 over `cases`, and equally for each subject."""
    index = examples.index[name][examples.rows(cases)]
    weights = examples.weights(cases, labels.subjects)[:, None] * (index >= 0)
    return np.bincount(index.clip(0).ravel(), weights.ravel(), len(examples.features[name])) / max(weights.sum(), 1e-9)


def known_moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's weighted mean and spread over the rows where it is not NaN, or zeros if there are none."""
    gaps, weights = np.isnan(values), weights.astype(np.promote_types(values.dtype, np.float32))
    whole = not gaps.any()
    totals = np.maximum(weights.sum() if whole else np.einsum("i,ij->j", weights, ~gaps), 1e-30)
    mean = weights @ (values if whole else np.where(gaps, 0, values)) / totals
    apart = values - mean
    apart[gaps] = 0
    return mean, np.sqrt(weights @ np.square(apart, out=apart) / totals)


def standardising(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`known_moments` of many columns of one kind, with a floor under the spread."""
    mean, spread = known_moments(values, weights)
    return mean, _floored_spread(spread**2)


def _floored_spread(variance: np.ndarray) -> np.ndarray:
    """The floor keeps a feature that is all but dead in training from dominating when it fires later."""
    return np.sqrt(variance + 0.01 * variance.mean() + 1e-12).astype(np.float32)


def feature_moments(
    examples: Examples, labels: Labels, cases: np.ndarray, modality: str
) -> tuple[np.ndarray, np.ndarray]:
    """Mean and spread of each feature over `cases`, with every subject weighing the same."""
    items, weights = examples.features[modality], item_weights(examples, labels, cases, modality)
    used = np.flatnonzero(weights)
    mean, square = np.zeros((2, items.shape[1]))
    for block in np.array_split(used, len(used) // 2048 + 1):
        values = items[block].astype(np.float64)
        mean += np.einsum("i,ij->j", weights[block], values)
        square += np.einsum("i,ij,ij->j", weights[block], values, values)
    return mean.astype(np.float32), _floored_spread(np.maximum(square - mean**2, 0))


def feature_relevance(values: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A factor for each column of `values` `[cases, features]`, with a root mean square of 1.

    It grows as the root of the class differences' chi-square statistic, which is about 1 for a useless feature.
    """
    centred = values - np.average(values, axis=0, weights=weights)
    variance = np.average(centred**2, axis=0, weights=weights)
    members = (codes == np.unique(codes)[:, None]) * weights
    between = (np.einsum("ki,ij->kj", members, centred) ** 2 / members.sum(axis=1)[:, None]).sum(axis=0)
    factor = FLOOR + np.sqrt(between / (variance + 1e-12) / max(len(members) - 1, 1))
    return factor / np.sqrt(np.mean(factor**2))


def modality_relevance(standardised: list[np.ndarray], codes: np.ndarray) -> np.ndarray:
    """A factor for each modality's `[cases, features]`, with a root mean square of 1.

    It is the posterior mean of the modality's weight in a Gaussian process, with a linear kernel for each
    modality, that regresses the classes. The marginal likelihood needs no held-out subjects.
    """
    kept = np.linspace(0, len(codes) - 1, min(len(codes), MOST_CASES)).astype(int)
    targets = np.eye(codes.max() + 1)[codes[kept]]
    targets -= targets.mean(axis=0)
    kernels = [values[kept] @ values[kept].T / values.shape[1] for values in standardised]
    kernels = np.array([*kernels, np.eye(len(kept))], np.float64)  # type: ignore[assignment]
    candidates = LEAST_WEIGHT ** np.random.default_rng(0).random((CANDIDATES, len(kernels)))
    # Each candidate also runs backwards, so that the order of the modalities favours none.
    candidates = np.vstack([candidates, np.hstack([candidates[:, -2::-1], candidates[:, -1:]])])
    candidates /= candidates[:, :-1].sum(axis=1, keepdims=True)
    evidence = np.empty(len(candidates))
    for at, weights in enumerate(candidates):
        kernel = np.einsum("m,mij->ij", weights, kernels) + 1
        misfit = np.vdot(targets, np.linalg.solve(kernel, targets))
        evidence[at] = -(len(kept) * np.log(misfit) + np.linalg.slogdet(kernel)[1]) / 2
    weights = np.average(candidates[:, :-1], axis=0, weights=np.exp(evidence - evidence.max()))
    return weights / np.sqrt(np.mean(weights**2))
