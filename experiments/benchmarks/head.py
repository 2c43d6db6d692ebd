"""Training the paper's `cnn_rnn` head on cached features, beside PyTorch. The features are synthetic."""

import dataclasses
import functools

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from experiments.benchmarks import torch_peers
from experiments.benchmarks.timing import Row, race, seconds
from latentjax.config.training import Settings, make_settings
from latentjax.data.splits import Labels
from latentjax.features.examples import Examples
from latentjax.training.heads import train_scan_head
from latentjax.training.inference import run_network

PEOPLE, TRAINED, EXAMPLES, FEATURES = 1200, 200, 2, 2048
STEPS_TRIED = (5, 10, 20, 40)


def run() -> list[Row]:
    examples, labels = _cohort()
    settings = make_settings({"preset": "paper", "modality_dropout": 0.0}, has_scans=True)
    pairs = 2 * settings.pairs[0] * settings.pairs[1] * settings.steps
    _ours(examples, labels, settings, False)
    _theirs(examples, labels, dataclasses.replace(settings, steps=2), False)
    ours, joined, split = race(
        functools.partial(_ours, examples, labels, settings, False),
        *(functools.partial(_theirs, examples, labels, settings, False, split) for split in (False, True)),
        rounds=1,
        warm=False,
    )
    detail = f"{pairs / ours:,.0f} pairs/s against {{:,.0f}}"
    return [
        Row("cnn_rnn training", "PyTorch", joined / ours, 5.0, detail.format(pairs / joined)),
        Row("cnn_rnn training", "PyTorch with our split first layer", split / ours, None, detail.format(pairs / split)),
        _time_to_equal_auc(examples, labels, settings),
    ]


def _time_to_equal_auc(examples: Examples, labels: Labels, settings: Settings) -> Row:
    """Each side's shortest run that comes within 0.01 of the lower of their best AUCs. Ours includes compiling."""
    runs: dict[str, list[tuple[float, float]]] = {"ours": [], "theirs": []}
    for steps in STEPS_TRIED:
        # A learning rate that nothing has been compiled for.
        tried = dataclasses.replace(settings, steps=steps, learning_rate=1.01 * settings.learning_rate)
        for name, train in (("ours", _ours), ("theirs", _theirs)):
            time = seconds(functools.partial(train, examples, labels, tried, False))
            runs[name].append((time, train(examples, labels, tried, True)))
    goal = min(max(auc for _, auc in each) for each in runs.values()) - 0.01
    ours, theirs = (next(time for time, auc in each if auc >= goal) for each in runs.values())
    detail = f"AUC {goal:.2f} in {ours:.1f} s, compiling included, against {theirs:.1f} s"
    return Row("cnn_rnn time to equal AUC", "PyTorch", theirs / ours, None, detail)


def _cohort() -> tuple[Examples, Labels]:
    """Features of low rank, as a backbone's are. Each person has a series of triplets and two images."""
    rng, codes = np.random.default_rng(0), np.arange(PEOPLE) % 2
    features, index = {}, {}
    for name, window in (("dat", 1), ("mri", 3)):
        items = EXAMPLES + window - 1
        factors = (
            rng.normal(size=(PEOPLE, 1, 64)) + 0.2 * codes[:, None, None] + rng.normal(size=(PEOPLE, items, 64)) / 2
        )
        features[name] = (factors.reshape(-1, 64) @ rng.normal(size=(64, FEATURES)) / 9).astype(np.float32)
        starts = (items * np.arange(PEOPLE)[:, None] + np.arange(EXAMPLES)).reshape(-1, 1)
        index[name] = (starts + np.arange(window)).astype(np.int32)
    examples = Examples(features, index, np.repeat(np.arange(PEOPLE), EXAMPLES))
    return examples, Labels(codes, np.arange(PEOPLE), ("control", "patient"))


def _ours(examples: Examples, labels: Labels, settings: Settings, score: bool) -> float:
    network = train_scan_head(examples, labels, np.arange(TRAINED), settings, (0,))
    return _auc(examples, labels, run_network(network, examples, _tested(examples)).logits) if score else np.nan


def _theirs(examples: Examples, labels: Labels, settings: Settings, score: bool, split: bool = False) -> float:
    def tensors(rows: np.ndarray) -> list[torch.Tensor]:
        return [torch.from_numpy(examples.features[name][examples.index[name][rows]]) for name in ("mri", "dat")]

    torch.manual_seed(0)
    head = torch_peers.Head(FEATURES, settings.dense[0], settings.recurrent, split)
    by_class = [tensors(examples.rows(np.flatnonzero(labels.codes[:TRAINED] == code))) for code in (0, 1)]
    windows, images = map(list, zip(*by_class, strict=True))
    torch_peers.train_head(head, windows, images, settings.steps, settings.pairs, settings.learning_rate)
    with torch.no_grad():
        return _auc(examples, labels, head(*tensors(_tested(examples)))[0].numpy()) if score else np.nan


def _tested(examples: Examples) -> np.ndarray:
    return examples.rows(np.arange(TRAINED, PEOPLE))


def _auc(examples: Examples, labels: Labels, logits: np.ndarray) -> float:
    pooled = examples.pool(logits, np.arange(TRAINED, PEOPLE))
    return float(roc_auc_score(labels.codes[TRAINED:], pooled[:, 1] - pooled[:, 0]))
