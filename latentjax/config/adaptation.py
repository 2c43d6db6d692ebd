"""How a student learns from its teacher."""

from dataclasses import dataclass, fields
from typing import Literal

from latentjax.config.options import Options, option
from latentjax.config.training import BackboneOptions

# Training options that decide the features or the prototypes, which a student takes from its teacher.
FIXED_BY_TEACHER = (
    "preset",
    "head",
    "prototypes",
    "clustering",
    "trends",
    *(one.name for one in fields(BackboneOptions) if one.name != "weights"),
)


@dataclass(frozen=True)
class AdaptSettings(Options):
    """Options for adaptation."""

    eta: float = option(0.5, "Weight of the error of the output; the centroid loss has the rest (Eq. 25).", 0, 1)
    loss: Literal["cross_entropy", "squared", "printed"] = option(
        "cross_entropy", "The centroid loss: cross_entropy, squared, or printed for Eq. 24."
    )
    bridge: Literal["by_class", "linear"] = option("by_class", "Maps to the teacher's latents: by_class or linear.")
    inherit: bool | None = option(
        None, "Build on the teacher's network. Default: if it is known never to have seen these subjects."
    )
    distil: float = option(0.0, "Share of the teacher's probabilities in the target of the output.", 0, 1)
    adapt_steps: int = option(25, "Training steps on Eq. 25.", 1, 1_000_000)
    adapt_learning_rate: float = option(2e-4, "Peak learning rate of those steps.", 0, 1)
