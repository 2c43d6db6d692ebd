"""How a model is trained: the defaults, and the papers' recipes as a preset."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from latentjax.config.decision import OperatingPoint
from latentjax.config.options import Options, option, split_options
from latentjax.errors import InputError

RESNET, DEFAULT_WEIGHTS = "resnet50", "microsoft/resnet-50"
ALIGN = "Align whole-head volumes to the MNI template, and use the brain alone."
MOST_STEPS, MOST_UNITS, LEAST_RATE = 1_000_000, 16_384, 1e-12


@dataclass(frozen=True)
class ModelOptions(Options):
    """What every model has, whatever its learner."""

    seed: int = option(0, "Fixes everything that is random.", 0, 2**31 - 1)
    preset: Literal["default", "paper"] = option("default", "default, or paper for the papers' recipes.")
    head: Literal["cnn", "cnn_rnn", "sae"] | None = option(
        None, "cnn or cnn_rnn for scans, sae for scores. Default: follows from the data."
    )
    positive: str | None = option(None, "The class that counts as disease.")
    classes: tuple[str, ...] = option((), "All the classes, in the order in which to show them. Default: by name.")
    prototypes: int = option(5, "Number of prototypes.", 1, 100)
    clustering: Literal["by_class", "pooled"] = option(
        "by_class", "by_class gives each class a prototype; pooled clusters all at once."
    )
    inner_folds: int = option(3, "Folds of the inner loop that chooses and calibrates. 0 does neither.", 0, 20)
    trends: bool = option(True, "With --visit, add each score's rate of change over the person's visits so far.")
    referral_risk: float = option(0.1, "Share of each class that may be misdiagnosed and not referred.", 0.001, 0.5)
    harmonise: bool = option(False, "Take the sites' effects out of the features, by ComBat. It keeps --covariates'.")
    remove_covariates: bool = option(False, "Take the effects of --covariates out of the features.")


@dataclass(frozen=True)
class BackboneOptions(Options):
    """How images become features."""

    backbone: str = option(RESNET, "The pretrained network that gives the features of scans: resnet50 or dinov2.")
    weights: str | None = option(None, "Its weights: a Hugging Face name or a folder. Default: its makers' own.")
    stage: int = option(3, "The stage of ResNet-50, 1 to 4, that gives the features.", 1, 4)
    pooling: tuple[Literal["mean", "max"], ...] = option(("mean", "max"), "How ResNet-50's features are pooled.")
    precision: Literal["float32", "bfloat16"] = option("float32", "The backbone's arithmetic: float32 or bfloat16.")
    align: bool = option(True, ALIGN)
    pool_slices: bool = option(True, "Learn from a person's pooled slices, and not from each under their label.")
    window: int = option(1, "Steps along the stack in one example. Default for cnn_rnn: 3, or 4 if aligned.", 1, 100)


@dataclass(frozen=True)
class HeadOptions(Options):
    """The network on the features of scans."""

    dense: tuple[int, ...] = option(
        (128,), "Widths of the scan head's dense layers. Default if aligned: 32.", 1, MOST_UNITS
    )
    recurrent: tuple[int, ...] = option((), "Widths of the GRU layers. Default for cnn_rnn: 128.", 1, MOST_UNITS)
    steps: int = option(125, "Training steps of the scan head. Default if aligned: 50.", 1, MOST_STEPS)
    pairs: tuple[int, ...] = option((16, 16), "For each class, a step pairs this many triplets by images.", 1, 16_384)
    learning_rate: float = option(1e-3, "Peak learning rate of the scan head.", LEAST_RATE, 1000)
    weight_decay: float = option(30.0, "AdamW weight decay of the scan head.", 0, 1000)
    dropout: float = option(0.5, "Dropout on backbone features.", 0, 0.95)
    modality_dropout: float = option(0.25, "How often a modality is hidden in training.", 0, 0.95)
    first_bias: float = option(2.0, "Starting bias of the first layer. Above 0, the head starts out linear.", 0, 1000)
    relevance: bool = option(True, "Scale each input by how well it tells the training classes apart.")
    label_smoothing: float = option(0.3, "Label smoothing of the scan head.", 0, 0.95)


@dataclass(frozen=True)
class FineTuningOptions(Options):
    """Training ResNet-50 together with the head."""

    fine_tune: int = option(0, "Also train ResNet-50, from this stage up to --stage. 0 leaves it frozen.", 0, 4)
    tune_steps: int = option(100, "Steps of fine-tuning, which follow the head's own.", 1, MOST_STEPS)
    tune_pairs: tuple[int, ...] = option((8, 8), "As --pairs, for a step of fine-tuning.", 1, 16_384)
    tune_learning_rate: float = option(2e-5, "Peak learning rate of fine-tuning.", LEAST_RATE, 1000)
    augment: float = option(1.0, "Strength of the random turns, zooms and shifts in fine-tuning. 0 for none.", 0, 5)
    flip: bool = option(False, "Also mirror left and right in fine-tuning, where the side does not matter.")


@dataclass(frozen=True)
class AutoencoderOptions(Options):
    """The ensemble on scores. All but `solver` are for gradient descent, whose members are drawn from a grid."""

    solver: Literal["closed_form", "gradient"] = option(
        "closed_form", "How the ensemble is fitted: closed_form, or gradient, which any flag below selects."
    )
    layers: tuple[str, ...] = option(("48-16",), "Grid: the widths of a stack of autoencoders, as in 128-16.")
    bins: tuple[int, ...] = option((3, 10), "Grid: quantile bins for each score. 1 is a plain z-score.", 1, 100)
    sparsity: tuple[float, ...] = option((0.1,), "Grid: weight of the first layer's KL penalty.", 0, 1000)
    noise: tuple[float, ...] = option((0.3, 0.6), "Grid: dropout on the encoded scores.", 0, 0.95)
    decay: tuple[float, ...] = option((0.3, 4.0), "Grid: AdamW weight decay of the autoencoders.", 0, 1000)
    sae_learning_rate: float = option(1e-2, "Peak learning rate of the autoencoders.", LEAST_RATE, 1000)
    sae_batch: int = option(64, "Rows in a step of the autoencoders.", 1, 16_384)
    pretrain_steps: int = option(25, "Steps of unsupervised training for each autoencoder.", 0, MOST_STEPS)
    sae_steps: int = option(160, "Steps of supervised training for the stack.", 1, MOST_STEPS)
    least_members: int = option(6, "The fewest members of the ensemble, unless fewer are clearly better.", 1, 100)


TRAINING_GROUPS = (ModelOptions, OperatingPoint, BackboneOptions, HeadOptions, FineTuningOptions, AutoencoderOptions)


@dataclass(frozen=True)
class Settings(AutoencoderOptions, FineTuningOptions, HeadOptions, BackboneOptions, OperatingPoint, ModelOptions):
    """All the options for training, as one flat record."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("pairs", "tune_pairs"):
            if len(value := getattr(self, name)) != 2:
                raise InputError(f"--{name} takes two numbers, as in 32,8, but is {value!r}.")
        if empty := [field.name for field in fields(self) if field.default and getattr(self, field.name) == ()]:
            raise InputError(f"--{empty[0]} must have at least one value.")
        if self.inner_folds == 1:
            raise InputError("--inner_folds must be 0, or from 2 to 20, but is 1.")
        if not all(re.fullmatch(r"[1-9]\d{0,3}(-[1-9]\d{0,3})*", widths) for widths in self.layers):
            raise InputError(f"--layers must be widths under 10,000, as in 128-16, but is {self.layers!r}.")
        if self.fine_tune > self.stage:
            raise InputError(
                f"--fine_tune={self.fine_tune} lies past --stage={self.stage}, which gives the features. "
                "Lower the one or raise the other."
            )
        if self.fine_tune and (self.harmonise or self.remove_covariates):
            raise InputError(
                "--fine_tune changes the features that --harmonise and --remove_covariates adjust. Choose one."
            )
        if self.fine_tune and self.backbone != RESNET:
            raise InputError("--fine_tune trains ResNet-50, and no other backbone. Leave it out.")
        if self.head and bool(self.recurrent) != (self.head == "cnn_rnn"):
            raise InputError("GRU layers (--recurrent) go with --head=cnn_rnn, and that head needs one.")


_PAPER: dict[str, Any] = {
    "clustering": "pooled",
    "decision": "likeliest",
    "trends": False,
    "align": False,
    "pool_slices": False,
    "relevance": False,
    "first_bias": 0.0,
    "stage": 4,
    "pooling": ("mean",),
    "steps": 130,
    "learning_rate": 1e-4,
    "weight_decay": 0.0,
    "dropout": 0.0,
    "label_smoothing": 0.0,
    "solver": "gradient",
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
# An aligned brain is four images. Side by side they make the first layer's input four times as wide.
_ALIGNED: dict[str, dict[str, Any]] = {
    "cnn": {"dense": (32,), "steps": 50, "tune_pairs": (2, 2)},
    "cnn_rnn": {"window": 4, "tune_pairs": (2, 2)},
}


def with_solver(options: Mapping[str, Any]) -> dict[str, Any]:
    """An option of gradient descent selects it, and so is never ignored."""
    given = [field.name for field in fields(AutoencoderOptions) if field.name in options and field.name != "solver"]
    if given and options.get("solver") == "closed_form":
        raise InputError(f"--{given[0]} is for gradient descent, and not for --solver=closed_form. Leave one out.")
    return {**options, "solver": "gradient"} if given else dict(options)


def make_settings(options: Mapping[str, Any], has_scans: bool, aligned: bool = False) -> Settings:
    """The preset's settings for the head, overridden by `options`."""
    (options,) = split_options(options, Settings)
    preset = options.get("preset", "default")
    head = options.get("head") or ("sae" if not has_scans else "cnn_rnn" if preset == "paper" else "cnn")
    recipe = (_PAPER if preset == "paper" else {}) | _HEADS.get((preset, head), {})
    recipe |= _ALIGNED.get(head, {}) if aligned and preset == "default" else {}
    settings = Settings(**{**recipe, **with_solver(options), "head": head})
    if has_scans == (head == "sae"):
        raise InputError(
            f"--head={head} does not suit this data, which has {'scans' if has_scans else 'no scans'}. "
            "Leave --head out, or choose other --inputs."
        )
    if settings.fine_tune and not has_scans:
        raise InputError("--fine_tune trains the network for scans, and this data has none. Leave it out.")
    if settings.backbone != RESNET and (unused := {"stage", "pooling"} & set(options)):
        raise InputError(f"--{min(unused)} is for ResNet-50, and no other backbone. Leave it out.")
    return settings
