"""How a model is updated: the defaults, and the paper's form as a preset."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from latentjax.config.options import Options, option


@dataclass(frozen=True)
class UpdateSettings(Options):
    """Options for an update."""

    seed: int = option(0, "Fixes everything that is random.", 0, 2**31 - 1)
    preset: Literal["default", "paper"] = option("default", "default, or paper: constrain examples, hold outputs.")
    constrain: Literal["subjects", "examples"] = option("subjects", "What gets its label: subjects or examples.")
    hold: Literal["latents", "outputs"] = option("latents", "latents, to keep annotations valid, or only outputs.")
    margin: float = option(0.1, "How far, in log odds, a new subject's label must lead every other class.", 0.01, 20)
    old_weight: float = option(
        1.0, "Weight of the loss on old data beside that on new data (Eq. 7's lambda).", 0, 10**6
    )
    drift_penalty: float = option(10.0, "Penalty on the drift of old subjects' latents.", 0, 10**6)
    change_penalty: float = option(0.1, "Penalty on the size of the weight change.", 0, 10**6)
    steps: int = option(40, "Steps of projected descent.", 1, 100_000)
    learning_rate: float = option(0.1, "Peak learning rate, which each layer divides by its number of inputs.", 0, 100)


_PAPER: dict[str, Any] = {"constrain": "examples", "hold": "outputs", "drift_penalty": 0.0}


def make_update_settings(options: Mapping[str, Any]) -> UpdateSettings:
    """The preset's settings, overridden by `options`."""
    return UpdateSettings(**(_PAPER if options.get("preset") == "paper" else {}) | dict(options))
