"""How a student learns from its teacher."""

from dataclasses import dataclass

from latentjax.options import between, check_options, one_of, option

# Training options that decide the features or the prototypes, which a student takes from its teacher.
FIXED_BY_TEACHER = ("preset", "head", "prototypes", "clustering", "stage", "pooling", "precision", "window")


@dataclass(frozen=True)
class AdaptSettings:
    """Options for adaptation. Each field is also a flag of the same name."""

    eta: float = option(0.5, "Weight of the error of the output; the centroid loss has the rest (Eq. 25).")
    loss: str = option("cross_entropy", "The centroid loss: cross_entropy, squared, or printed for Eq. 24.")
    bridge: str = option("by_class", "Maps to the teacher's latents: by_class, or a single one as linear.")
    inherit: bool | None = option(
        None, "Build on the teacher's network. Default: if it is known never to have seen these subjects."
    )
    distil: float = option(0.0, "Share of the teacher's probabilities in the target of the output.")
    adapt_steps: int = option(25, "Training steps on Eq. 25.")
    adapt_learning_rate: float = option(2e-4, "Peak learning rate of those steps.")

    def __post_init__(self) -> None:
        check_options(self, _REQUIREMENTS)


_REQUIREMENTS = {
    "loss": one_of("cross_entropy", "squared", "printed"),
    "bridge": one_of("by_class", "linear"),
    "eta": between(0, 1),
    "distil": between(0, 1),
    "adapt_steps": between(1, 1_000_000),
    "adapt_learning_rate": between(0, 1),
}
