"""How a student learns from its teacher."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from latentjax.config.options import Options, option
from latentjax.config.training import BackboneOptions
from latentjax.errors import InputError

# Training options that decide the features or the prototypes, which a student takes from its teacher.
FIXED_BY_TEACHER = (
    "preset",
    "head",
    "prototypes",
    "clustering",
    "trends",
    "classes",
    "decision",
    "harmonise",
    "remove_covariates",
    *(one.name for one in fields(BackboneOptions) if one.name != "weights"),
)


@dataclass(frozen=True)
class AdaptSettings(Options):
    """Options for adaptation. All but `inherit` are for the paper's method."""

    inherit: bool | None = option(
        None,
        "Give it to vouch that the teacher never saw these subjects. --noinherit, or any flag below, selects the "
        "paper's method, which learns from the clinic's labels alone.",
    )
    eta: float = option(0.5, "Weight of the error of the output; the centroid loss has the rest (Eq. 25).", 0, 1)
    loss: Literal["cross_entropy", "squared", "printed"] = option(
        "cross_entropy", "The centroid loss: cross_entropy, squared, or printed for Eq. 24."
    )
    adapt_steps: int = option(25, "Training steps on Eq. 25.", 1, 1_000_000)
    adapt_learning_rate: float = option(2e-4, "Peak learning rate of those steps.", 0, 1)


def make_adapt_settings(options: Mapping[str, Any]) -> AdaptSettings:
    """An option of the paper's method selects it, and so is never ignored."""
    if not (given := [name for name in options if name != "inherit"]):
        return AdaptSettings(**options)
    if options.get("inherit"):
        raise InputError(f"--{given[0]} is for the paper's method, which does not --inherit. Leave one out.")
    return AdaptSettings(**{**options, "inherit": False})
