"""The peer of `study`, in PyTorch and scikit-learn: `python -m experiments.benchmarks.torch_study FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from experiments.benchmarks import torch_peers
from latentjax.config.training import DEFAULT_WEIGHTS, make_settings


def encode(subject: Path, backbone: torch_peers.Features) -> tuple[torch.Tensor, torch.Tensor]:
    """A subject's windows of three MRI triplets, and their images of the other modality."""

    def read(folder: Path, mode: str) -> np.ndarray:
        return np.stack(
            [np.asarray(Image.open(file).convert(mode).resize((224, 224))) for file in sorted(folder.iterdir())]
        )

    triplets = np.lib.stride_tricks.sliding_window_view(read(subject / "mri", "L"), 3, axis=0)
    (other,) = (folder for folder in subject.iterdir() if folder.name != "mri")
    features = torch.from_numpy(backbone(np.concatenate([triplets, read(other, "RGB")])))
    return features[: len(triplets)].unfold(0, 3, 1).transpose(1, 2), features[len(triplets) :, None]


def main(root: Path) -> None:
    settings, backbone = (make_settings({"preset": "paper"}, has_scans=True), torch_peers.backbone(DEFAULT_WEIGHTS))
    subjects = sorted(folder for folder in root.glob("*/*") if folder.is_dir())
    labels = np.unique([subject.parent.name for subject in subjects], return_inverse=True)[1]
    modalities = list(zip(*(encode(subject, backbone) for subject in subjects), strict=True))
    scores = np.zeros(len(subjects))
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(labels, labels):
        scaled = []
        for each in modalities:
            spread, mean = torch.std_mean(torch.cat([each[at] for at in train]), dim=(0, 1))
            scaled.append([(features - mean) / (spread + 0.01) for features in each])
        windows, images = (
            [torch.cat([each[at] for at in train[labels[train] == code]]) for code in (0, 1)] for each in scaled
        )
        head = torch_peers.Head(2048, settings.dense[0], settings.recurrent, split=True)
        torch_peers.train_head(head, windows, images, settings.steps, settings.pairs, settings.learning_rate)
        with torch.no_grad():
            outputs = [head(a[:, None], b[None]) for a, b in zip(*scaled, strict=True)]
        prototypes = KMeans(5, n_init=10).fit(torch.cat([outputs[at][1] for at in train]).numpy())
        for at in test:
            scores[at] = outputs[at][0].mean(dim=0).softmax(dim=0)[1]
            prototypes.transform(outputs[at][1].numpy()).mean(axis=0).argmin()
    print(f"AUC {roc_auc_score(labels, scores):.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
