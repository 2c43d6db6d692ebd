"""How a model is updated: the defaults, and the paper's form as a preset."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from latentjax.config.options import Options, option
from latentjax.errors import InputError


@dataclass(frozen=True)
class UpdateSettings(Options):
    """Options for an update. All from `constrain` on are for forcing labels."""

    seed: int = option(0, "Fixes everything that is random.", 0, 2**31 - 1)
    preset: Literal["default", "paper"] = option("default", "default, or paper: force each example, hold outputs.")
    force_labels: bool = option(False, "Give every new subject their label, or refuse. Any flag below selects this.")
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
    """The preset's settings, overridden by `options`. An option of forcing selects it, and so is never ignored."""
    chosen = (_PAPER if options.get("preset") == "paper" else {}) | dict(options)
    forcing = [field.name for field in fields(UpdateSettings)[3:] if field.name in chosen]
    if forcing and options.get("force_labels") is False:
        raise InputError(
            f"--{forcing[0]} and --preset=paper are for forcing labels. Leave out --noforce_labels, or them."
        )
    return UpdateSettings(**{"force_labels": bool(forcing), **chosen})
