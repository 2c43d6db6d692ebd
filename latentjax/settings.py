"""How a model is trained: the defaults, and the papers' recipes as a preset."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from latentjax.errors import InputError
from latentjax.options import Requirement, between, check_options, one_of, option

DEFAULT_WEIGHTS = "microsoft/resnet-50"


@dataclass(frozen=True)
class Settings:
    """Options for training. Each field is also a flag of the same name."""

    seed: int = option(0, "Fixes everything that is random.")
    preset: str = option("default", "default, or paper for the papers' features, sizes and clustering.")
    head: str | None = option(None, "cnn or cnn_rnn for scans, sae for scores. Default: follows from the data.")
    positive: str | None = option(None, "The class that counts as disease.")
    prototypes: int = option(5, "Number of prototypes.")
    clustering: str = option("by_class", "by_class gives each class a prototype; pooled clusters all at once.")
    inner_folds: int = option(3, "Folds of the inner loop that chooses and calibrates. 0 does neither.")
    referral_risk: float = option(0.1, "Share of subjects who may be misdiagnosed and not referred.")

    weights: str = option(DEFAULT_WEIGHTS, "ResNet-50 weights: a Hugging Face name or a folder.")
    stage: int = option(3, "The stage of ResNet-50, 1 to 4, that gives the features.")
    pooling: tuple[str, ...] = option(("mean", "max"), "How features are pooled over an image.")
    precision: str = option("float32", "Arithmetic of the backbone: float32 or bfloat16.")
    window: int = option(1, "Consecutive triplets in one example. Default for cnn_rnn: 3.")
    dense: tuple[int, ...] = option((128,), "Widths of the scan head's dense layers.")
    recurrent: tuple[int, ...] = option((), "Widths of the GRU layers. Default for cnn_rnn: 128.")
    steps: int = option(125, "Training steps of the scan head.")
    pairs: tuple[int, ...] = option((16, 16), "For each class, a step pairs this many triplets by images.")
    learning_rate: float = option(1e-3, "Peak learning rate of the scan head.")
    weight_decay: float = option(3.0, "AdamW weight decay of the scan head.")
    dropout: float = option(0.5, "Dropout on backbone features.")
    modality_dropout: float = option(0.25, "How often a modality is hidden in training.")
    first_bias: float = option(2.0, "Starting bias of the first layer. Above 0, the head starts out linear.")
    relevance: bool = option(True, "Scale each input by how well it tells the training classes apart.")
    label_smoothing: float = option(0.3, "Label smoothing of the scan head.")

    fine_tune: int = option(0, "Also train ResNet-50, from this stage up to --stage. 0 leaves it frozen.")
    tune_steps: int = option(100, "Steps of fine-tuning, which follow the head's own.")
    tune_pairs: tuple[int, ...] = option((8, 8), "As --pairs, for a step of fine-tuning.")
    tune_learning_rate: float = option(2e-5, "Peak learning rate of fine-tuning.")
    augment: float = option(1.0, "Strength of the random turns, zooms and shifts in fine-tuning. 0 for none.")
    flip: bool = option(False, "Also mirror left and right in fine-tuning, where the side does not matter.")

    layers: tuple[str, ...] = option(("48-16",), "Grid: the widths of a stack of autoencoders, as in 128-16.")
    bins: tuple[int, ...] = option((3, 10), "Grid: quantile bins for each score. 1 is a plain z-score.")
    sparsity: tuple[float, ...] = option((0.1,), "Grid: weight of the first layer's KL penalty.")
    noise: tuple[float, ...] = option((0.3, 0.6), "Grid: dropout on the encoded scores.")
    decay: tuple[float, ...] = option((0.3, 4.0), "Grid: AdamW weight decay of the autoencoders.")
    sae_learning_rate: float = option(1e-2, "Peak learning rate of the autoencoders.")
    sae_batch: int = option(64, "Rows in a step of the autoencoders.")
    pretrain_steps: int = option(25, "Steps of unsupervised training for each autoencoder.")
    sae_steps: int = option(160, "Steps of supervised training for the stack.")
    least_members: int = option(6, "The fewest members of the ensemble, unless fewer are clearly better.")

    def __post_init__(self) -> None:
        check_options(self, _REQUIREMENTS)
        for name in ("pairs", "tune_pairs"):
            if len(value := getattr(self, name)) != 2:
                raise InputError(f"--{name} takes two numbers, as in 32,8, but is {value!r}.")
        if self.fine_tune > self.stage:
            raise InputError(
                f"--fine_tune={self.fine_tune} lies past --stage={self.stage}, which gives the features. "
                "Lower the one or raise the other."
            )
        if self.head and bool(self.recurrent) != (self.head == "cnn_rnn"):
            raise InputError("GRU layers (--recurrent) go with --head=cnn_rnn, and that head needs one.")


_REQUIREMENTS: dict[str, Requirement] = {
    "seed": between(0, 2**31 - 1),
    "preset": one_of("default", "paper"),
    "head": one_of(None, "cnn", "cnn_rnn", "sae"),
    "clustering": one_of("by_class", "pooled"),
    "pooling": one_of("mean", "max"),
    "precision": one_of("float32", "bfloat16"),
    "stage": between(1, 4),
    "fine_tune": between(0, 4),
    "augment": between(0, 5),
    "inner_folds": ("0, or from 2 to 20", lambda value: value == 0 or 2 <= value <= 20),
    "layers": ("widths under 10,000, as in 128-16", re.compile(r"[1-9]\d{0,3}(-[1-9]\d{0,3})*").fullmatch),
    **dict.fromkeys(("prototypes", "window", "bins", "least_members"), between(1, 100)),
    **dict.fromkeys(("dense", "recurrent", "pairs", "tune_pairs", "sae_batch"), between(1, 16_384)),
    **dict.fromkeys(("steps", "tune_steps", "sae_steps"), between(1, 1_000_000)),
    "pretrain_steps": between(0, 1_000_000),
    **dict.fromkeys(("learning_rate", "tune_learning_rate", "sae_learning_rate"), ("above 0", lambda value: value > 0)),
    **dict.fromkeys(("weight_decay", "decay", "sparsity", "first_bias"), between(0, 1000)),
    **dict.fromkeys(("dropout", "modality_dropout", "noise", "label_smoothing"), between(0, 0.95)),
    "referral_risk": between(0.001, 0.5),
}

_PAPER: dict[str, Any] = {
    "clustering": "pooled",
    "relevance": False,
    "first_bias": 0.0,
    "stage": 4,
    "pooling": ("mean",),
    "steps": 130,
    "learning_rate": 1e-4,
    "weight_decay": 0.0,
    "dropout": 0.0,
    "label_smoothing": 0.0,
    "layers": ("100-16",),
    "bins": (1,),
    "sparsity": (0.0, 0.1, 1.0),
    "noise": (0.0,),
    "decay": (0.0, 0.1, 1.0),
    "pretrain_steps": 300,
    "sae_steps": 300,
    "least_members": 1,
}
_HEADS: dict[tuple[str, str], dict[str, Any]] = {
    ("default", "cnn_rnn"): {"window": 3, "recurrent": (128,), "pairs": (16, 4)},
    ("paper", "cnn"): {"dense": (2622, 1500)},
    ("paper", "cnn_rnn"): {"window": 3, "dense": (1500,), "recurrent": (128, 128)},
}


def make_settings(options: Mapping[str, Any], has_scans: bool) -> Settings:
    """The preset's settings for the head, overridden by `options`."""
    preset = options.get("preset", "default")
    head = options.get("head") or ("sae" if not has_scans else "cnn_rnn" if preset == "paper" else "cnn")
    recipe = (_PAPER if preset == "paper" else {}) | _HEADS.get((preset, head), {})
    settings = Settings(**{**recipe, **options, "head": head})
    if has_scans == (head == "sae"):
        raise InputError(
            f"--head={head} does not suit this data, which has {'scans' if has_scans else 'no scans'}. "
            "Leave --head out, or choose other --inputs."
        )
    if settings.fine_tune and not has_scans:
        raise InputError("--fine_tune trains the network for scans, and this data has none. Leave it out.")
    return settings
