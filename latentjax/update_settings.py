"""How a model is updated: the defaults, and the paper's form as a preset."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from latentjax.options import between, check_options, one_of, option


@dataclass(frozen=True)
class UpdateSettings:
    """Options for an update. Each field is also a flag of the same name."""

    seed: int = option(0, "Fixes everything that is random.")
    preset: str = option("default", "default, or paper to constrain every example and hold outputs only.")
    constrain: str = option("subjects", "What must get its label: subjects (their pooled answer) or examples.")
    hold: str = option("latents", "latents keeps the annotations valid; outputs keeps only exemplars' labels.")
    margin: float = option(0.1, "How far, in log odds, a new subject's label must lead every other class.")
    old_weight: float = option(1.0, "Weight of the loss on old data beside that on new data (Eq. 7's lambda).")
    drift_penalty: float = option(10.0, "Penalty on the drift of old subjects' latents.")
    change_penalty: float = option(0.1, "Penalty on the size of the weight change.")
    steps: int = option(40, "Steps of projected descent.")
    learning_rate: float = option(0.1, "Peak learning rate, which each layer divides by its number of inputs.")

    def __post_init__(self) -> None:
        check_options(self, _REQUIREMENTS)


_REQUIREMENTS = {
    "preset": one_of("default", "paper"),
    "constrain": one_of("subjects", "examples"),
    "hold": one_of("latents", "outputs"),
    "seed": between(0, 2**31 - 1),
    "margin": between(0.01, 20),
    "steps": between(1, 100_000),
    "learning_rate": between(0, 100),
    "old_weight": between(0, 1_000_000),
    "drift_penalty": between(0, 1_000_000),
    "change_penalty": between(0, 1_000_000),
}
_PAPER: dict[str, Any] = {"constrain": "examples", "hold": "outputs", "drift_penalty": 0.0}


def make_update_settings(options: Mapping[str, Any]) -> UpdateSettings:
    """The preset's settings, overridden by `options`."""
    return UpdateSettings(**(_PAPER if options.get("preset") == "paper" else {}) | dict(options))
