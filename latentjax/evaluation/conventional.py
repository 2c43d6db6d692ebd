"""Conventional learners, to compare a network with.

Each takes features `[cases, columns]` and a split of labelled cases, and gives the test probabilities. They run in
workers, and only those import scikit-learn.
"""

import numpy as np

from latentjax.data.splits import Labels, Split, stratified_folds
from latentjax.features.examples import case_weights
from latentjax.features.scaling import known_moments
from latentjax.training.discriminant import fit_discriminant
from latentjax.transforms.calibration import log_softmax

TREES = 200
WIDE = 20_000
INNER_FOLDS = 3
LIBRARIES = "sklearn.linear_model, sklearn.tree"
# Inverse strengths of the ridge penalty, from the strongest.
PENALTIES = np.logspace(-4, 3, 8)


def logistic_regression(features: np.ndarray, labels: Labels, split: Split, seed: tuple[int, ...]) -> np.ndarray:
    """On z-scores, with scikit-learn's default ridge penalty. Nothing in it is random."""
    return _ridge(1.0, _narrowed(_standardised(features, labels, split.train), split.train), labels, split)


def tuned_logistic_regression(features: np.ndarray, labels: Labels, split: Split, seed: tuple[int, ...]) -> np.ndarray:
    """An inner loop over subjects chooses the penalty by log loss. The default can still do better."""
    x = _narrowed(_standardised(features, labels, split.train), split.train)
    folds = min(INNER_FOLDS, labels.subject_counts(split.train).min())
    inner = stratified_folds(labels, split.train, folds, seed) if folds > 1 else []
    best, least = 1.0, np.inf
    for penalty in PENALTIES if inner else ():
        loss = 0.0
        for part in inner:
            probabilities = _ridge(penalty, x, labels, part)
            of_truth = probabilities[np.arange(len(part.test)), labels.codes[part.test]]
            loss -= case_weights(labels.subjects[part.test]) @ np.log(of_truth + 1e-12)
        if loss < least:
            best, least = penalty, loss
        elif loss > 1.02 * least:
            break
    return _ridge(best, x, labels, split)


def random_forest(features: np.ndarray, labels: Labels, split: Split, seed: tuple[int, ...]) -> np.ndarray:
    """scikit-learn's own forest takes twice as long on a small cohort, in copying its settings for each tree."""
    from sklearn import config_context
    from sklearn.tree import DecisionTreeClassifier

    x, weights = _standardised(features, labels, split.train), case_weights(labels.subjects[split.train])
    # A tree reads one column at a time.
    train, test, codes = (
        np.asfortranarray(x[split.train], np.float32),
        x[split.test].astype(np.float32),
        labels.codes[split.train],
    )
    tree = DecisionTreeClassifier(max_features="sqrt", random_state=np.random.RandomState(seed))
    draws = np.random.default_rng(seed).multinomial(len(codes), weights / weights.sum(), TREES).astype(float)
    with config_context(skip_parameter_validation=True):
        votes = [
            tree.fit(train, codes, counts, check_input=False).predict_proba(test, check_input=False) for counts in draws
        ]
    return np.mean(votes, axis=0)


def discriminant(features: np.ndarray, labels: Labels, split: Split, seed: tuple[int, ...]) -> np.ndarray:
    centre, scale, kernel, _ = fit_discriminant(
        features, labels, split.train[~np.isnan(features[split.train]).all(axis=1)]
    )
    logits = np.nan_to_num((features[split.test] - centre) * scale) @ kernel[:, : len(labels.classes)]
    return np.exp(log_softmax(logits.astype(np.float64)))


def _ridge(penalty: float, x: np.ndarray, labels: Labels, split: Split) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    # Scaling the weights is the same as setting C, which scikit-learn 1.10 renames and 1.9 still needs.
    model = LogisticRegression(max_iter=2000)
    model.fit(x[split.train], labels.codes[split.train], penalty * case_weights(labels.subjects[split.train]))
    return model.predict_proba(x[split.test])


def _narrowed(x: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Wide `x` in a basis of its training rows. A ridge solution lies in their span, so only time changes."""
    if x.shape[1] <= len(train) or not x[train].any():
        return x
    products = (x @ x[train].T).astype(float)
    variances, axes = np.linalg.eigh(products[train])
    kept = variances > _tolerance(x) * variances[-1]
    return products @ (axes[:, kept] / np.sqrt(variances[kept]))


def _standardised(features: np.ndarray, labels: Labels, train: np.ndarray) -> np.ndarray:
    """Z-scores among `train`. A gap becomes the mean, and each distinct pattern of gaps gets a column."""
    gaps = np.isnan(features)
    incomplete = np.flatnonzero(gaps[train].any(axis=0))
    patterns = {column.tobytes(): at for at, column in zip(incomplete, gaps[np.ix_(train, incomplete)].T, strict=True)}
    # Voxels have no more digits than float32 holds, and are too many to keep in float64.
    x = np.hstack([features, gaps[:, list(patterns.values())]], dtype=np.float32 if features.shape[1] > WIDE else float)
    mean, spread = known_moments(x[train], case_weights(labels.subjects[train]))
    x -= mean
    x /= np.where(spread > _tolerance(x) * abs(mean), spread, np.inf)
    x[np.isnan(x)] = 0
    return x


def _tolerance(x: np.ndarray) -> float:
    """Any smaller share of a value may be its rounding error."""
    return max(1e-9, 10 * float(np.finfo(x.dtype).eps))
