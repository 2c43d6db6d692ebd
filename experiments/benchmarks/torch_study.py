"""The peers of `study`: `python -m experiments.benchmarks.torch_study default|paper|heads DATA`.

Each does the folds, networks, calibration and prototypes of the command that it stands beside, and prints the AUC
within folds. They use our NumPy code for scaling and for voxels, and fit no baselines and write no report.
"""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedKFold

from experiments.benchmarks import torch_peers
from experiments.benchmarks.torch_resnet import encoder
from latentjax.config.training import Settings, make_settings
from latentjax.data.splits import Labels
from latentjax.features.examples import Examples
from latentjax.features.scaling import fit_scaling
from latentjax.training.discriminant import fit_discriminant

# From training subjects to everyone's log odds and latent.
Fit = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def slice_features(root: Path, settings: Settings) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """The classes, and each subject's features of MRI triplets and of the other modality's images."""

    def read(folder: Path, mode: str) -> np.ndarray:
        return np.stack(
            [np.asarray(Image.open(file).convert(mode).resize((224, 224))) for file in sorted(folder.iterdir())]
        )

    subjects, encode, found = sorted(folder for folder in root.glob("*/*") if folder.is_dir()), encoder(settings), []
    for subject in subjects:
        triplets = np.lib.stride_tricks.sliding_window_view(read(subject / "mri", "L"), 3, axis=0)
        (other,) = (folder for folder in subject.iterdir() if folder.name != "mri")
        features = encode(np.concatenate([triplets, read(other, "RGB")]))
        found.append((features[: len(triplets)], features[len(triplets) :]))
    return np.unique([subject.parent.name for subject in subjects], return_inverse=True)[1], found


def paper(root: Path) -> Iterator[float]:
    settings = make_settings({"preset": "paper"}, has_scans=True)
    codes, found = slice_features(root, settings)
    pairs = [(torch.from_numpy(a).unfold(0, 3, 1).transpose(1, 2), torch.from_numpy(b)[:, None]) for a, b in found]
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(codes, codes):
        scaled = []
        for each in zip(*pairs, strict=True):
            spread, mean = torch.std_mean(torch.cat([each[at] for at in train]), dim=(0, 1))
            scaled.append([(features - mean) / (spread + 0.01) for features in each])
        windows, images = (
            [torch.cat([each[at] for at in train[codes[train] == code]]) for code in (0, 1)] for each in scaled
        )
        head = torch_peers.Head(2048, settings.dense[0], settings.recurrent, split=True)
        torch_peers.train_head(head, windows, images, settings.steps, settings.pairs, settings.learning_rate)
        with torch.no_grad():
            outputs = [head(a[:, None], b[None]) for a, b in zip(*scaled, strict=True)]
        KMeans(5, n_init=10).fit(torch.cat([outputs[at][1] for at in train]).numpy())
        yield roc_auc_score(codes[test], [outputs[at][0].mean(dim=0).diff().item() for at in test])


def default(root: Path) -> Iterator[float]:
    settings = make_settings({}, has_scans=True)
    codes, found = slice_features(root, settings)
    means = [np.stack([one.mean(axis=0) for one in each]) for each in zip(*found, strict=True)]
    return nested(codes, [pooled_head(means, codes, settings)])


def heads(table: Path) -> Iterator[float]:
    """`table` has the columns dx and mri."""
    from experiments.benchmarks.simpleitk_peer import aligned_brain

    settings, people = make_settings({}, has_scans=True, aligned=True), pd.read_csv(table)
    codes = np.unique(people["dx"], return_inverse=True)[1]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        voxels, mosaics = map(
            np.stack, zip(*pool.map(aligned_brain, (table.parent / path for path in people["mri"])), strict=True)
        )
    features = encoder(settings)(np.concatenate(mosaics)).reshape(len(codes), -1)

    def on_voxels(train: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centre, scale, kernel, _ = fit_discriminant(voxels, _labels(codes), train)
        latent = (voxels - centre) * scale @ kernel
        return latent[:, 1] - latent[:, 0], latent

    return nested(codes, [pooled_head([features], codes, settings), on_voxels])


def pooled_head(inputs: list[np.ndarray], codes: np.ndarray, settings: Settings) -> Fit:
    names, cases = tuple(map(str, range(len(inputs)))), np.arange(len(codes))
    examples = Examples(dict(zip(names, inputs, strict=True)), dict.fromkeys(names, cases[:, None]), cases)

    def fit(train: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scaling = fit_scaling(examples, _labels(codes), train, names, True)
        scaled = [
            torch.from_numpy((each - scaling[f"centre_{at}"]) * scaling[f"scale_{at}"])
            for at, each in enumerate(inputs)
        ]
        members = [torch.from_numpy(train[codes[train] == code]) for code in (0, 1)]
        return torch_peers.fit_dense_head(scaled, scaling["weights"].tolist(), members, settings)

    return fit


def nested(codes: np.ndarray, parts: list[Fit]) -> Iterator[float]:
    """Three repeats of five folds, each with three inner ones. The networks train side by side, one on each core."""
    cores = torch.get_num_threads()
    torch.set_num_threads(1)

    def fold(split: tuple[np.ndarray, np.ndarray]) -> float:
        (train, test), held_out = split, np.zeros((len(codes), len(parts)))
        inner = [
            (train[a], train[b]) for a, b in StratifiedKFold(3, shuffle=True, random_state=0).split(train, codes[train])
        ]
        for own, left_out in (*inner, (train, test)):
            evidence, latents = zip(*(part(own) for part in parts), strict=True)
            held_out[left_out] = np.transpose(evidence)[left_out]
            for code in (0, 1):
                KMeans(2 + code, n_init=10).fit(np.hstack(latents)[own[codes[own] == code]])
        calibration = LogisticRegression().fit(held_out[train], codes[train])
        return roc_auc_score(codes[test], calibration.decision_function(held_out[test]))

    with ThreadPoolExecutor(cores) as pool:
        yield from pool.map(fold, RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0).split(codes, codes))


def _labels(codes: np.ndarray) -> Labels:
    return Labels(codes, np.arange(len(codes)).astype(str), ("0", "1"))


if __name__ == "__main__":
    study = {"default": default, "paper": paper, "heads": heads}[sys.argv[1]]
    print(np.mean(list(study(Path(sys.argv[2])))))
