"""Conventional learners, to compare a network with.

Each takes features `[cases, columns]` and a split of labelled cases, and gives the test probabilities.
"""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from latentjax.data.examples import case_weights
from latentjax.data.splits import Labels, Split, stratified_folds

TREES = 300
INNER_FOLDS = 3
# Inverse strengths of the ridge penalty, from the strongest.
PENALTIES = np.logspace(-4, 3, 8)


def logistic_regression(
    features: np.ndarray, labels: Labels, split: Split, seed: tuple[int, ...]
) -> np.ndarray:
    """Ridge logistic regression on z-scores. An inner loop over subjects chooses the penalty by log loss."""
    x = _standardised(features, labels, split.train)
    if x.shape[1] > len(split.train):
        # The solution lies in the span of the training rows, so this changes only the time taken.
        training = x[split.train]
        variances, axes = np.linalg.eigh(training @ training.T)
        kept = variances > 1e-9 * variances[-1]
        x = x @ training.T @ (axes[:, kept] / np.sqrt(variances[kept])) if kept.any() else x

    def probabilities(model: LogisticRegression, penalty: float, part: Split) -> np.ndarray:
        model.C = penalty
        model.fit(x[part.train], labels.codes[part.train], case_weights(labels.subjects[part.train]))
        return model.predict_proba(x[part.test])

    folds = min(INNER_FOLDS, labels.subject_counts(split.train).min())
    inner = stratified_folds(labels, split.train, folds, seed) if folds > 1 else []
    models = [LogisticRegression(max_iter=2000, warm_start=True) for _ in inner]
    best, least = 1.0, np.inf
    for penalty in PENALTIES if inner else ():
        loss = 0.0
        for model, part in zip(models, inner, strict=True):
            of_truth = probabilities(model, penalty, part)[np.arange(len(part.test)), labels.codes[part.test]]
            loss -= case_weights(labels.subjects[part.test]) @ np.log(of_truth + 1e-12)
        if loss < least:
            best, least = penalty, loss
        elif loss > 1.02 * least:
            break
    return probabilities(LogisticRegression(max_iter=2000), best, split)


def random_forest(features: np.ndarray, labels: Labels, split: Split, seed: tuple[int, ...]) -> np.ndarray:
    x = _standardised(features, labels, split.train).astype(np.float32)
    forest = RandomForestClassifier(TREES, random_state=np.random.default_rng(seed).integers(2**31))
    forest.fit(x[split.train], labels.codes[split.train], case_weights(labels.subjects[split.train]))
    return forest.predict_proba(x[split.test])


def _standardised(features: np.ndarray, labels: Labels, train: np.ndarray) -> np.ndarray:
    """Z-scores among `train`. A gap becomes the mean, and each distinct pattern of gaps gets a column."""
    gaps = np.isnan(features)
    incomplete = gaps[:, gaps[train].any(axis=0)]
    _, distinct = np.unique(incomplete[train], axis=1, return_index=True)
    x = np.hstack([features, incomplete[:, distinct]], dtype=np.float64)
    weights = case_weights(labels.subjects[train])[:, None] * ~np.isnan(x[train])
    weights /= np.maximum(weights.sum(axis=0), 1e-30)
    mean = np.nansum(weights * x[train], axis=0)
    spread = np.sqrt(np.nansum(weights * (x[train] - mean) ** 2, axis=0))
    z = (x - mean) / np.where(spread > 1e-9 * abs(mean), spread, np.inf)
    return np.where(np.isnan(z), 0, z)
