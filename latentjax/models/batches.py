"""What every network takes and gives, and the names of its inputs."""

from typing import Any, NamedTuple

# The name of the input that holds scores. Scans go by their modality.
SCORES = "scores"
# What can be measured on an aligned modality.
MEASURES = ("voxels", "ratios")


def measure_name(modality: str, measure: str) -> str:
    return f"{modality}/{measure}"


def is_images(name: str) -> bool:
    """Whether an input holds a backbone's features."""
    return name != SCORES and not name.endswith(tuple(measure_name("", measure) for measure in MEASURES))


class Input(NamedTuple):
    """One input of a batch: `values` is `[..., window, features]`, and `present` `[...]` is 0 where absent."""

    values: Any
    present: Any


class Output(NamedTuple):
    """What every network gives for each example."""

    logits: Any
    latent: Any
